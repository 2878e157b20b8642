"""Whether a job has come to rest, and how it went."""

from typing import NamedTuple

from yurt.model.evaluation import Evaluation
from yurt.model.history import ending_of
from yurt.model.job import Job, JobKey
from yurt.model.task_state import all_dead
from yurt.scheduler.feasibility import Feasibility
from yurt.scheduler.prospects import might_fit
from yurt.state.store import State


class Verdict(NamedTuple):
    failed: int = 0
    """Allocations that failed or were lost, and were not replaced."""
    unplaced: dict[str, list[str]] = {}
    stopped: bool = False


def unplaced(state: State, job: Job) -> dict[str, list[str]]:
    """By group, why the latest evaluation of this version left something without a node."""
    done = [
        each
        for each in state.evals_by_job[job.key]
        if each.snapshot_index and each.job_modify_index == job.job_modify_index
    ]
    latest = max(done, key=lambda each: each.snapshot_index, default=None)
    return {name: metrics.reasons for name, metrics in ((latest and latest.failed_tg_allocs) or {}).items()}


def has_prospects(state: State, feasibility: Feasibility, evaluation: Evaluation) -> bool:
    """Work that only waits for other work to end has them. Work that no node could ever take has not."""
    return evaluation.status == "pending" or might_fit(state, feasibility, evaluation, once_emptied=True)


def verdict(state: State, feasibility: Feasibility, key: JobKey) -> Verdict | None:
    """None while anything of the job runs, or may yet."""
    job = state.jobs.get(key)
    if key in state.live_allocs_by_job or (job and job.is_parent and not job.stop):
        return None
    if any(has_prospects(state, feasibility, each) for each in state.open_evals_by_job[key]):
        return None
    if any(each.client_status != "lost" and not all_dead(each.task_states) for each in state.allocs_by_job[key]):
        return None
    if job is None or job.stop:
        return Verdict(stopped=True)
    allocs = [each for each in state.allocs_by_job[key] if each.job.job_modify_index == job.job_modify_index]
    endings = [*filter(None, map(ending_of, allocs)), *state.history(key).endings]
    failed = sum(each.failed and each.job_modify_index == job.job_modify_index for each in endings)
    return Verdict(
        failed + sum(each.client_status == "lost" and not each.next_allocation for each in allocs), unplaced(state, job)
    )
