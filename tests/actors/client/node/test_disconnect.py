"""The `disconnect` block, and `stop_after_client_disconnect`."""

import pytest

from yurt.actors.rpc.cable import Delay
from yurt.actors.server.commands.allocations import StopAllocation
from yurt.runtime.units import HOUR, MINUTE, SECOND

from support import mock, open_lab, reschedule

pytestmark = pytest.mark.anyio


async def cut_off(lab, kind="service", **group):
    """Runs a job on node a, which then falls silent."""
    await lab.submit(kind, mock(), group=group)
    reporter = lab.actor("reporter a")
    await lab.add_node("b")
    reporter.stop()
    return lab.live()[0]


def statuses(lab):
    return [(each.node_name, each.client_status) for each in lab.allocs()]


@pytest.mark.parametrize(
    ("reconcile", "kept"), [("keep_original", "a"), ("keep_replacement", "b"), ("longest_running", "a")]
)
async def test_reconcile_chooses_between_the_original_and_its_stand_in(reconcile, kept):
    async with open_lab("a") as lab:
        await cut_off(lab, Disconnect={"LostAfter": HOUR, "Reconcile": reconcile}, ReschedulePolicy=reschedule(1))
        await lab.advance("5m")
        assert statuses(lab) == [("a", "unknown"), ("b", "running")]
        lab.node("a").restart()
        await lab.advance("1m")
        assert lab.nodes_of() == kept


@pytest.mark.parametrize("group", [{"MaxClientDisconnect": HOUR}, {"Disconnect": {"LostAfter": HOUR}}])
async def test_with_rescheduling_off_there_is_no_stand_in_until_it_is_lost(group):
    async with open_lab("a") as lab:
        await cut_off(lab, **group)
        await lab.advance("55m")
        assert statuses(lab) == [("a", "unknown")]
        await lab.advance("10m")
        assert statuses(lab) == [("a", "lost"), ("b", "running")]


@pytest.mark.parametrize("kind", ["service", "batch", "system"])
async def test_a_node_that_comes_back_gets_no_second_copy(kind):
    async with open_lab("a") as lab:
        policy = {} if kind == "system" else {"ReschedulePolicy": reschedule(1)}
        await lab.submit(kind, mock(), group={"MaxClientDisconnect": HOUR} | policy)
        lab.local["a"].partition()
        await lab.advance("5m")
        lab.local["a"].link.tell(Delay(2 * SECOND))  # so that the scheduler runs before the node has reported
        lab.local["a"].heal()
        await lab.advance("1m")
        assert statuses(lab) == [("a", "running")]


async def test_with_replace_off_nothing_takes_its_place_until_an_operator_stops_it():
    async with open_lab("a") as lab:
        original = await cut_off(lab, Disconnect={"Replace": False}, ReschedulePolicy=reschedule(1))
        await lab.advance("30m")
        assert statuses(lab) == [("a", "unknown")]
        await lab.do(StopAllocation(original.id))
        assert statuses(lab) == [("a", "lost"), ("b", "running")]


@pytest.mark.parametrize(
    "group", [{"StopAfterClientDisconnect": 5 * MINUTE}, {"Disconnect": {"StopOnClientAfter": 5 * MINUTE}}]
)
async def test_a_cut_off_node_stops_its_work_before_that_is_replaced(group):
    async with open_lab("a") as lab:
        original = await cut_off(lab, **group)
        runs = lab.local["a"].context.drivers["mock_driver"]._runs
        for _ in range(100):
            await lab.advance("5s")
            await lab.server.collect_garbage()
            assert sum(not each.exit for each in runs.values()) <= 1
        assert (lab.nodes_of(), runs[f"{original.node_id}/{original.id}/main"].exit is not None) == ("b", True)


async def test_batch_work_that_its_node_stopped_runs_again_even_if_the_server_never_gave_up():
    async with open_lab("a", heartbeat_grace_ns=HOUR) as lab:
        await lab.submit("batch", mock("10m"), group={"StopAfterClientDisconnect": 10 * SECOND})
        lab.actor("reporter a")._actor.cancel_timer("next")  # its heartbeats stop, but not its reports
        while len(lab.allocs()) < 2:
            await lab.advance("1s")
        assert statuses(lab)[:2] == [("a", "lost"), ("a", "running")]
