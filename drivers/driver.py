"""The interface between a task runner and a driver. A driver answers with messages, and never blocks."""

from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from yurt.model.errors import Invalid, did_you_mean
from yurt.model.surroundings import Logs
from yurt.runtime.actor import Ref
from yurt.runtime.messages import Message

C = TypeVar("C", bound=msgspec.Struct)


class Launch(NamedTuple):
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


class Output(Message, frozen=True):
    """A watched task has written something."""


class Driver(Protocol):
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


def read_config(config: dict[str, Any], kind: type[C]) -> C:
    for name in config:
        if name not in kind.__struct_fields__:
            raise Invalid(f'the driver has no option "{name}"{did_you_mean(name, kind.__struct_fields__)}')
    try:
        return msgspec.convert({name: value for name, value in config.items() if value is not None}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"bad driver config: {error}".replace("`$.", "`")) from None


def as_argument(value: object) -> str:
    """Numbers and booleans in `args` are passed as they are written."""
    if isinstance(value, list | dict) or value is None:
        raise Invalid(
            f"bad driver config: an argument must be a string, and one is {msgspec.json.encode(value).decode()}"
        )
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
