"""Ending an evaluation: with its plan, or with a failure."""

from msgspec.structs import replace

from yurt.actors.server.commands.command import Command, cancel_evaluations, instruct, reevaluate
from yurt.actors.server.commands.volumes import record_instances
from yurt.model.evaluation import CORE
from yurt.model.record import moment
from yurt.runtime.units import MINUTE
from yurt.scheduler.conflicts import conflict
from yurt.scheduler.place.volumes import claims_of
from yurt.scheduler.plan import Plan
from yurt.state.transaction import Transaction


class ApplyPlan(Command[str | None], frozen=True):
    """Answered with None, or with the reason why the plan no longer holds. It is applied whole or not at all."""

    is_internal = True
    plan: Plan

    def apply(self, tx: Transaction) -> str | None:
        state, plan = tx.state, self.plan
        if reason := conflict(state, plan):
            return reason
        if plan.deployment and not plan.deployment.create_index:
            tx.put(state.deployments, plan.deployment)
        for alloc_id, edit in plan.edits.items():
            instruct(tx, state.allocs[alloc_id], **edit.changes)
            if "client_status" in edit.changes:
                for service in list(state.services_by_alloc[alloc_id]):
                    tx.delete(state.services, service.id)
                record_instances(tx, edit.seen)
        self._add_placements(tx)
        for claim in (each for alloc in plan.placements for each in claims_of(state, alloc)) if state.volumes else ():
            tx.put(state.claims, claim)
        for evaluation in plan.follow_ups:
            tx.put(state.evals, evaluation)
        evicted = {
            seen.job_key: seen.job for seen, changes in plan.edits.values() if "preempted_by_allocation" in changes
        }
        for job in evicted.values():
            reevaluate(tx, job, "preemption")
        self._drop_replaced_endings(tx)
        self._cancel_needless_timeouts(tx)
        self._conclude(tx)
        return None

    def _add_placements(self, tx: Transaction) -> None:
        """As `instruct` would, but all at once."""
        index, now_ns = tx.index, tx.now_ns
        stamped = [
            replace(
                alloc,
                create_index=index,
                modify_index=index,
                alloc_modify_index=index,
                create_time_ns=now_ns,
                modify_time_ns=now_ns,
            )
            for alloc in self.plan.placements
        ]
        tx.insert(tx.state.allocs, stamped)

    def _drop_replaced_endings(self, tx: Transaction) -> None:
        history = tx.state.histories.get(self.plan.evaluation.job_key)
        if history and history.endings:
            replaced = {alloc.previous_allocation for alloc in self.plan.placements} | self.plan.moot_endings
            left = tuple(each for each in history.endings if each.alloc_id not in replaced)
            if left != history.endings:
                tx.put(tx.state.histories, history, endings=left)

    def _cancel_needless_timeouts(self, tx: Transaction) -> None:
        """They would keep a job `pending` whose work has come back, and finished."""
        state, own = tx.state, self.plan.evaluation
        timeouts = [
            each
            for each in state.open_evals_by_job[own.job_key]
            if each.triggered_by == "max-disconnect-timeout" and each.id != own.id
        ]
        if timeouts and all(each.client_status != "unknown" for each in state.allocs_by_job[own.job_key]):
            for each in timeouts:
                tx.put(state.evals, each, status="canceled", status_description="no allocation is unknown any more")

    def _conclude(self, tx: Transaction) -> None:
        state, plan = tx.state, self.plan
        evaluation, summary = plan.evaluation, state.summaries.get(plan.evaluation.job_key)
        cancel_evaluations(tx, evaluation.job_key, delayed_too=False, sparing=evaluation.id)
        result = {"failed_tg_allocs": plan.failures or None, "snapshot_index": plan.snapshot_index}
        ending = {"status": "complete", "status_description": ""}
        if plan.queued and evaluation.status == "blocked":
            ending = {}  # it waits on
        elif plan.queued:
            blocked = evaluation.successor(tx.entropy.uuid(), "queued-allocs")
            tx.put(
                state.evals,
                blocked,
                status="blocked",
                status_description="created to place remaining allocations",
                **result,
            )
            ending["blocked_eval"] = blocked.id
        tx.put(
            state.evals,
            evaluation,
            queued_allocations={group.name: plan.queued[group.name] for group in plan.job.groups} if plan.job else None,
            deployment_id=plan.deployment.id
            if plan.deployment and plan.deployment.is_active
            else evaluation.deployment_id,
            next_eval=next((each.id for each in plan.follow_ups if each.triggered_by == "rolling-update"), ""),
            **result,
            **ending,
        )
        if summary and any(counts.queued != plan.queued[name] for name, counts in summary.summary.items()):
            groups = {name: replace(counts, queued=plan.queued[name]) for name, counts in summary.summary.items()}
            tx.put(state.summaries, summary, summary=groups)


class FailEvaluation(Command[None], frozen=True):
    """G13. A pass of the collector gets no follow-up, so that a broken one cannot loop."""

    is_internal = True
    eval_id: str
    deliveries: int

    def apply(self, tx: Transaction) -> None:
        evaluation = tx.state.evals.get(self.eval_id)
        if not evaluation or not evaluation.is_open:
            return
        next_id = ""
        if evaluation.type != CORE:
            due = moment(tx.now_ns + MINUTE + tx.entropy.below(4 * MINUTE))
            next_id = tx.put(tx.state.evals, evaluation.successor(tx.entropy.uuid(), "failed-follow-up", due)).id
        description = f"evaluation reached delivery limit ({self.deliveries})"
        tx.put(tx.state.evals, evaluation, status="failed", status_description=description, next_eval=next_id)
