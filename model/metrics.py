"""Why the scheduler chose a node, or found none."""

from yurt.model.record import Record


class Score(Record, frozen=True, omit_defaults=True):
    """`final` is the mean of the parts that apply."""

    final: float
    binpack: float
    job_anti_affinity: float = 0.0
    node_reschedule_penalty: float = 0.0
    node_affinity: float = 0.0
    allocation_spread: float = 0.0


class Metrics(Record, frozen=True, kw_only=True):
    nodes_in_pool: int = 0
    nodes_available: dict[str, int] = {}
    nodes_evaluated: int = 0
    nodes_filtered: int = 0
    constraint_filtered: dict[str, int] = {}
    class_filtered: dict[str, int] = {}
    nodes_exhausted: int = 0
    dimension_exhausted: dict[str, int] = {}
    class_exhausted: dict[str, int] = {}
    coalesced_failures: int = 0
    """How many more allocations failed for the same reasons."""

    @property
    def reasons(self) -> list[str]:
        def nodes(count: int) -> str:
            return "1 node" if count == 1 else f"{count} nodes"

        if not self.nodes_evaluated:
            return ["no node is ready in the job's datacenters and node pool"]
        return [
            *(f'"{rule}" ruled out {nodes(count)}' for rule, count in self.constraint_filtered.items()),
            *(f'"{what}" is exhausted on {nodes(count)}' for what, count in self.dimension_exhausted.items()),
        ]
