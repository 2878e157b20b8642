"""When a replacement may start, and when it must not."""

import pytest

from yurt.actors.server.commands.allocations import StopAllocation
from yurt.actors.server.commands.nodes import MarkSilent, SetDrain, SetEligibility
from yurt.model.node import DrainSpec
from yurt.runtime.units import MINUTE, SECOND

from support import KEY, mock, open_lab

pytestmark = pytest.mark.anyio


def started_after(alloc):
    return [
        (each.time_ns - alloc.create_time_ns) // SECOND
        for each in alloc.task_states["main"].events
        if each.type == "Started"
    ]


async def move(lab, alloc):
    await lab.do(SetDrain(node_id=alloc.node_id, spec=DrainSpec(deadline_ns=-1)))


async def test_a_replacement_on_another_node_waits_and_its_healthy_deadline_with_it():
    async with open_lab("a", "b") as lab:
        migrate = {"MinHealthyTime": SECOND, "HealthyDeadline": 5 * SECOND}
        await lab.submit("service", group={"ShutdownDelay": 20 * SECOND, "Migrate": migrate})
        await move(lab, lab.live()[0])
        await lab.advance("1m")
        assert [(started_after(each), each.healthy) for each in lab.live()] == [([20], True)]


@pytest.mark.parametrize("delay", [{"group": {"ShutdownDelay": MINUTE}}, {"task": {"ShutdownDelay": MINUTE}}])
async def test_y8_work_that_finishes_while_it_is_being_moved_does_not_run_again(delay):
    async with open_lab("a", "b") as lab:
        await lab.submit("batch", mock("10s", **delay.get("task", {})), group=delay.get("group"))
        await move(lab, lab.live()[0])
        await lab.advance("5m")
        assert ([started_after(each) for each in lab.allocs()], lab.state.jobs[KEY].status) == ([[0], []], "dead")


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
async def test_y8_lost_work_that_had_finished_does_not_run_again_when_its_node_returns(kind):
    async with open_lab("a") as lab:
        await lab.submit(kind, mock("10s"))
        lab.actor("reporter").stop()
        await lab.advance("2m")
        assert [each.client_status for each in lab.allocs()] == ["lost"]
        lab.node("a").restart()
        await lab.advance("5m")
        assert (sum(len(started_after(each)) for each in lab.allocs()), lab.state.jobs[KEY].status) == (1, "dead")


@pytest.mark.parametrize("returns", [True, False])
async def test_a_migrating_disk_waits_for_its_node_until_that_is_down(returns):
    async with open_lab("a", "b", min_heartbeat_ttl_ns=10 * MINUTE) as lab:
        await lab.submit("service", group={"EphemeralDisk": {"Migrate": True}, "ShutdownDelay": SECOND})
        [old] = lab.live()
        (lab.folder(old) / "alloc/data/file").write_text("kept")
        await lab.do(SetEligibility(old.node_id, "ineligible"))
        other = lab.local["b" if old.node_name == "a" else "a"]
        await lab.do(StopAllocation(old.id))
        other.partition()
        await lab.advance("2s")
        lab.local[old.node_name].partition()
        other.heal()
        await lab.advance("30s")
        assert [each.client_status for each in lab.live()] == ["pending"]
        lab.local[old.node_name].heal() if returns else await lab.do(MarkSilent(old.node_id))
        await lab.advance("5s")
        [new] = lab.live()
        assert (new.client_status, (lab.folder(new) / "alloc/data/file").exists()) == ("running", returns)


async def test_a_restart_of_the_node_does_not_cut_a_restart_delay_short():
    async with open_lab("a") as lab:
        await lab.submit("service", mock("1s"), group={"RestartPolicy": {"Attempts": 1, "Delay": MINUTE}})
        await lab.advance("10s")
        lab.node("a").restart()
        await lab.advance("5m")
        first, second = started_after(lab.allocs()[0])
        assert second - first > 60
