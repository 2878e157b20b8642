"""Whether a job has come to rest, and how it went."""

from yurt.model.evaluation import Evaluation
from yurt.model.job.outcome import STOPPED, SUCCEEDED, Tally
from yurt.model.job.spec import Job, JobKey
from yurt.model.metrics import Metrics
from yurt.model.record import Record
from yurt.model.task_state import all_dead
from yurt.scheduler.place.blocked import might_fit
from yurt.scheduler.place.feasibility import Feasibility
from yurt.state.store import State
from yurt.state.table import Topic


class Verdict(Record, frozen=True, kw_only=True):
    outcome: str = ""
    """Empty if the job is not dead, but what is left of it can fit on no node."""
    has_failures: bool = False
    """Some work failed or was lost, and was not replaced."""
    unplaced: dict[str, list[str]] = {}
    skipped: dict[str, str] = {}


def topics(state: State, key: JobKey) -> list[Topic]:
    """All that a verdict depends on."""
    return [*(Topic(each, key) for each in (state.jobs, state.allocs_by_job, state.evals_by_job)), Topic(state.nodes)]


def latest_failures(state: State, job: Job) -> dict[str, Metrics]:
    """By group, what the latest evaluation of this version left without a node."""
    done = (each for each in state.evals_by_job[job.key] if each.job_modify_index == job.job_modify_index)
    latest = max(done, key=lambda each: each.snapshot_index, default=None)
    return (latest and latest.failed_tg_allocs) or {}


def unplaced(state: State, job: Job) -> dict[str, list[str]]:
    return {name: metrics.reasons for name, metrics in latest_failures(state, job).items()}


def may_yet_run(state: State, feasibility: Feasibility, evaluation: Evaluation) -> bool:
    """Work that only waits for other work to end has them. Work that no node could ever take has not."""
    is_on_its_way = evaluation.status == "pending" or bool(evaluation.waits_for)
    return is_on_its_way or might_fit(state, feasibility, evaluation, once_emptied=True)


def verdict(state: State, feasibility: Feasibility, key: JobKey) -> Verdict | None:
    """None while anything of the job runs, or may yet."""
    job = state.jobs.get(key)
    if key in state.live_allocs_by_job or (job and job.is_parent and not job.stop):
        return None
    if any(may_yet_run(state, feasibility, each) for each in state.open_evals_by_job[key]):
        return None
    if any(each.client_status != "lost" and not all_dead(each.task_states) for each in state.allocs_by_job[key]):
        return None
    if job is None or job.stop:
        return Verdict(outcome=(job and job.outcome) or STOPPED)
    allocs = [each for each in state.allocs_by_job[key] if each.job.job_modify_index == job.job_modify_index]
    tally = Tally.of(job, allocs, state.history(key).endings)
    return Verdict(
        outcome=job.outcome,
        has_failures=job.outcome != SUCCEEDED
        and (tally.has_failures or any(each.client_status == "lost" and not each.next_allocation for each in allocs)),
        unplaced=unplaced(state, job),
        skipped=tally.skipped(),
    )
