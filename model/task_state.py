"""What a task is doing, and the events that led there."""

from datetime import datetime
from typing import Any

from msgspec import UNSET, UnsetType

from yurt.model.record import Record
from yurt.model.text.duration import format_duration

MAX_EVENTS = 10
SIMULATED = "Simulated"
OUT_OF_TIME = "allocation exceeded max_run_duration"


class TaskEvent(Record, frozen=True, kw_only=True):
    type: str
    display_message: str
    time_ns: int = 0
    details: dict[str, str] = {}
    fails_task: bool = False
    # Each of these is also in `details`. Nomad's clients read both.
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    restart_reason: str = ""
    start_delay_ns: int = 0
    kill_timeout_ns: int = 0
    driver_error: str = ""
    setup_error: str = ""
    validation_error: str = ""
    failed_sibling: str = ""
    task_signal: str = ""

    @property
    def ran_out_of_memory(self) -> bool:
        return self.details.get("oom_killed") == "true"


class Failure(Record, frozen=True, kw_only=True):
    event: TaskEvent
    stderr_end: tuple[int, int] = (0, 0)
    """The log file's number, and how long it was by then."""


class TaskState(Record, frozen=True, kw_only=True):
    state: str = "pending"
    failed: bool = False
    restarts: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    last_restart: datetime | None = None
    events: tuple[TaskEvent, ...] = ()
    first_failure: Failure | UnsetType = UNSET
    """What first made it restart. Only the latest events are kept, and a crash loop soon pushes that out."""

    @property
    def exit_code(self) -> int | None:
        """Of its latest run that ended."""
        return next((event.exit_code for event in reversed(self.events) if event.type == "Terminated"), None)

    @property
    def succeeded(self) -> bool:
        """It exited with 0 before anybody told it to stop."""
        return self.state == "dead" and self.events[-1].type == "Terminated" and self.exit_code == 0


def event(kind: str, display_message: str, **fields: Any) -> TaskEvent:
    details = {name.removesuffix("_ns"): _detail(name, value) for name, value in fields.items()}
    return TaskEvent(type=kind, display_message=display_message, details=details, **fields)


def _detail(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format_duration(value) if name == "kill_timeout_ns" else str(value)


def terminated(exit_code: int, signal: int, message: str = "", *, out_of_memory: bool = False) -> TaskEvent:
    words = f"Exit Code: {exit_code}" + (f", Signal: {signal}" if signal else "")
    details = {"exit_code": str(exit_code), "signal": str(signal), "oom_killed": str(out_of_memory).lower()}
    return TaskEvent(
        type="Terminated",
        display_message=words + (f', Exit Message: "{message}"' if message else ""),
        details=details | ({"exit_message": message} if message else {}),
        exit_code=exit_code,
        signal=signal,
        message=message,
    )


def signaling(name: str) -> TaskEvent:
    return TaskEvent(
        type="Signaling", display_message=f"Task being sent signal {name}", details={"signal": name}, task_signal=name
    )


def all_dead(states: dict[str, TaskState]) -> bool:
    """An allocation is `failed` as soon as one task has failed. Only now is nothing of it running."""
    return bool(states) and all(state.state == "dead" for state in states.values())


def ran_out_of_time(states: dict[str, TaskState]) -> bool:
    return any(each.display_message == OUT_OF_TIME for state in states.values() for each in state.events)
