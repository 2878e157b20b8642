"""The server's actors that act on time: periodic launches, heartbeats, deployments and garbage collection."""

import pytest

from yurt.actors.server.commands.children import Dispatch, ForceLaunch
from yurt.actors.server.commands.nodes import SetDrain
from yurt.model.node import DrainSpec
from yurt.runtime.clock import VIRTUAL_EPOCH_NS, VirtualClock
from yurt.runtime.units import HOUR, MINUTE, SECOND
from yurt.state.journal import MemoryJournal, StorageError

from support import KEY, contents, mock, open_lab

pytestmark = pytest.mark.anyio

QUIET = {"min_heartbeat_ttl_ns": HOUR}


def launch_minutes(lab):
    stamps = (
        int(each.id.rpartition("-")[2]) * SECOND for each in lab.state.jobs if each.parent_id and not each.is_parent
    )
    return [(stamp - VIRTUAL_EPOCH_NS) // MINUTE for stamp in stamps]


async def test_ticks_that_were_missed_while_the_server_was_down_make_one_launch():
    journal, clock = MemoryJournal(), VirtualClock()
    async with open_lab(journal=journal, clock=clock) as lab:
        await lab.submit("batch", Periodic={"Spec": "*/10 * * * *"})
        await lab.advance("25m")
    clock.step(VIRTUAL_EPOCH_NS + 64 * MINUTE)
    for _ in range(2):
        async with open_lab(journal=journal, clock=clock) as lab:
            await lab.advance("4m")
    assert launch_minutes(lab) == [10, 20, 64, 70]


async def test_each_forced_launch_has_its_own_child_and_counts_as_an_overlap():
    async with open_lab("a") as lab:
        await lab.submit("batch", mock("90s"), Periodic={"Spec": "* * * * *", "ProhibitOverlap": True})
        forced = {(await lab.do(ForceLaunch(KEY))).job.id for _ in range(2)}
        await lab.advance("61s")
        assert len(forced) == 2 and {each.id for each in lab.state.jobs if each.parent_id} == forced


async def test_y4_a_sysbatch_job_can_be_both_parameterized_and_periodic():
    async with open_lab("a", "b") as lab:
        await lab.submit("sysbatch", mock("1s"), Periodic={"Spec": "* * * * *"}, ParameterizedJob={})
        await lab.advance("2m30s")
        assert launch_minutes(lab) == []
        await lab.do(Dispatch(key=KEY))
        await lab.advance("2m")
        assert launch_minutes(lab) == [3, 4] and [each.client_status for each in lab.state.allocs] == ["complete"] * 4


async def test_a_silent_node_goes_down_after_its_ttl_and_grace_and_a_live_one_never():
    async with open_lab("a") as lab:
        await lab.submit("service")
        await lab.add_node("b")
        lab.node("a").stop()
        await lab.advance("19s")
        assert [node.status for node in lab.state.nodes] == ["ready", "ready"]
        await lab.advance("12s")
        assert (lab.allocs()[0].client_status, lab.nodes_of()) == ("lost", "b")
        await lab.advance("1h")
        assert [node.status for node in lab.state.nodes] == ["down", "ready"]


async def test_a_rolling_update_waits_min_healthy_time_for_each_step():
    async with open_lab("a") as lab:
        await lab.submit("service", count=3, group={"Update": {}})
        await lab.advance("10s")
        await lab.submit("service", mock(memory=50), count=3, group={"Update": {}})
        seen = []
        for _ in range(4):
            seen.append((sum(each.job.version for each in lab.live()), lab.state.latest_deployment(KEY).status))
            await lab.advance("10s")
        assert seen == [(1, "running"), (2, "running"), (3, "running"), (3, "successful")]


async def test_healthy_canaries_wait_for_promotion_past_the_progress_deadline():
    async with open_lab("a", **QUIET) as lab:
        await lab.submit("service")
        await lab.submit("service", mock(memory=50), group={"Update": {"Canary": 1}})
        await lab.advance("3h")
        assert lab.state.latest_deployment(KEY).status == "running" and len(lab.live()) == 2


async def test_a_system_job_comes_back_when_a_drain_is_cancelled():
    async with open_lab("a") as lab:
        await lab.submit("system")
        await lab.do(SetDrain(node_id=lab.node_ids["a"], spec=DrainSpec(deadline_ns=HOUR)))
        assert lab.live() == []
        await lab.do(SetDrain(node_id=lab.node_ids["a"], spec=None, mark_eligible=True))
        assert [each.client_status for each in lab.live()] == ["running"]


async def test_the_collector_ticks_with_its_default_thresholds():
    async with open_lab("a", **QUIET) as lab:
        await lab.submit("batch", mock("1m"))
        [alloc] = lab.allocs()
        await lab.advance("4h")
        assert KEY in lab.state.jobs
        await lab.advance("5m")
        assert (len(lab.state.jobs), len(lab.state.evals), len(lab.state.allocs)) == (0, 0, 0)
        assert not lab.folder(alloc).exists()


async def test_a_seed_gives_the_same_history_again():
    async def history():
        async with open_lab("a", "b", seed=5) as lab:
            await lab.submit("service", count=3, group={"Update": {}, "Networks": [{"DynamicPorts": [{"Label": "p"}]}]})
            await lab.advance("1m")
            return [
                (each.id, each.node_id, each.ports, each.modify_time_ns)
                for each in contents(lab.state)["allocation"].values()
            ]

    assert await history() == await history()


@pytest.mark.logs_errors
async def test_a_node_that_died_while_the_servers_disk_was_full_is_down_soon_after_there_is_room():
    class Journal(MemoryJournal):
        is_full = False

        async def append(self, *arguments, **options):
            if self.is_full:
                raise StorageError("full")
            await super().append(*arguments, **options)

    async with open_lab("a", journal=(journal := Journal())) as lab:
        journal.is_full = True
        lab.local["a"].kill()
        await lab.advance("1m")
        journal.is_full = False
        await lab.advance("15s")
        assert [node.status for node in lab.state.nodes] == ["down"]
