"""Rules that depend on where a job's other allocations are: `distinct_hosts`, `distinct_property` and `spread`."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from yurt.model.job.policies import Constraint, Spread
from yurt.model.job.spec import Group, Job
from yurt.scheduler.place.feasibility import Column, Feasibility, Mask, by_row

Scores = NDArray[np.float64]


class _Tally:
    """How many allocations there are for each value of an attribute."""

    def __init__(self, column: Column, rows: Sequence[int]) -> None:
        self.codes = column.codes
        self.counts = np.bincount(column.codes[list(rows)], minlength=len(column.values))
        self.has_value = np.array([value is not None for value in column.values], dtype=np.bool_)


class _Limit(_Tally):
    def __init__(self, rule: Constraint, feasibility: Feasibility, rows: Sequence[int]) -> None:
        per_host = rule.operator == "distinct_hosts"
        super().__init__(feasibility.column("${node.unique.id}" if per_host else rule.attribute), rows)
        self.reason = "distinct_hosts" if per_host else f"distinct_property: {rule.attribute}"
        self._most = 1 if per_host else int(rule.value or 1)

    def allowed(self) -> Mask:
        mask: Mask = (self.has_value & (self.counts < self._most))[self.codes]
        return mask


class _Spread(_Tally):
    def __init__(self, spread: Spread, column: Column, rows: Sequence[int], feasible: Mask, count: int) -> None:
        super().__init__(column, rows)
        self.weight = spread.weight
        self._in_play = self.has_value & (np.bincount(column.codes[feasible], minlength=len(column.values)) > 0)
        percents = {target.value: target.percent for target in spread.targets}
        others = percents.get("*", 100 - sum(percents.values()))
        wanted = [percents.get(value or "", others) * count / 100 for value in column.values]
        self._wanted = np.array(wanted) if percents else None

    def boosts(self) -> Scores:
        """For each value, from 1 (it is owed allocations) down to -1 (it has more than its share)."""
        if self._wanted is not None:
            boosts = np.maximum(1 - (self.counts + 1) / np.maximum(self._wanted, 1e-9), -1)
        else:
            in_play = self.counts[self._in_play].tolist() or [0]
            least, most = min(in_play), max(in_play)
            boosts = 1 - 2 * (self.counts - least) / (most - least) if most > least else np.zeros(len(self.counts))
        return np.where(self.has_value, boosts, -1.0)


def distinct_rules(owner: Job | Group) -> list[Constraint]:
    return [
        rule
        for rule in owner.constraints
        if rule.operator == "distinct_property" or (rule.operator == "distinct_hosts" and rule.value != "false")
    ]


class DistinctAndSpread:
    """`job_rows` and `group_rows` have one entry for each allocation that stays."""

    def __init__(
        self,
        job: Job,
        group: Group,
        feasibility: Feasibility,
        feasible: Mask,
        job_rows: list[int],
        group_rows: list[int],
    ) -> None:
        self.on_node = np.bincount(np.array(group_rows, dtype=np.intp), minlength=len(feasible))
        self._limits = [_Limit(rule, feasibility, job_rows) for rule in distinct_rules(job)]
        self._limits += [_Limit(rule, feasibility, group_rows) for rule in distinct_rules(group)]
        self._spreads = [
            _Spread(spread, feasibility.column(spread.attribute), group_rows, feasible, group.count)
            for spread in ([] if job.runs_on_every_node else job.spreads + group.spreads)
        ]
        self._tallies: list[_Tally] = [*self._limits, *self._spreads]
        self.siblings = by_row(self.on_node)
        self.matter = bool(self._tallies)
        """Whether a placement can change how the other nodes rank."""

    def count(self, row: int, by: int) -> None:
        self.siblings[row] += by
        for tally in self._tallies:
            tally.counts[tally.codes[row]] += by

    def rules(self) -> Iterator[tuple[str, Mask]]:
        return ((limit.reason, limit.allowed()) for limit in self._limits)

    def spread_scores(self) -> Scores | None:
        if not self._spreads:
            return None
        weights = sum(spread.weight for spread in self._spreads)
        first, *others = ((spread.boosts() * (spread.weight / weights))[spread.codes] for spread in self._spreads)
        return sum(others, first)
