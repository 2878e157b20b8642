"""Which allocations to evict from a node, to make room for more important work."""

from collections.abc import Callable, Iterable, Sequence

from yurt.model.allocation import Allocation
from yurt.model.job.spec import Job, Size
from yurt.scheduler.plan import Plan

PRIORITY_GAP = 10


def may_evict(job: Job, alloc: Allocation, plan: Plan) -> bool:
    """One that is already evicted may have room to spare, which costs nothing more."""
    is_up_for_grabs = plan.is_evicted(alloc) or not (alloc.is_terminal or plan.removes(alloc))
    outranked = alloc.job.priority + PRIORITY_GAP <= job.priority and alloc.job_key != job.key
    return outranked and is_up_for_grabs and not alloc.has_ended


def choose_victims(
    candidates: Iterable[Allocation], is_enough: Callable[[Sequence[Allocation]], bool], plan: Plan
) -> list[Allocation]:
    """The lowest priorities first, and no more than it takes. None at all if they would not be enough."""

    def cost(alloc: Allocation) -> tuple[bool, int, Size, int, str]:
        return not plan.is_evicted(alloc), alloc.job.priority, alloc.size, alloc.create_index, alloc.id

    victims: list[Allocation] = []
    for alloc in sorted(candidates, key=cost):
        victims.append(alloc)
        if is_enough(victims):
            break
    else:
        return []
    for alloc in victims[-2::-1]:  # the last one may have made earlier ones needless
        if is_enough(rest := [each for each in victims if each is not alloc]):
            victims = rest
    return victims


def harm(victims: Sequence[Allocation], plan: Plan) -> tuple[int, int]:
    """For choosing between nodes: less is better."""
    priorities = [alloc.job.priority for alloc in victims if not plan.is_evicted(alloc)]
    return max(priorities, default=0), len(priorities)
