"""The event actor: keeps the latest durable commits, which readers take as events at their own pace."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from msgspec import Struct

from yurt.actors.server.context import Durable
from yurt.model.allocation import Allocation
from yurt.model.deployment import Deployment
from yurt.model.evaluation import CORE, Evaluation
from yurt.model.job import Job
from yurt.model.node import Node
from yurt.runtime.actor import Actor
from yurt.runtime.errors import Overloaded
from yurt.runtime.messages import Ask, Message, Reply
from yurt.state.transaction import Commit

_KEPT_CHANGES = 10_000
_KEPT_BATCHES = 8


class Event(Struct, frozen=True):
    """A change to a job, evaluation, allocation, deployment or node."""

    index: int
    topic: str
    type: str
    key: str
    """The record's ID."""
    job_id: str
    """Empty for a node."""
    record: Job | Evaluation | Allocation | Deployment | Node


class ReadEvents(Ask[list[Commit]], frozen=True):
    """Answered when there is a commit after `index`. A reader that has fallen too far behind is refused."""

    index: int
    may_skip: bool = False


class _Gone(Message, frozen=True):
    reply: Reply[list[Commit]]


class Events(Actor):
    def __init__(self, index: int) -> None:
        self._batches: deque[tuple[list[Commit], int]] = deque()
        self._changes = 0
        self._dropped_up_to = index
        self._readers: dict[Reply[list[Commit]], int] = {}

    def receive(self, message: Message) -> object:
        match message:
            case Durable(commits) if commits:
                self._keep(commits)
                for reply, index in list(self._readers.items()):
                    if newer := [commit for commit in commits if commit.index > index]:
                        del self._readers[reply]
                        reply.send(newer)
            case ReadEvents(index, may_skip):
                if index < self._dropped_up_to and not may_skip:
                    raise Overloaded("events were missed, because they were not read fast enough")
                recent = list(takewhile(lambda batch: batch[0][-1].index > index, reversed(self._batches)))
                if not recent:
                    self._readers[self.defer(if_abandoned=_Gone)] = index
                return [commit for commits, _ in reversed(recent) for commit in commits if commit.index > index]
            case _Gone(reply):
                self._readers.pop(reply, None)
        return None

    def _keep(self, commits: list[Commit]) -> None:
        size = sum(len(changed) for commit in commits for changed in commit.changes.values())
        self._batches.append((commits, size))
        self._changes += size
        while self._changes > _KEPT_CHANGES and len(self._batches) > _KEPT_BATCHES:
            dropped, size = self._batches.popleft()
            self._changes -= size
            self._dropped_up_to = dropped[-1].index


def events_of(commit: Commit) -> Iterator[Event]:
    for table, changed in commit.changes.items():
        for old, new in changed.values() if table.name != "job version" else ():
            if described := _describe(old, new):
                record = new or old
                yield Event(commit.index, described[0], described[1], record.id, described[2], record)  # type: ignore[union-attr, arg-type]


def _describe(old: Any, new: Any) -> tuple[str, str, str] | None:
    """The topic, the type and the job's ID. Garbage collection makes no events, but for jobs and nodes."""
    match new or old:
        case Job(id=job_id, stop=stop, job_modify_index=version_index):
            if old and new and old.job_modify_index == version_index:
                return "Job", "JobStatusUpdated", job_id
            return "Job", "JobDeregistered" if stop or not new else "JobRegistered", job_id
        case Node():
            return "Node", "NodeRegistration" if new else "NodeDeregistration", ""
        case Evaluation() if new and new.type != CORE:
            return "Evaluation", "EvaluationUpdated", new.job_id
        case Allocation() if new:
            return (
                "Allocation",
                "PlanResult" if new.alloc_modify_index == new.modify_index else "AllocationUpdated",
                new.job.id,
            )
        case Deployment() if new:
            return "Deployment", "DeploymentStatusUpdate", new.job_id
    return None
