"""The first step for any type of job: deal with allocations that cannot stay, and sort out the rest by group."""

from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from yurt.model.allocation import Allocation, Cause
from yurt.model.job.history import Ending, ending_of
from yurt.model.job.retries import reschedule_due_ns
from yurt.model.job.spec import Job
from yurt.model.record import moment, nanoseconds
from yurt.runtime.units import SECOND
from yurt.scheduler.place.placement import Planning
from yurt.scheduler.plan import MIGRATING, NOT_NEEDED
from yurt.state.store import State

DUE_WINDOW_NS = SECOND
"""What is due within this time counts as due, so that one evaluation can serve many allocations."""


@dataclass
class GroupAllocations:
    """One group's allocations. Each list is oldest first."""

    live: list[Allocation] = field(default_factory=list)
    displaced: list[Allocation] = field(default_factory=list)
    """Live until now: this plan finds them lost or cut off, or moves them."""
    unknown: list[Allocation] = field(default_factory=list)
    departed: list[Allocation] = field(default_factory=list)
    """Lost, evicted or moved earlier, and never replaced."""
    endings: list[Ending] = field(default_factory=list)
    reserved: set[int] = field(default_factory=set)
    """The slots that are not to be filled, because what held them may still be running on a silent node."""
    reserved_canaries: set[int] = field(default_factory=set)


def sort_allocations(planning: Planning, job: Job | None) -> dict[str, GroupAllocations]:
    state, plan, key = planning.state, planning.plan, planning.plan.evaluation.job_key
    groups = (
        {group.name: GroupAllocations() for group in job.groups} if job and not job.stop and not job.is_parent else {}
    )
    for alloc in sorted(state.allocs_by_job[key], key=attrgetter("create_index")):
        group = groups.get(alloc.group_name)
        if not alloc.has_ended and (fate := _fate(planning, alloc, is_wanted=group is not None)):
            if fate == "lost" and alloc.desired_status == "run":
                plan.updates[alloc.group_name].stop += 1
            if group and fate == "lost" and (ending := ending_of(replace(alloc, client_status="lost"))):
                group.endings.append(ending)  # only its helpers were still running
            elif group and alloc.desired_status == "run":
                (group.unknown if fate == "unknown" else group.displaced).append(alloc)
                if fate == "unknown" and not takes_stand_in(state, alloc):
                    (group.reserved_canaries if alloc.is_canary else group.reserved).add(alloc.slot)
                elif fate == "lost" and (delay_ns := alloc.group.stop_on_client_after_ns):
                    _fence(planning, group, alloc, planning.now_ns + delay_ns)
        elif alloc.is_terminal:
            if group and job and alloc.job.create_index == job.create_index:
                _note_terminal(planning, group, alloc)
        elif group is None:
            plan.stop(alloc, NOT_NEEDED, _unwanted(job))
            plan.updates[alloc.group_name].stop += 1
        elif alloc.transition.migrate:
            is_drained = state.nodes[alloc.node_id].drain_strategy is not None
            plan.stop(alloc, MIGRATING, "its node was being drained" if is_drained else "an operator asked for that")
            plan.updates[alloc.group_name].migrate += 1
            group.displaced.append(alloc)
        else:
            group.live.append(alloc)
    for ending in state.history(key).endings:
        if group := groups.get(ending.group_name):
            group.endings.append(ending)
    for group in groups.values():
        group.endings.sort(key=attrgetter("create_index", "alloc_id"))
    return groups


def takes_stand_in(state: State, unknown: Allocation) -> bool:
    """A stand-in is a reschedule. And a node that is back is about to say how the allocation is."""
    if unknown.transition.migrate:
        return True
    is_back = state.nodes[unknown.node_id].status == "ready"
    is_done = unknown.job.runs_to_completion and unknown.main_tasks_succeeded
    return not (is_back or is_done or unknown.is_irreplaceable or reschedule_due_ns(unknown) is None)


def follow_up(planning: Planning, due_ns: int, triggered_by: str) -> str:
    """The ID of an evaluation that comes when `due_ns` does. One is added to the plan if there is none."""
    plan = planning.plan
    for each in (*reversed(plan.follow_ups), *planning.state.open_evals_by_job[plan.evaluation.job_key]):
        on_time = each.wait_until and 0 <= due_ns - nanoseconds(each.wait_until) < DUE_WINDOW_NS // 2
        if on_time and each.triggered_by == triggered_by and each.id != plan.evaluation.id:
            return each.id
    plan.follow_ups.append(plan.evaluation.successor(planning.entropy.uuid(), triggered_by, moment(due_ns)))
    return plan.follow_ups[-1].id


def _unwanted(job: Job | None) -> str:
    if job is None or job.stop:
        return f"its job was {'stopped' if job else 'purged'}"
    return f"version {job.version} of its job does not have its group"


def _note_terminal(planning: Planning, group: GroupAllocations, alloc: Allocation) -> None:
    if ending := ending_of(alloc):
        group.endings.append(ending)
    elif not alloc.next_allocation and (
        alloc.client_status == "lost" or alloc.desired_status == "evict" or alloc.transition.migrate
    ):
        group.departed.append(alloc)
        _fence(planning, group, alloc, alloc.fenced_until_ns)


def _fence(planning: Planning, group: GroupAllocations, alloc: Allocation, until_ns: int) -> None:
    if until_ns > planning.now_ns + DUE_WINDOW_NS and not alloc.job.runs_on_every_node:
        group.reserved.add(alloc.slot)
        follow_up(planning, until_ns, "node-update")


def _fate(planning: Planning, alloc: Allocation, *, is_wanted: bool) -> str | None:
    """`lost` or `unknown` for an allocation that its node no longer vouches for."""
    node, plan = planning.state.nodes.get(alloc.node_id), planning.plan
    was_unknown = alloc.client_status == "unknown"
    if node and node.status == "ready" and not was_unknown:
        return None
    silence = f'its node "{alloc.node_name}" {node.silence if node else "was purged"}'
    since_ns = alloc.disconnected_at_ns if was_unknown else planning.now_ns
    expiry_ns = since_ns + alloc.group.lost_after_ns
    may_return = node and node.status != "down" and is_wanted and alloc.desired_status == "run"
    has_expired = expiry_ns <= planning.now_ns + (DUE_WINDOW_NS if was_unknown else 0) and not alloc.is_irreplaceable
    if not may_return or has_expired:
        plan.lose(alloc, alloc.cause.text if was_unknown and alloc.cause else silence)
        return "lost"
    eval_id = "" if alloc.is_irreplaceable else follow_up(planning, expiry_ns, "max-disconnect-timeout")
    if not was_unknown:
        description = "alloc is unknown since its node is disconnected"
        plan.edit(
            alloc,
            client_status="unknown",
            client_description=description,
            disconnected_at_ns=since_ns,
            cause=Cause(since_ns, silence),
            followup_eval_id=eval_id,
        )
    return "unknown"
