"""What can be asked of a node about its allocations and its host.

Each is one question with one bounded answer. Streams are made by asking again, so a slow reader holds up only
itself, and the same messages serve in one process and across the link.
"""

from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from yurt.model.errors import NotFound
from yurt.model.record import Record
from yurt.runtime.messages import Ask

R = TypeVar("R")

CHUNK_BYTES = 256 * 1024


class UnknownAllocation(NotFound):
    """The node that was asked does not have it."""


class NodeRequest(Ask[R], Generic[R], frozen=True):
    pass


class AllocRequest(NodeRequest[R], Generic[R], frozen=True):
    alloc_id: str


class TaskRequest(AllocRequest[R], Generic[R], frozen=True):
    task: str


class HostStats(NodeRequest[dict[str, Any]], frozen=True):
    pass


class ChangeMeta(NodeRequest[dict[str, Any]], frozen=True):
    """None unsets a key. With no changes, it only reads."""

    changes: dict[str, str | None]


class CollectFolders(NodeRequest[None], frozen=True):
    """Delete the folders of all the allocations that have ended."""


class CollectFolder(AllocRequest[None], frozen=True):
    pass


class ExportDisk(AllocRequest[bytes], frozen=True):
    """Serves `FetchDisk`, once the allocation has ended."""

    offset: int


class CheckResult(Record, frozen=True, kw_only=True):
    id: str
    check: str
    service: str
    group: str
    task: str
    mode: str
    status: str = "pending"
    status_code: int = 0
    output: str = "the check has not run yet"
    timestamp: int = 0


class ListChecks(AllocRequest[dict[str, CheckResult]], frozen=True):
    pass


class AllocStats(AllocRequest[dict[str, Any]], frozen=True):
    pass


class SignalTasks(AllocRequest[None], frozen=True):
    task: str
    """Empty for every task that runs."""
    signal: str


class RestartTasks(AllocRequest[None], frozen=True):
    task: str
    """Empty for every task that runs."""
    all_tasks: bool = False
    """Begin the whole lifecycle again, finished hooks included."""


class FailTasks(AllocRequest[None], frozen=True):
    """For simulated tasks: the one that is named, or else every main one."""

    task: str
    exit_code: int


class SetCheck(AllocRequest[None], frozen=True):
    """For simulated tasks. With no name, it is about all their checks, and their health itself."""

    check: str
    passing: bool


class FileInfo(Record, frozen=True, kw_only=True):
    name: str
    is_dir: bool
    size: int
    file_mode: str
    mod_time: datetime
    content_type: str = ""


class ListFiles(AllocRequest[list[FileInfo]], frozen=True):
    path: str


class StatFile(AllocRequest[FileInfo], frozen=True):
    path: str


class ReadFile(AllocRequest[bytes], frozen=True):
    path: str
    offset: int = 0
    limit: int = CHUNK_BYTES


class LogPosition(NamedTuple):
    file_number: int
    offset: int


class LogChunk(NamedTuple):
    data: bytes
    end: LogPosition
    follows_gap: bool = False
    """The file that was being read has been rotated away, perhaps before its end was reached."""


class SeekLog(TaskRequest[LogPosition], frozen=True):
    stream: str
    offset: int
    from_end: bool


class ReadLog(TaskRequest[LogChunk], frozen=True):
    stream: str
    position: LogPosition


class AwaitOutput(TaskRequest[int | None], frozen=True):
    """Answered with a new mark once the logs may have grown since `mark`, or with None if the task has ended."""

    mark: int


class ExecRequest(TaskRequest[R], Generic[R], frozen=True):
    session: str


class OpenExec(ExecRequest[None], frozen=True):
    command: list[str]
    tty: bool = False


class ExecInput(ExecRequest[None], frozen=True):
    data: bytes = b""
    close: bool = False
    size: tuple[int, int] | None = None
    """The terminal's height and width."""


class ExecFrame(NamedTuple):
    stream: str = ""
    data: bytes = b""
    exit_code: int | None = None


class ExecOutput(ExecRequest[ExecFrame], frozen=True):
    """The last frame has the exit code."""


class CloseExec(ExecRequest[None], frozen=True):
    pass
