"""Evaluations that wait for room. The broker keeps them here, and takes out only those that could now be served."""

import heapq
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from yurt.model.evaluation import Evaluation


@dataclass
class _Line:
    """Evaluations of one shape, oldest first."""

    untried: list[tuple[int, str]] = field(default_factory=list)
    """Room has been freed since they were last with a worker."""
    tried: list[tuple[int, str]] = field(default_factory=list)
    woken: str | None = None


class Blocked:
    """A line lets out one evaluation at a time, so freeing one slot costs the same however long the line is."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, _Line] = {}
        self._members: dict[str, tuple[Hashable, Evaluation]] = {}
        self._hopeful: dict[Hashable, _Line] = {}
        self._freed_at = 0

    def add(self, evaluation: Evaluation, shape: Hashable) -> None:
        self.remove(evaluation.id)
        self._members[evaluation.id] = shape, evaluation
        line = self._lines.setdefault(shape, _Line())
        missed_news = evaluation.snapshot_index < self._freed_at
        heapq.heappush(line.untried if missed_news else line.tried, (evaluation.create_index, evaluation.id))
        if missed_news:
            self._hopeful[shape] = line

    def remove(self, eval_id: str) -> None:
        if member := self._members.pop(eval_id, None):
            shape = member[0]
            if (line := self._lines.get(shape)) and line.woken == eval_id:
                line.woken = None
                self._hopeful[shape] = line

    def room_freed(self, index: int) -> None:
        self._freed_at = index
        for line in self._lines.values():
            while line.tried:
                heapq.heappush(line.untried, line.tried.pop())
        self._hopeful = dict(self._lines)

    def wake(self, might_fit: Callable[[Evaluation], bool]) -> Iterator[Evaluation]:
        """Each stays a member, and holds up its line, until it is added again or removed."""
        hopeful, self._hopeful = self._hopeful, {}
        for shape, line in hopeful.items():
            if line.woken:
                continue
            while line.untried and self._members.get(line.untried[0][1], (None,))[0] != shape:
                heapq.heappop(line.untried)
            if line.untried and might_fit(first := self._members[line.untried[0][1]][1]):
                line.woken = heapq.heappop(line.untried)[1]
                yield first
            elif not line.untried and not line.tried:
                del self._lines[shape]
