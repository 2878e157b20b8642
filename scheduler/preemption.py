"""Which allocations to evict from a node, to make room for more important work."""

from collections.abc import Callable, Iterable, Sequence

from yurt.model.allocation import Allocation
from yurt.model.job import Job

PRIORITY_GAP = 10


def may_evict(job: Job, alloc: Allocation) -> bool:
    return not alloc.is_terminal and alloc.job.priority + PRIORITY_GAP <= job.priority and alloc.job_key != job.key


def choose_victims(
    candidates: Iterable[Allocation], is_enough: Callable[[Sequence[Allocation]], bool]
) -> list[Allocation]:
    """The lowest priorities first, and no more than it takes. None at all if they would not be enough."""
    victims: list[Allocation] = []
    for alloc in sorted(candidates, key=lambda alloc: (alloc.job.priority, alloc.size, alloc.create_index, alloc.id)):
        victims.append(alloc)
        if is_enough(victims):
            break
    else:
        return []
    for alloc in victims[-2::-1]:  # the last one may have made earlier ones needless
        if is_enough(rest := [each for each in victims if each is not alloc]):
            victims = rest
    return victims


def harm(victims: Sequence[Allocation]) -> tuple[int, int]:
    """For choosing between nodes: less is better."""
    return max(alloc.job.priority for alloc in victims), len(victims)
