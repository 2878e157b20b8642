"""`mock_driver`: goes through the motions on the cluster's clock, and starts nothing."""

from __future__ import annotations

import signal
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from yurt.drivers.contract import Absent, Capabilities, Driver, Exited, Launch, Setup, Started, StartFailed
from yurt.drivers.keeper.logs import RotatingLog
from yurt.model.text.duration import parse_duration
from yurt.model.text.signals import SIGKILL

if TYPE_CHECKING:
    from yurt.runtime.actor import Ref
    from yurt.runtime.clock import Timer

_FATAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, SIGKILL)


class MockOptions(msgspec.Struct):
    run_for: str = "0s"
    exit_code: int = 0
    start_error: str = ""
    stdout_string: str = ""
    stderr_string: str = ""

    def __post_init__(self) -> None:
        try:
            parse_duration(self.run_for)
        except ValueError as error:
            raise ValueError(f"run_for: {error}") from None


@dataclass(slots=True)
class Run:
    attempt: int
    listener: Ref
    kill_signal: int
    timer: Timer | None = None
    exit: Exited | None = None


class MockDriver(Driver):
    Options = MockOptions
    capabilities = Capabilities(mounts_volumes=True)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._clock = setup.runtime.clock
        self._runs: dict[str, Run] = {}

    def start(self, launch: Launch, listener: Ref) -> None:
        if (run := self._runs.get(launch.task_id)) and run.attempt >= launch.attempt:
            self.adopt(launch.task_id, listener)
        else:
            self._start_anew(launch, listener)

    def adopt(self, task_id: str, listener: Ref) -> None:
        if (run := self._runs.get(task_id)) is None:
            listener.tell(Absent())
            return
        run.listener = listener
        listener.tell(Started(run.attempt, is_new=False))
        if run.exit:
            listener.tell(run.exit)

    def signal(self, task_id: str, number: int) -> None:
        if (run := self._runs.get(task_id)) and number in (run.kill_signal, *_FATAL_SIGNALS):
            self.end(task_id, Exited(128 + number, number))

    def watch(self, task_id: str) -> None:
        """All its output is written before it has started."""

    def forget(self, task_id: str) -> None:
        if (run := self._runs.pop(task_id, None)) and run.timer:
            run.timer.cancel()

    def forget_others(self, prefix: str, kept: Collection[str]) -> None:
        for task_id in [each for each in self._runs if each.startswith(prefix) and each not in kept]:
            self.forget(task_id)

    def end(self, task_id: str, how: Exited) -> None:
        if not (run := self._runs[task_id]).exit:
            if run.timer:
                run.timer.cancel()
            run.exit = how
            run.listener.tell(how)

    def _start_anew(self, launch: Launch, listener: Ref) -> None:
        config = launch.options(MockOptions)
        if error_message := config.start_error or _write_output(launch, config):
            listener.tell(StartFailed(error_message))
        else:
            self._run(launch, listener, parse_duration(config.run_for), config.exit_code)

    def _run(self, launch: Launch, listener: Ref, run_for_ns: int | None, exit_code: int) -> None:
        task_id = launch.task_id
        run = self._runs[task_id] = Run(launch.attempt, listener, launch.kill_signal)
        if run_for_ns is not None:
            run.timer = self._clock.after(run_for_ns, lambda: self.end(task_id, Exited(exit_code, by_itself=True)))
        listener.tell(Started(launch.attempt))


def _write_output(launch: Launch, config: MockOptions) -> str:
    """Returns what went wrong, if anything did."""
    for stream, text in (("stdout", config.stdout_string), ("stderr", config.stderr_string)):
        if text and not launch.logs.disabled:
            try:
                log = RotatingLog(
                    f"{launch.log_prefix}.{stream}", launch.logs.max_files, launch.logs.max_file_size_mb * 2**20
                )
            except OSError as error:
                return str(error)
            log.write(text.encode())
            log.close()
    return ""
