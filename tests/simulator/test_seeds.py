import pytest
from msgspec.structs import replace

from yurt.actors.client.allocation.runner import AllocRunner
from yurt.actors.client.node.actor import NodeActor
from yurt.actors.server.commands.nodes import RegisterNode
from yurt.model.job.retries import reschedule_due_ns
from yurt.runtime.units import HOUR
from yurt.scheduler.reconcile import allocations

from simulator.run import simulate

pytestmark = pytest.mark.anyio

FOUND_FAULTS = [184, 782, 869, 4130]


@pytest.mark.parametrize("seed", [*range(1, 121), *FOUND_FAULTS])
async def test_seed(seed):
    await simulate(seed)


async def test_a_seed_replays():
    first, second = [], []
    await simulate(1, first.append)
    await simulate(1, second.append)
    assert first == second
    assert any("crash" in line for line in first)


def admit_any_node(patch):
    apply = RegisterNode.apply
    patch.setattr(RegisterNode, "apply", lambda self, tx: apply(replace(self, cluster=None), tx))


def delete_the_files_of_unknown_work(patch):
    forget = NodeActor._forget
    patch.setattr(NodeActor, "_forget", lambda self, alloc_id, **_: forget(self, alloc_id, was_collected=True))


def wait_for_a_server_after_a_restart(patch):
    patch.setattr("yurt.actors.client.node.actor._SERVER_PATIENCE_NS", 24 * HOUR)


def withdraw_services_on_a_restart(patch):
    patch.setattr(AllocRunner, "_was_set_up", property(lambda _: False, lambda *_: None), raising=False)


def stand_in_for_a_node_that_is_back(patch):
    patch.setattr(allocations, "takes_stand_in", lambda _, each: not each.is_irreplaceable and reschedule_due_ns(each))


def stand_in_with_rescheduling_off(patch):
    patch.setattr(allocations, "reschedule_due_ns", lambda _: 0)


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (admit_any_node, "ended for no reason"),
        (delete_the_files_of_unknown_work, "were deleted"),
        (wait_for_a_server_after_a_restart, "nobody saw|long been cut off"),
        (withdraw_services_on_a_restart, "was withdrawn"),
        (stand_in_for_a_node_that_is_back, "second copy"),
        (stand_in_with_rescheduling_off, "rescheduling is off"),
    ],
)
async def test_it_catches_a_fault_whose_fix_is_taken_out(monkeypatch, fault, finding):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(1, 200):
            await simulate(seed)
