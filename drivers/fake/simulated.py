"""The driver of a simulated node. It stands in for every other, and does what the test's script says."""

from collections import defaultdict
from fnmatch import fnmatchcase

from yurt.drivers.contract import Exited, Launch, Progress, Setup, StartFailed
from yurt.drivers.fake.mock import MockDriver, MockOptions
from yurt.drivers.options import read_config
from yurt.drivers.validation import check_startable
from yurt.model.errors import Invalid
from yurt.model.job.retries import may_end
from yurt.model.record import Record
from yurt.model.task_state import SIMULATED
from yurt.model.text.duration import parse_duration
from yurt.model.text.signals import SIGKILL
from yurt.runtime.actor import Ref
from yurt.runtime.dispatcher import Dispatcher
from yurt.runtime.units import SECOND

ALL_CHECKS = ""

_BANNER = b"(simulated: nothing was started)\n"
_USUAL_RUN_NS = SECOND
_MOST_OUTPUT_BYTES = 2**20


class Cue(Record, frozen=True, kw_only=True):
    """What the tasks that it matches do when they start. The names may have wildcards."""

    job: str = "*"
    group: str = "*"
    task: str = "*"
    version: int | None = None
    times: int | None = None
    """How many starts it applies to."""
    run_for: str = ""
    exit_code: int = 0
    healthy: bool = True
    start_error: str = ""
    stdout: str = ""
    stderr: str = ""

    def matches(self, launch: Launch) -> bool:
        job = launch.alloc.job
        return (
            self.version in (None, job.version)
            and any(fnmatchcase(name, self.job) for name in (job.id, job.parent_id) if name)
            and fnmatchcase(launch.alloc.group_name, self.group)
            and fnmatchcase(launch.task.name, self.task)
        )


class Script:
    """One for a whole cluster. Of the cues that match, the latest wins."""

    def __init__(self) -> None:
        self._cues: list[Cue] = []
        self._uses: list[int] = []

    def add(self, cue: Cue) -> None:
        try:
            is_backwards = parse_duration(cue.run_for or "0") < 0
        except ValueError as error:
            raise Invalid(f"run_for: {error}") from None
        if is_backwards or not 0 <= cue.exit_code < 256 or (cue.times is not None and cue.times < 1):
            raise Invalid("run_for cannot be negative, exit_code is from 0 to 255, and times is at least 1")
        self._cues.append(cue)
        self._uses.append(0)

    def take(self, launch: Launch) -> Cue | None:
        for position in reversed(range(len(self._cues))):
            if (cue := self._cues[position]).times != self._uses[position] and cue.matches(launch):
                self._uses[position] += 1
                return cue
        return None


class SimulatedDriver(MockDriver):
    def __init__(self, runtime: Dispatcher, script: Script) -> None:
        super().__init__(Setup(name="simulated", runtime=runtime))
        self._script = script
        self._failing: dict[str, set[str]] = {}
        self._output: dict[str, dict[tuple[str, str], bytes]] = defaultdict(dict)

    def is_running(self, task_id: str) -> bool:
        return task_id in self._runs and not self._runs[task_id].exit

    def passes(self, task_id: str, check: str) -> bool:
        return task_id not in self._failing or self._failing[task_id].isdisjoint((check, ALL_CHECKS))

    def set_check(self, task_id: str, check: str, *, passing: bool) -> None:
        """Until the task next starts."""
        failing = self._failing.setdefault(task_id, set())
        if not passing:
            failing.add(check)
        elif check == ALL_CHECKS:
            failing.clear()
        else:
            failing.discard(check)

    def output(self, alloc_id: str, task: str, stream: str) -> bytes:
        return self._output[alloc_id].get((task, stream), b"") if alloc_id in self._output else b""

    def drop_output(self, alloc_id: str) -> None:
        self._output.pop(alloc_id, None)

    def power_off(self) -> None:
        for task_id in self._runs:
            self.end(task_id, Exited(128 + SIGKILL, SIGKILL, "its node was killed"))

    def forget(self, task_id: str) -> None:
        super().forget(task_id)
        self._failing.pop(task_id, None)

    def _start_anew(self, launch: Launch, listener: Ref) -> None:
        check_startable(launch.alloc.job, launch.alloc.group, launch.task)
        cue = self._script.take(launch) or _own_cue(launch)
        if cue.start_error:
            listener.tell(StartFailed(cue.start_error))
            return
        self._failing.pop(launch.task_id, None)
        if not cue.healthy:
            self.set_check(launch.task_id, ALL_CHECKS, passing=False)
        output = self._output[launch.alloc.id]
        for stream, data in (("stdout", cue.stdout.encode() or _BANNER), ("stderr", cue.stderr.encode())):
            if data and len(earlier := output.get((launch.task.name, stream), b"")) < _MOST_OUTPUT_BYTES:
                output[launch.task.name, stream] = earlier + data
        ends = cue.exit_code or may_end(launch.task, launch.alloc.job)
        run_for_ns = parse_duration(cue.run_for) if cue.run_for else _USUAL_RUN_NS if ends else None
        listener.tell(Progress("Task is simulated: nothing is downloaded, rendered or started", SIMULATED))
        self._run(launch, listener, run_for_ns, cue.exit_code)


def _own_cue(launch: Launch) -> Cue:
    if launch.task.driver != "mock_driver":
        return Cue()
    mock = read_config(launch.config, MockOptions)
    return Cue(
        run_for=mock.run_for,
        exit_code=mock.exit_code,
        start_error=mock.start_error,
        stdout=mock.stdout_string,
        stderr=mock.stderr_string,
    )
