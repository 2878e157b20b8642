"""What happens between an allocation that leaves and those that come after it."""

import pytest

from yurt.actors.server.commands.allocations import StopAllocation
from yurt.actors.server.commands.cluster import ConfigureScheduler
from yurt.actors.server.commands.deployments import AdvanceDeployment
from yurt.actors.server.commands.nodes import MarkSilent, SetEligibility
from yurt.model.settings import Preemption, SchedulerConfig
from yurt.runtime.units import HOUR

from support import KEY, World, assert_not_overcommitted, mock, reschedule


@pytest.mark.parametrize("collected", [False, True])
def test_a_blocked_evaluation_does_not_start_a_failing_daemon_again_and_again(collected):
    world = World("a")
    world.add_node("tiny", memory=10)
    world.submit("system")
    world.report(world.live()[0], "failed")
    if collected:
        world.collect()
    world.run(blocked_too=True)
    assert world.live() == []
    world.submit("system")
    assert world.nodes_of() == "a"


def test_y6_an_ineligible_node_keeps_a_version_that_the_update_would_rule_out():
    world = World("a", "b")
    world.submit("system")
    world.do(SetEligibility("a", "ineligible"))
    world.submit("system", Constraints=[{"LTarget": "${node.unique.name}", "RTarget": "b"}])
    assert [(each.node_name, each.job.version) for each in world.live()] == [("a", 0), ("b", 1)]
    world.do(SetEligibility("a", "eligible"))
    world.run()
    assert world.nodes_of() == "b"


@pytest.mark.parametrize("in_one_plan", [True, False])
def test_what_a_victim_has_to_spare_is_used_before_another_is_evicted(in_one_plan):
    world = World("a")
    world.do(ConfigureScheduler(SchedulerConfig(preemption_config=Preemption(service_scheduler_enabled=True))))
    world.submit("service", mock(memory=500), count=2, ID="low", Priority=10)
    for count in [2] if in_one_plan else [1, 2]:
        world.submit("service", mock(memory=200), count=count)
    assert (len(world.live()), len(world.live("low"))) == (2, 1)
    assert_not_overcommitted(world.state)


def test_a_replacement_takes_over_the_only_dynamic_port():
    world = World("a", min_dynamic_port=20000, max_dynamic_port=20000)
    for memory in (100, 200):
        world.submit("service", mock(memory=memory), group={"Networks": [{"DynamicPorts": [{"Label": "p"}]}]})
    assert [(each.job.version, each.ports[0].value) for each in world.live()] == [(1, 20000)]


def cut_off(world, kind):
    world.submit(kind, group={"MaxClientDisconnect": HOUR, "ReschedulePolicy": reschedule(1)})
    [original] = world.live()
    world.do(MarkSilent(original.node_id))
    world.run()
    return original, *(each for each in world.live() if each.id != original.id)


@pytest.mark.parametrize("collected", [False, True])
def test_a_stand_in_that_failed_does_not_hold_the_slot_once_the_original_is_back(collected):
    world = World("a", "b")
    original, stand_in = cut_off(world, "service")
    world.report(stand_in, "failed")
    if collected:
        world.collect()
    world.add_node(original.node_id)
    world.report(original, "running")
    world.run()
    world.do(StopAllocation(original.id))
    world.run()
    assert [each.previous_allocation for each in world.live()] == [original.id]


def test_a_job_whose_work_came_back_finished_does_not_wait_for_its_timeout():
    world = World("a")
    [original] = cut_off(world, "batch")
    world.add_node("a")
    world.report(original, "complete")
    world.run()
    assert world.state.jobs[KEY].status == "dead"


def test_a_canary_that_is_replaced_while_it_awaits_promotion_gets_a_new_deadline():
    world = World("a")
    for memory in (100, 200):
        world.submit("service", mock(memory=memory), group={"Update": {"Canary": 1}})
    [canary] = world.allocs(is_canary=True)
    world.report(canary, "running", healthy=True)
    world.now_ns += HOUR
    world.do(StopAllocation(canary.id))
    world.run()
    world.do(AdvanceDeployment(canary.deployment_id, has_gained=False))
    assert world.state.deployments[canary.deployment_id].status == "running"
