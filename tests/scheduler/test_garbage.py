"""Rules G1 to G7 and G12."""

import pytest
from msgspec.structs import replace

from yurt.actors.server.commands.allocations import StopAllocation
from yurt.actors.server.commands.collection import Collect
from yurt.actors.server.commands.jobs import EvaluateJob, StopJob
from yurt.actors.server.commands.nodes import MarkSilent
from yurt.model.allocation import RescheduleEvent
from yurt.model.settings import Retention
from yurt.runtime.units import HOUR, MINUTE
from yurt.scheduler import garbage

from support import KEY, NO_RESCHEDULE, World, mock, reschedule

NOW = 100 * HOUR
UNLIMITED = {"Unlimited": True}
FAILED = {"client_status": "failed"}


def attempted(ago):
    return FAILED | {
        "reschedules": (RescheduleEvent(reschedule_time_ns=NOW - ago, prev_alloc_id="", prev_node_id="", delay_ns=0),)
    }


@pytest.mark.parametrize(
    ("alloc", "job", "policy", "expected"),
    [
        pytest.param(
            {"client_status": "pending"}, {"stop": True, "status": "dead"}, NO_RESCHEDULE, False, id="not terminal"
        ),
        pytest.param({"client_status": "complete", "modify_time_ns": NOW}, None, NO_RESCHEDULE, False, id="not old"),
        pytest.param(
            {"client_status": "running", "desired_status": "stop"}, None, NO_RESCHEDULE, False, id="still running"
        ),
        pytest.param(FAILED, None, UNLIMITED, True, id="job gone"),
        pytest.param(FAILED, {"stop": True}, UNLIMITED, True, id="job stopped"),
        pytest.param(FAILED, {"status": "dead"}, UNLIMITED, True, id="job dead"),
        pytest.param(FAILED | {"desired_status": "stop"}, {}, UNLIMITED, True, id="desired stop"),
        pytest.param({"client_status": "complete"}, {}, UNLIMITED, True, id="not failed"),
        pytest.param(FAILED, {}, None, True, id="no policy"),
        pytest.param(FAILED, {}, NO_RESCHEDULE, True, id="no attempts"),
        pytest.param(FAILED | {"next_allocation": "next"}, {}, UNLIMITED, True, id="replaced"),
        pytest.param(attempted(9 * HOUR), {}, UNLIMITED, False, id="unlimited"),
        pytest.param(FAILED, {}, reschedule(2), False, id="no earlier attempt"),
        pytest.param(attempted(61 * MINUTE), {}, reschedule(2), True, id="last attempt long ago"),
        pytest.param(attempted(59 * MINUTE), {}, reschedule(2), False, id="otherwise"),
    ],
)
def test_g1(alloc, job, policy, expected):
    world = World("a")
    world.submit("service" if policy else "system", group={"ReschedulePolicy": policy})
    stored = None if job is None else replace(world.state.jobs[KEY], **job)
    candidate = replace(world.live()[0], **{"modify_time_ns": 0} | alloc)
    assert garbage.may_collect(candidate, stored, NOW - HOUR, NOW) == expected


def kinds(found):
    return "".join(type(each).__name__[0] for each in found)


def finished(world, kind="batch", **options):
    evaluation = world.submit(kind, **options)
    for alloc in world.live(evaluation.job_id):
        world.report(alloc, "complete")


def test_g2_an_evaluation_goes_with_the_last_of_its_allocations_and_only_when_old():
    world = World("a")
    evaluation = world.submit("service", count=2)
    for alloc, is_kept in zip(world.live(), (True, False), strict=True):
        world.report(alloc, "failed")
        assert world.collectable("eval-gc", Retention()) == []
        world.now_ns += HOUR
        world.collect(["eval-gc"], Retention())
        assert alloc.id not in world.state.allocs and (evaluation.id in world.state.evals) == is_kept


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_g3_finished_work_stays_until_it_is_superseded_or_its_job_is_stopped(kind):
    world = World("a")
    finished(world, kind)
    world.do(EvaluateJob(key=KEY))
    world.run()
    assert world.state.jobs[KEY].status == "dead" and kinds(world.collectable("eval-gc")) == "E"
    finished(world, kind, Meta={"new": "version"})
    assert [each.job.version for each in world.collectable("eval-gc") if each in world.allocs()] == [0]
    world.do(StopJob(key=KEY))
    world.run()
    world.collect(["eval-gc"])
    assert (len(world.state.allocs), len(world.state.evals)) == (0, 0)


def test_g3_what_a_purged_job_left_goes_and_batch_evaluations_have_their_own_threshold():
    world = World("a")
    finished(world)
    [left] = world.allocs()
    world.do(StopJob(key=KEY, purge=True))
    finished(world)
    world.now_ns += 23 * HOUR
    assert world.collectable("eval-gc", Retention()) == []
    world.now_ns += HOUR
    assert [each for each in world.collectable("eval-gc", Retention()) if each in world.allocs()] == [left]


def test_g4_which_dead_jobs_are_candidates():
    world = World("a")
    finished(world, ID="batch")
    world.submit("service", count=0, ID="dead-service")
    world.submit("batch", ID="parent", ParameterizedJob={})
    for name, kind in (("stopped-service", "service"), ("stopped-parent", "batch")):
        world.submit(kind, count=0, ID=name, ParameterizedJob={} if kind == "batch" else None)
        world.do(StopJob(key=("default", name)))
    world.run()
    assert world.collectable("job-gc", Retention()) == []
    world.now_ns += 4 * HOUR
    world.collect(["job-gc"], Retention())
    assert [each.id for each in world.state.jobs] == ["dead-service", "parent"]


def test_g5_one_young_allocation_keeps_all_of_its_job():
    world = World("a")
    world.submit("batch", count=2)
    for alloc in world.live():
        world.now_ns += 3 * HOUR
        world.report(alloc, "complete")
    world.now_ns += 3 * HOUR
    assert world.collectable("job-gc", Retention()) == []
    world.now_ns += HOUR
    assert kinds(world.collectable("job-gc", Retention())) == "AAEJ"


def test_g6_an_old_down_node_goes_unless_an_allocation_on_it_is_live():
    world = World("a")
    world.submit("service")
    world.add_node("up", memory=1)
    world.do(MarkSilent("a"))
    assert world.collectable("node-gc") == []
    world.run()
    assert world.collectable("node-gc", Retention()) == []
    world.now_ns += 24 * HOUR
    assert [node.name for node in world.collectable("node-gc", Retention())] == ["a"]


def test_g7_a_deployment_goes_once_it_is_over_and_no_live_allocation_refers_to_it():
    world = World("a")
    world.submit("service", group={"Update": {}})
    assert world.collectable("deployment-gc") == []
    world.do(StopJob(key=KEY))
    assert world.collectable("deployment-gc") == []
    world.run()
    assert world.collectable("deployment-gc", Retention()) == [] and kinds(world.collectable("deployment-gc")) == "D"


def test_g12_batches_are_bounded_with_allocations_before_evaluations():
    world = World("a")
    for name in "xyz":
        world.submit("service", ID=name, group={"Update": {}})
        world.report(world.live(name)[0], "failed")

    def batches(name):
        return [kinds(batch) for batch in garbage.batches(world.collectable(name), 2)]

    assert batches("eval-gc") == ["AA", "AE", "EE"]
    for name in "xyz":
        world.do(StopJob(key=("default", name)))
    world.run()
    world.collect(["eval-gc"])
    assert (batches("job-gc"), batches("deployment-gc")) == (["JJ", "J"], ["DD", "D"])


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_g12_finished_work_does_not_run_again_after_a_crash_between_batches(kind):
    world = World("a", "b", "c")
    finished(world, kind, count=3 if kind == "batch" else 1)
    first, *rest = garbage.batches(world.collectable("job-gc"), 2)
    world.do(Collect(first))
    world.submit(kind, count=3 if kind == "batch" else 1)
    assert len(world.allocs()) == 1 and world.live() == []
    for batch in rest:  # nor does the rest of the pass take a job that has been submitted again
        world.do(Collect(batch))
    assert KEY in world.state.jobs


def test_a_failure_that_was_collected_is_still_rescheduled_when_it_is_due_with_its_attempts():
    world = World("a")
    world.submit("service", mock(), group={"ReschedulePolicy": reschedule(2, delay=2 * HOUR, interval=5 * HOUR)})
    for wait in (2 * HOUR, 0):
        world.now_ns += 4 * HOUR
        failed = world.report(world.live()[0], "failed")
        world.run()
        world.now_ns += wait
        world.run()
    world.now_ns += 90 * MINUTE
    world.collect()
    world.run()
    assert failed.id not in world.state.allocs and world.live() == []
    world.now_ns += 30 * MINUTE
    world.run()
    assert [(each.previous_allocation, len(each.reschedules)) for each in world.live()] == [(failed.id, 2)]
    world.do(StopAllocation(world.live()[0].id))
    world.run()
    assert len(world.live()) == 1 and world.state.history(KEY).endings == ()
