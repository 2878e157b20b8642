"""Which node is best for a group's next allocation.

A node's score is the mean of the parts that apply to it. All nodes are scored once, as arrays. A placement changes
only its own node's parts, so only that node is scored again. Ties go to the lowest row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yurt.model.allocation import Allocation
from yurt.model.job import Group, Job
from yurt.model.metrics import Score
from yurt.scheduler.feasibility import Feasibility, Mask
from yurt.scheduler.neighbours import Neighbours, Scores
from yurt.scheduler.room import Room

Parts = tuple[float, float, float, float]


def _affinities(job: Job, group: Group, feasibility: Feasibility, nodes: int) -> Scores:
    rules = job.affinities + group.affinities + [rule for task in group.tasks for rule in task.affinities]
    scores = np.zeros(nodes)
    for rule in rules:
        scores += feasibility.matching(rule) * (rule.weight / sum(abs(each.weight) for each in rules))
    return scores


class Ranking:
    def __init__(
        self,
        job: Job,
        group: Group,
        feasibility: Feasibility,
        room: Room,
        neighbours: Neighbours,
        feasible: Mask,
        algorithm: str,
    ) -> None:
        self._room, self._neighbours, self._feasible = room, neighbours, feasible
        self._size, self._ports, self._count = group.size, group.ports, max(group.count, 1)
        self._packs = algorithm == "binpack"
        self._affinity = _affinities(job, group, feasibility, len(feasible))
        self._capacity = np.maximum(room.capacity[:2], 1)
        self._spread: Scores | None = None
        self._usual_parts: dict[int, Parts] = {}  # of the rows last refreshed with no special case

        fits = feasible
        for _, enough in room.requirements(self._size, self._ports):
            fits = fits & enough
        free_cpu, free_memory = (room.free[:2] - [[self._size.cpu], [self._size.memory_mb]]) / self._capacity
        crowding = np.where(neighbours.on_node > 0, self._crowding(neighbours.on_node), 0)
        self._sums = np.where(fits, self._packing(free_cpu, free_memory) + crowding + self._affinity, -np.inf)
        self._parts = 1.0 + (crowding != 0) + (self._affinity != 0)
        self._means = self._sums / self._parts

    def best(self, preferred: int | None = None, among: Mask | None = None) -> int | None:
        means = self._means
        self._spread = self._neighbours.spread_scores()
        if self._spread is not None:
            means = (self._sums + self._spread) / (self._parts + (self._spread != 0))
        for _, allowed in self._neighbours.rules():
            means = np.where(allowed, means, -np.inf)
        if among is not None:
            means = np.where(among, means, -np.inf)
        if preferred is not None and means[preferred] > -np.inf:
            return preferred
        row = int(means.argmax()) if len(means) else None
        return row if row is not None and means[row] > -np.inf else None

    def refresh(self, row: int, leaving: Sequence[Allocation] = (), *, penalised: bool = False) -> None:
        self._usual_parts.pop(row, None)
        if not self._feasible[row] or self._room.shortage(row, self._size, self._ports, leaving):
            self.rule_out(row)
            return
        packing, *others = own = self._own_parts(row, leaving, penalised)
        if not (leaving or penalised):
            self._usual_parts[row] = own
        self._sums[row] = total = packing + sum(others)
        self._parts[row] = parts = 4 - others.count(0)
        self._means[row] = total / parts

    def rule_out(self, row: int) -> None:
        self._sums[row] = self._means[row] = -np.inf

    def score(self, row: int, leaving: Sequence[Allocation] = (), *, penalised: bool = False) -> Score:
        known = None if leaving or penalised else self._usual_parts.get(row)
        packing, *others = known or self._own_parts(row, leaving, penalised)
        others.append(0.0 if self._spread is None else float(self._spread[row]))
        return Score((packing + sum(others)) / (5 - others.count(0)), packing, *others)

    def _own_parts(self, row: int, leaving: Sequence[Allocation], penalised: bool) -> Parts:
        free_cpu, free_memory, _ = self._room.left_after(row, self._size, leaving)
        cpu, memory = self._capacity[:, row].tolist()
        siblings = int(self._neighbours.on_node[row])
        return (
            self._packing(free_cpu / cpu, free_memory / memory),
            self._crowding(siblings) if siblings else 0.0,
            -1.0 if penalised else 0.0,
            float(self._affinity[row]) or 0.0,
        )

    def _packing(self, free_cpu: Any, free_memory: Any) -> Any:
        """From 0 for a node left empty to 1 for one left full, or the reverse when spreading."""
        fullness = (20 - 10.0**free_cpu - 10.0**free_memory) / 18
        return fullness if self._packs else 1 - fullness

    def _crowding(self, siblings: Any) -> Any:
        return -(siblings + 1) / self._count
