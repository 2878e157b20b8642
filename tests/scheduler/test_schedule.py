from collections import Counter

import pytest

from yurt.actors.server.commands.deployments import AdvanceDeployment, FailDeployment
from yurt.actors.server.commands.evaluations import ApplyPlan
from yurt.actors.server.commands.jobs import EvaluateJob, RegisterJob, StopJob
from yurt.actors.server.commands.nodes import MarkSilent, SetEligibility
from yurt.model.job.spec import Size
from yurt.runtime.units import HOUR, MINUTE, SECOND

from support import KEY, World, job, mock, reschedule


def evaluate(world, **options):
    world.do(EvaluateJob(key=KEY, **options))
    world.run()


def test_y1_a_system_job_reaches_every_node_that_suits_it_and_those_that_join():
    world = World("a", "b")
    world.add_node("c", datacenter="far")
    assert not world.submit("system", Datacenters=["dc*"]).failed_tg_allocs
    world.add_node("d")
    world.run()
    assert world.nodes_of() == "abd"


def test_y2_a_failed_sysbatch_allocation_is_not_tried_again_anywhere():
    world = World("a", "b")
    world.submit("sysbatch")
    world.report(world.allocs(node_name="a")[0], "failed")
    evaluate(world, force_reschedule=True)
    assert (world.nodes_of(), len(world.allocs())) == ("b", 2)


def test_y3_a_node_that_joins_gets_a_sysbatch_job_only_until_it_is_dead():
    world = World("a")
    world.submit("sysbatch")
    world.add_node("b")
    world.run()
    for alloc in world.live():
        world.report(alloc, "complete")
    world.add_node("late")
    evaluate(world)
    assert (world.state.jobs[KEY].status, sorted(each.node_name for each in world.allocs())) == ("dead", ["a", "b"])


def test_y3_a_sysbatch_job_that_found_no_node_can_be_submitted_again():
    world = World()
    assert world.submit("sysbatch").failed_tg_allocs["work"].nodes_evaluated == 0
    world.add_node("a")
    world.submit("sysbatch")
    assert world.nodes_of() == "a"


def test_y4_a_sysbatch_job_makes_no_deployment():
    world = World("a")
    world.submit("sysbatch")
    assert (len(world.live()), len(world.state.deployments)) == (1, 0)


@pytest.mark.parametrize(("kind", "preempts"), [("system", True), ("sysbatch", False)])
def test_y5_preemption_is_switched_by_type(kind, preempts):
    world = World("a")
    world.submit("service", mock(memory=900), ID="low", Priority=40)
    world.submit(kind, mock(memory=900))
    assert (world.nodes_of(), world.nodes_of("low")) == (("a", "") if preempts else ("", "a"))


def test_nothing_is_evicted_unless_that_frees_enough():
    world = World("a")
    world.submit("service", mock(memory=300), ID="low", Priority=10)
    world.submit("service", mock(memory=600), ID="high", Priority=45)
    world.submit("system", mock(memory=500))
    assert (world.nodes_of(), world.nodes_of("low")) == ("", "a")


def test_y6_y7_an_ineligible_node_keeps_the_old_version_and_is_named():
    world = World("a", "b")
    world.submit("system")
    world.do(SetEligibility("a", "ineligible"))
    assert not world.submit("system").failed_tg_allocs
    evaluation = world.submit("system", mock(memory=50))
    assert evaluation.failed_tg_allocs["work"].constraint_filtered == {"node a (a) is ineligible": 1}
    assert not evaluation.blocked_eval and {(each.node_name, each.job.version) for each in world.live()} == {
        ("a", 0),
        ("b", 1),
    }
    world.do(SetEligibility("a", "eligible"))
    world.run()
    assert [each.job.version for each in world.live()] == [1, 1]


def test_a_system_job_is_updated_a_few_nodes_at_a_time():
    world, update = World("a", "b", "c"), {"MaxParallel": 2, "Stagger": MINUTE}
    world.submit("system", Update=update)
    world.submit("system", mock(memory=50), Update=update)
    evaluate(world)
    assert Counter(each.job.version for each in world.live()) == {0: 1, 1: 2}
    world.now_ns += MINUTE
    world.run()
    assert Counter(each.job.version for each in world.live()) == {1: 3}


def test_reserved_resources_and_ports_are_not_given_out():
    world = World(
        "a", reserved=Size(0, 700, 0), reserved_ports=(20000, 20002), min_dynamic_port=20000, max_dynamic_port=20002
    )
    network = {"Networks": [{"DynamicPorts": [{"Label": "p"}]}]}
    assert world.submit("batch", mock(memory=301), ID="big").failed_tg_allocs["work"].dimension_exhausted == {
        "memory": 1
    }
    failure = world.submit("service", count=2, group=network).failed_tg_allocs["work"]
    assert [each.ports[0].value for each in world.live()] == [20001]
    assert failure.dimension_exhausted == {"network: dynamic port selection failed": 1}


def test_nodes_on_one_address_get_different_dynamic_ports():
    world = World(*"abcdefgh", min_dynamic_port=20000, max_dynamic_port=20007)
    world.submit("system", group={"Networks": [{"DynamicPorts": [{"Label": "p"}]}]})
    assert len({each.ports[0].value for each in world.live()}) == 8


def test_an_update_that_finds_no_room_leaves_the_old_allocation_running():
    world = World("a")
    world.submit("service")
    assert world.submit("service", mock(memory=2000)).blocked_eval
    assert [each.job.version for each in world.live()] == [0]


def test_the_count_of_attempts_survives_a_blocked_evaluation():
    world = World("a")
    world.submit("batch", group={"ReschedulePolicy": reschedule(1)})
    world.report(world.live()[0], "failed")
    world.do(SetEligibility("a", "ineligible"))
    world.now_ns += MINUTE
    world.run()
    world.do(SetEligibility("a", "eligible"))
    world.run(blocked_too=True)
    assert len(world.report(world.live()[0], "failed").reschedules) == 1
    world.now_ns += MINUTE
    evaluate(world)
    assert (len(world.allocs()), world.live()) == (2, [])


def test_a_forced_reschedule_works_with_no_attempts():
    world = World("a")
    world.submit("batch")
    failed = world.report(world.live()[0], "failed")
    evaluate(world, force_reschedule=True)
    assert [each.previous_allocation for each in world.live()] == [failed.id]


@pytest.mark.parametrize(
    ("function", "seconds"), [("exponential", [5, 10, 20, 40, 40]), ("fibonacci", [5, 5, 10, 15, 25])]
)
def test_reschedule_delays_grow_up_to_their_limit(function, seconds):
    world = World("a")
    world.submit(
        "service", group={"ReschedulePolicy": {"Delay": 5 * SECOND, "DelayFunction": function, "MaxDelay": 40 * SECOND}}
    )
    for delay in seconds:
        world.report(world.live()[0], "failed")
        world.now_ns += (delay - 2) * SECOND
        world.run()
        assert world.live() == []
        world.now_ns += 2 * SECOND
        world.run()
        assert len(world.live()) == 1


def deployed(world, count, **update):
    world.submit("service", count=count, group={"Update": {}})
    for alloc in world.live():
        world.report(alloc, "running", healthy=True)
    world.do(AdvanceDeployment(world.state.latest_deployment(KEY).id, has_gained=True))
    world.submit("service", mock(memory=50), count=count, group={"Update": update})


@pytest.mark.parametrize("count", [1, 2])
def test_an_allocation_that_is_lost_before_promotion_returns_at_the_old_version(count):
    world = World("a")
    deployed(world, count, Canary=1)
    world.do(MarkSilent("a"))
    world.run()
    world.add_node("b")
    world.run(blocked_too=True)
    assert sorted((each.job.version, each.is_canary) for each in world.live()) == [(0, False)] * count + [(1, True)]


def test_a_failed_rollout_does_not_start_again_when_its_deployment_is_collected():
    world = World("a")
    deployed(world, 3)
    world.report(next(each for each in world.live() if each.job.version == 1), "failed", healthy=False)
    world.do(FailDeployment(world.state.latest_deployment(KEY).id))
    world.run()
    world.collect()
    evaluate(world)
    assert [each.job_version for each in world.state.deployments] == [0]
    assert [each.job.version for each in world.live()] == [0, 0]


def test_batch_work_that_finished_while_cut_off_stops_its_stand_in():
    world = World("a")
    world.submit("batch", group={"MaxClientDisconnect": HOUR, "ReschedulePolicy": reschedule(1)})
    [original] = world.live()
    world.add_node("b")
    world.do(MarkSilent("a"))
    world.run()
    assert sorted(each.client_status for each in world.live()) == ["pending", "unknown"]
    world.add_node("a")
    world.report(original, "complete")
    world.run()
    assert (world.live(), len(world.allocs())) == ([], 2)


@pytest.mark.parametrize(
    ("meanwhile", "objection"),
    [
        (lambda world: world.submit("batch", mock(memory=600), ID="rival"), "is full"),
        (lambda world: world.do(SetEligibility("a", "ineligible")), "takes no work"),
        (lambda world: world.do(StopJob(key=KEY)), "job has changed"),
    ],
)
def test_a_plan_that_no_longer_holds_is_refused_whole(meanwhile, objection):
    world = World("a")
    receipt = world.do(RegisterJob(job=job("batch", mock(memory=600))))
    plan = world.plan(world.state.evals[receipt.eval_id])
    world._is_due = lambda evaluation: evaluation.id != receipt.eval_id
    meanwhile(world)
    assert objection in world.do(ApplyPlan(plan)) and world.allocs() == []


def test_five_thousand_allocations_fill_a_thousand_nodes_exactly():
    world = World(*map(str, range(1000)), memory=500)
    evaluation = world.submit("batch", count=5001)
    assert set(Counter(each.node_id for each in world.live()).values()) == {5}
    assert evaluation.queued_allocations == {"work": 1}


def test_a_port_on_a_host_network_gets_a_node_that_has_it_and_that_address():
    world = World("a")
    world.add_node("b", host_networks={"private": "10.0.0.2"})
    ports = [{"Label": "inner", "HostNetwork": "private"}, {"Label": "outer"}]
    world.submit("service", count=2, group={"Networks": [{"DynamicPorts": ports}]})
    assert [[port.host_ip for port in each.ports] for each in world.live()] == [["10.0.0.2", "127.0.0.1"]] * 2


@pytest.mark.parametrize("fate", ["lost", "evicted"])
def test_what_ran_returns_when_there_is_room_though_its_deployment_has_failed(fate):
    world = World("a")
    world.submit("service", mock(memory=600), group={"Update": {"MaxParallel": 1}})
    first = world.report(world.live()[0], "running")
    if fate == "lost":
        world.do(MarkSilent("a"))
    else:
        world.submit("system", mock(memory=600), ID="boss", Priority=90)
    world.run()
    world.do(FailDeployment(world.state.latest_deployment(KEY).id))
    world.run()
    world.add_node("b", memory=2000)
    world.run(blocked_too=True)
    assert [(each.node_id, each.previous_allocation) for each in world.live()] == [("b", first.id)]
