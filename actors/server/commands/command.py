"""The base of all commands, and the steps that many of them share."""

from typing import Any, ClassVar, Generic, TypeVar

from msgspec.structs import replace

from yurt.model.allocation import Allocation
from yurt.model.evaluation import Evaluation
from yurt.model.job.spec import Job, JobKey
from yurt.model.record import Record
from yurt.runtime.messages import Ask
from yurt.state.table import Table
from yurt.state.transaction import Transaction

R = TypeVar("R")
S = TypeVar("S", bound=Record)


class Command(Ask[R], Generic[R], frozen=True):
    """A message for the state writer. If `apply` raises, all that it changed is undone."""

    is_internal: ClassVar[bool] = False
    """Its answer stays among the server's actors, and so need not wait until it is durable."""

    def apply(self, tx: Transaction) -> R:
        raise NotImplementedError


def upsert(tx: Transaction, table: Table[Any, S], record: S) -> S:
    """Store a record that came from outside, whatever it says of its own age."""
    old = table.get(table.key_of(record))
    age = {name: getattr(old, name, 0) for name in ("create_index", "create_time_ns") if hasattr(record, name)}
    return tx.put(table, replace(record, **age))


def evaluate(tx: Transaction, job: Job, triggered_by: str, **fields: Any) -> Evaluation:
    evaluation = Evaluation(
        id=tx.entropy.uuid(),
        namespace=job.namespace,
        job_id=job.id,
        type=job.type,
        priority=job.priority,
        triggered_by=triggered_by,
        job_modify_index=job.job_modify_index,
    )
    return tx.put(tx.state.evals, evaluation, **fields)


def reevaluate(tx: Transaction, job: Job, triggered_by: str, **fields: Any) -> Evaluation:
    """Like `evaluate`, but one that is already waiting will do. Of two, at most one can be with a worker."""
    due = [each for each in tx.state.open_evals_by_job[job.key] if each.status == "pending" and not each.wait_until]
    if len(due) > 1 and due[-1].create_index > due[0].create_index and due[-1].priority <= due[0].priority:
        return due[-1]
    return evaluate(tx, tx.state.jobs.get(job.key) or job, triggered_by, **fields)


def cancel_evaluations(tx: Transaction, key: JobKey, *, delayed_too: bool, sparing: str = "") -> None:
    """Cancel those that are blocked, because a newer one covers what they were for."""
    for each in list(tx.state.open_evals_by_job[key]):
        is_delayed = each.wait_until or each.waits_for
        if each.id != sparing and (delayed_too if is_delayed else each.status == "blocked"):
            tx.put(
                tx.state.evals,
                each,
                status="canceled",
                status_description="canceled after more recent eval was processed",
            )


def instruct(tx: Transaction, alloc: Allocation, **changes: Any) -> Allocation:
    """Store a change that the allocation's node must hear of."""
    return tx.put(tx.state.allocs, alloc, alloc_modify_index=tx.index, **changes)
