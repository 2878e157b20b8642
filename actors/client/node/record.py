"""What a node knows: its cluster, its allocations, and what their tasks have done. No I/O.

Only the node actor changes it, and it outlives that actor's crashes. A durable node also stores it, so that after a
restart it can look after its tasks with no server. The keeper has whatever they did since.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from yurt.actors.rpc.link import AllocReport
from yurt.model.allocation import Allocation
from yurt.model.task_state import TaskState, all_dead

UNNAMED = "unnamed"
"""The cluster of a node whose servers were too old to name it."""


class Published(NamedTuple):
    """Where an allocation's CSI volumes are, by name, until the machine restarts."""

    boot_id: str
    paths: dict[str, str]


class Holding(Struct, omit_defaults=True):
    """One allocation. The names of its fields are stored."""

    alloc: Allocation
    """The server's copy, which lags behind on what the tasks have done."""
    report: AllocReport | None = None
    volumes: Published | None = None
    is_stopped_unasked: bool = False
    """The server wants it run, and it has been stopped all the same. So it ends as `lost`."""
    is_settled: bool = False
    """The server has its end, so there is no need to store it."""

    @property
    def current(self) -> Allocation:
        alloc = replace(self.alloc, desired_status="stop") if self.is_stopped_unasked else self.alloc
        if not (report := self.report):
            return alloc
        return replace(
            alloc, task_states=report.task_states, client_status=report.client_status, began_at_ns=report.began_at_ns
        )

    @property
    def has_ended(self) -> bool:
        return all_dead((self.report or self.alloc).task_states)

    @property
    def outgoing(self) -> AllocReport:
        assert self.report
        is_undone = self.is_stopped_unasked and self.report.client_status == "complete"
        return replace(self.report, client_status="lost") if is_undone else self.report

    def take(self, alloc: Allocation, *, has_runner: bool) -> None:
        """Either side may be the one that is behind."""
        if self.alloc.desired_status != "run" and alloc.desired_status == "run":  # the server's state was wound back
            self.is_stopped_unasked = True
        if self.report and not has_runner and _progress(alloc.task_states) > _progress(self.report.task_states):
            self.report = None  # a full disk kept the record from being stored
        self.alloc = alloc
        self.is_settled &= all_dead(alloc.task_states)


@dataclass(slots=True)
class NodeRecord:
    cluster: str | None = None
    """Empty until it has joined one. None for a node that goes with whichever server is in its process."""
    contact_due_ns: int = 0
    """When the server was next to be heard from."""
    holdings: dict[str, Holding] = field(default_factory=dict)
    settling: dict[str, Allocation] = field(default_factory=dict)
    """They have ended, though the stored record may still say that they run. Only their exits tell otherwise."""


def _progress(states: dict[str, TaskState]) -> tuple[bool, int]:
    return all_dead(states), max((state.events[-1].time_ns for state in states.values() if state.events), default=0)
