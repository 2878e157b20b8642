"""The interface between a task runner and a driver. A driver answers with messages, and never blocks."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from yurt.model.allocation import Allocation
from yurt.model.job.blocks import Logs
from yurt.model.job.spec import Task
from yurt.runtime.actor import Ref
from yurt.runtime.messages import Message


class Mount(NamedTuple):
    host_path: str
    task_path: str
    read_only: bool = False
    propagation: str = "private"


class Launch(NamedTuple):
    alloc: Allocation
    task: Task
    task_id: str
    """`node/allocation/task`."""
    attempt: int
    config: dict[str, Any]
    env: dict[str, str]
    folder: str
    user: str
    logs: Logs
    log_prefix: str
    kill_signal: int
    kill_timeout_ns: int
    cores: tuple[int, ...] = ()
    """Counted among those that the agent may use."""
    cpu_mhz: int = 0
    mounts: tuple[Mount, ...] = ()
    pid: int = 0
    """Of its main process, once that is running."""


class Started(Message, frozen=True):
    attempt: int
    pid: int = 0
    """0 if there is no process."""
    is_new: bool = True
    """False if it had been started before, and is only being taken back."""


class StartFailed(Message, frozen=True):
    error: str


class Absent(Message, frozen=True):
    """There was nothing to adopt."""


class Exited(Message, frozen=True):
    """By now all its output is in the logs."""

    code: int
    signal: int = 0
    message: str = ""
    by_itself: bool = False
    """It had been sent no signal to end."""
    stderr_end: Sequence[int] = (0, 0)
    out_of_memory: bool = False


class Output(Message, frozen=True):
    """A watched task has written something."""


class Delayed(Message, frozen=True):
    """The start has not failed, but is held up."""

    reason: str


class Trouble(Message, frozen=True):
    """Why no task can start or stop for now. It is empty when all is well."""

    reason: str


class Driver(Protocol):
    def admit(self, user: str) -> None:
        """Raises `Invalid` if the node's config forbids a task of this user, even one that is already running."""

    def start(self, launch: Launch, listener: Ref) -> None:
        """Sends `StartFailed`, or `Started` and later `Exited`. Raises `Invalid` for a bad config.

        An attempt is started at most once. Asked again, the driver repeats what came of it.
        """

    def adopt(self, task_id: str, listener: Ref) -> None:
        """Like `start` for a task that has been started. For any other, it sends `Absent`."""

    def signal(self, task_id: str, number: int) -> None: ...

    def watch(self, task_id: str) -> None:
        """Sends one `Output` when the task has written anything since the last."""

    def forget(self, task_id: str) -> None:
        """Drop the record of its exit. If it still runs, end it."""

    def forget_others(self, prefix: str, kept: Collection[str]) -> None:
        """`forget` each task whose ID starts with `prefix`, but for those that are kept."""
