"""What the garbage collector may delete: rules G1 to G8, G10 and G12 of `docs/garbage-collection.md`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from yurt.model.acl.records import Token
from yurt.model.allocation import Allocation
from yurt.model.csi import Claim, Plugin
from yurt.model.deployment import Deployment
from yurt.model.evaluation import Evaluation
from yurt.model.job.spec import Job
from yurt.model.node import Node
from yurt.model.settings import Retention
from yurt.runtime.units import SECOND
from yurt.state import plugins
from yurt.state.store import State

Garbage = Allocation | Evaluation | Job | Deployment | Node | Token | Plugin | Claim

PASSES = ("job-gc", "eval-gc", "deployment-gc", "csi-volume-claim-gc", "csi-plugin-gc", "token-gc", "node-gc")
"""In the order of a forced collection."""
FORCED = "force-gc"


class Age(NamedTuple):
    now_ns: int
    retention: Retention | None
    """None in a forced pass, where everything is old."""

    def cutoff_ns(self, threshold: str) -> float:
        return (
            float("inf")
            if self.retention is None
            else self.now_ns - getattr(self.retention, f"{threshold}_gc_threshold_ns")
        )


def may_collect(alloc: Allocation, job: Job | None, cutoff_ns: float, now_ns: int) -> bool:
    return not kept_because(alloc, job, cutoff_ns, now_ns)


def kept_because(alloc: Allocation, job: Job | None, cutoff_ns: float, now_ns: int) -> str:
    """G1. The first row that applies decides. Nothing means that it may go."""
    if not alloc.is_terminal or alloc.modify_time_ns > cutoff_ns:
        return "it is live, or has only just ended"
    if alloc.client_status == "running" or alloc.fenced_until_ns > now_ns:
        return "its tasks may still be running"
    if job is None or job.create_index != alloc.job.create_index or job.stop or job.status == "dead":
        return ""
    if alloc.desired_status == "stop" or alloc.client_status != "failed":
        return ""
    group = job.group(alloc.group_name)
    if not (policy := group and group.reschedule) or not policy.enabled or alloc.next_allocation:
        return ""
    if policy.unlimited or not alloc.reschedules:
        return "it may yet be rescheduled"
    is_recent = now_ns - alloc.reschedules[-1].reschedule_time_ns <= policy.interval_ns
    return "its last reschedule attempt is within the policy's interval" if is_recent else ""


def find(state: State, name: str, age: Age) -> list[Garbage]:
    """What one pass deletes, in the order in which it must go."""
    finders = _jobs, _evaluations, _deployments, _claims, _plugins, _tokens, _nodes
    found = dict(zip(PASSES, finders, strict=True))[name](state, age)
    return sorted(found, key=lambda each: (not isinstance(each, Allocation), isinstance(each, Job)))


def batches(garbage: list[Garbage], size: int) -> Iterator[list[Garbage]]:
    """G12. Jobs go in batches of their own, once all that belonged to them has gone."""
    for is_job in (False, True):
        rest = (each for each in garbage if isinstance(each, Job) == is_job)
        while batch := list(islice(rest, size)):
            yield batch


def _evaluations(state: State, age: Age) -> Iterator[Garbage]:
    """G2 and G3."""
    for key in state.evals_by_job.keys():  # noqa: SIM118 - an index is not iterable
        job = state.jobs.get(key)
        by_eval = defaultdict(list)
        for alloc in state.allocs_by_job[key]:
            by_eval[alloc.eval_id].append(alloc)
        for evaluation in state.evals_by_job[key]:
            allocs, is_batch = by_eval.pop(evaluation.id, []), evaluation.type in ("batch", "sysbatch")
            cutoff_ns = age.cutoff_ns("batch_eval" if is_batch else "eval")
            if not evaluation.is_open and evaluation.modify_time_ns <= cutoff_ns:
                going = [
                    each
                    for each in allocs
                    if not is_spared(each, job) and may_collect(each, job, cutoff_ns, age.now_ns)
                ]
                yield from going
                if len(going) == len(allocs):
                    yield evaluation


def is_spared(alloc: Allocation, job: Job | None) -> bool:
    if job is None or not job.runs_to_completion or (job.stop and job.status == "dead"):
        return False
    # Stopping makes a version too, but supersedes nothing.
    return job.stop or alloc.job.job_modify_index == job.job_modify_index


def is_candidate(job: Job) -> bool:
    """G4, but for its age."""
    return job.status == "dead" and (job.stop or (job.runs_to_completion and not job.is_parent))


def _jobs(state: State, age: Age) -> Iterator[Garbage]:
    """G4 and G5."""
    cutoff_ns = age.cutoff_ns("job")
    for job in state.jobs:
        if is_candidate(job) and job.submit_time_ns <= cutoff_ns:
            evals, allocs = state.evals_by_job[job.key], state.allocs_by_job[job.key]
            evals_may_go = all(not each.is_open and each.modify_time_ns <= cutoff_ns for each in evals)
            if evals_may_go and all(may_collect(each, job, cutoff_ns, age.now_ns) for each in allocs):
                yield from allocs
                yield from evals
                yield job


def is_node_idle(state: State, node: Node) -> bool:
    return node.status == "down" and all(alloc.is_terminal for alloc in state.allocs_by_node[node.id])


def _nodes(state: State, age: Age) -> Iterable[Garbage]:
    """G6."""
    cutoff_ns = age.cutoff_ns("node")
    return (node for node in state.nodes if node.status_updated_at * SECOND <= cutoff_ns and is_node_idle(state, node))


def is_deployment_idle(state: State, deployment: Deployment) -> bool:
    live = state.live_allocs_by_job[deployment.job_key]
    return not deployment.is_active and all(alloc.deployment_id != deployment.id for alloc in live)


def _deployments(state: State, age: Age) -> Iterable[Garbage]:
    """G7."""
    cutoff_ns = age.cutoff_ns("deployment")
    return (each for each in state.deployments if each.modify_time_ns <= cutoff_ns and is_deployment_idle(state, each))


def is_plugin_idle(state: State, plugin: Plugin) -> bool:
    if plugin.id in state.instances_by_plugin or plugin.id in state.volumes_by_plugin:
        return False
    return all(block.id != plugin.id for job in state.jobs for _, block in plugins.declarations(job))


def _plugins(state: State, age: Age) -> Iterable[Garbage]:
    """G8."""
    cutoff_ns = age.cutoff_ns("csi_plugin")
    return (each for each in state.plugins if each.modify_time_ns <= cutoff_ns and is_plugin_idle(state, each))


def _claims(state: State, age: Age) -> Iterable[Garbage]:
    """G10. These are not deleted, but handed to the volume watcher as past claims (G11)."""
    cutoff_ns = age.cutoff_ns("csi_volume_claim")
    orphans = (each for each in state.claims if each.alloc_id not in state.allocs and not each.is_past)
    return (each for each in orphans if each.modify_time_ns <= cutoff_ns)


def _tokens(state: State, age: Age) -> Iterable[Garbage]:
    return (each for each in state.tokens if each.has_expired(min(age.cutoff_ns("acl_token"), age.now_ns)))
