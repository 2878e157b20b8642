"""The task runner: one task, from its first start through its restarts to its death."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from msgspec.structs import replace

from yurt.actors.client.allocation.lifecycle import Kill, Order, RestartTask, Rewind, Run
from yurt.actors.client.context import NodeContext
from yurt.actors.client.task.environment import Environment
from yurt.actors.client.task.launch import kill_signal, kill_timeout_ns, prepare_launch
from yurt.actors.client.task.messages import Changed, FetchFailed, Notice, Resupply, Supplied
from yurt.actors.client.task.mounts import Source
from yurt.actors.rpc.requests import AwaitOutput, CloseExec, ExecRequest, OpenExec, SignalTasks
from yurt.drivers.contract import Absent, Delayed, Exited, Launch, Output, Started, StartFailed
from yurt.drivers.process.isolation import user_of
from yurt.model.allocation import Allocation
from yurt.model.errors import Forbidden, Invalid, NotFound
from yurt.model.job.policies import Restart
from yurt.model.job.retries import RestartWindow, judge_restart, may_end
from yurt.model.job.spec import Task
from yurt.model.node import Node
from yurt.model.record import moment, nanoseconds
from yurt.model.task_state import MAX_EVENTS, SIMULATED, Failure, TaskEvent, TaskState, event, signaling, terminated
from yurt.model.text.duration import format_duration
from yurt.model.text.signals import SIGKILL, signal_number
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.messages import Message, Reply

_UNRECOVERABLE = "Error was unrecoverable"


class Update(Message, frozen=True):
    """The allocation was changed in place, or its node was."""

    alloc: Allocation
    node: Node
    published: Mapping[str, Source] = {}
    """The group's volumes that are not the node's own, by name, once they are on this machine."""


class TaskChanged(Message, frozen=True):
    name: str
    state: TaskState
    pid: int


class _Retry(Message, frozen=True):
    pass


class _Adopted(Message, frozen=True):
    """It comes after the exit of a task that had already ended."""


class _Send(Message, frozen=True):
    signal_number: int


class _Phase(Enum):
    WAITING = auto()
    """For an order. After a restart of the agent, the process may in fact be running."""
    ADOPTING = auto()
    """The driver is being asked whether it is."""
    SUPPLYING = auto()
    """Its artifacts and templates are being put in place."""
    STARTING = auto()
    RUNNING = auto()
    BACKING_OFF = auto()
    DEAD = auto()


_AWAITING_THE_DRIVER = (_Phase.ADOPTING, _Phase.STARTING)


class TaskRunner(Actor):
    answers = (Rewind, SignalTasks, AwaitOutput, ExecRequest)

    def __init__(
        self, context: NodeContext, update: Update, name: str, state: TaskState, order: Order | None, parent: Ref
    ) -> None:
        self._context, self._name, self._parent, self._first_order = context, name, parent, order
        self._alloc, self._node, self._published = update.alloc, update.node, update.published
        self._state = self._reported = state
        self._id = context.task_id(self._alloc.id, name)
        self._driver = context.driver(self._task.driver)
        self._phase = _Phase.DEAD if state.state == "dead" else _Phase.WAITING
        self._pid = self._reported_pid = 0
        self._kill: Kill | None = None
        self._restart: RestartTask | None = None
        self._rewound: Reply[TaskState] | None = None
        self._output_mark = 1
        self._readers: list[Reply[int | None]] = []
        self._sessions: dict[str, Ref] = {}
        self._input_manager: Ref | None = None
        self._template_env: dict[str, str] | None = None
        self._early_changes: tuple[Changed, ...] = ()
        self._may_be_running = True  # from before a restart of the agent, until the driver has been asked

    @property
    def _task(self) -> Task:
        task = self._alloc.group.task(self._name)
        assert task
        return task

    def started(self) -> None:
        # Restarts from before a restart of the agent still count, if they were recent.
        last, policy = self._state.last_restart, self._task.restart or Restart()
        used = min(self._state.restarts, policy.attempts)
        self._window = RestartWindow(nanoseconds(last), used) if last else RestartWindow(self.now_ns())
        if self._first_order:
            self.receive(self._first_order)

    def receive(self, message: Message) -> object:
        match message:
            case Run() if self._phase is _Phase.WAITING:
                self._on_run()
            case Started(attempt) if attempt < self._state.restarts and self._phase is _Phase.ADOPTING:
                self._on_absent()  # that run has been dealt with
            case Started():
                self._on_started(message)
            case Exited() if self._phase is _Phase.RUNNING:
                self._on_exit(message)
            case StartFailed(error):
                self._give_up(event("Driver Failure", error, driver_error=error))
            case _Adopted() if self._phase is _Phase.RUNNING and not self._kill:
                self._on_adopted()
            case Delayed(reason):
                self._note(event("Driver", f"Waiting: {reason}", message=reason))
            case Absent():
                self._on_absent()
            case Kill() if self._kill is None and self._phase is not _Phase.DEAD:
                self._on_kill(message)
            case _Retry():
                self._may_be_running = False
                self._start()
            case _Send(number):
                self._send(number)
            case RestartTask() if self._phase in (_Phase.RUNNING, _Phase.BACKING_OFF) and not (
                self._kill or self._restart
            ):
                self._on_restart(message)
            case Rewind():
                self._on_rewind()
            case SignalTasks(signal=name) if self._driver and self._phase is _Phase.RUNNING:
                self._note(signaling(name))
                self._driver.signal(self._id, signal_number(name))
            case Update():
                self._alloc, self._node, self._published = message.alloc, message.node, message.published
            case Output():
                self._wake_readers()
            case AwaitOutput(mark=mark):
                return self._await_output(mark)
            case ExecRequest():
                self._exec(message)
            case _ if self._input_manager:
                self._hear_input_manager(message)
        return None

    def drained(self) -> None:
        if self._state is not self._reported or self._pid != self._reported_pid:
            self._reported, self._reported_pid = self._state, self._pid
            self._parent.tell(TaskChanged(self._name, self._state, self._pid))

    # Starting.

    def _on_run(self) -> None:
        last = self._state.events[-1]
        if (rest_ns := last.time_ns + last.start_delay_ns - self.now_ns()) > 0 and last.type == "Restarting":
            self._phase = _Phase.BACKING_OFF  # as it was before the agent was restarted
            self.set_timer("next", rest_ns, _Retry())
        elif self._may_be_running and len(self._state.events) > 1:
            self._adopt()  # before anything that may have to wait for a server
        else:
            self._start()

    def _adopt(self) -> None:
        self._phase, self._may_be_running = _Phase.ADOPTING, False
        if self._driver:
            self._driver.adopt(self._id, self.me)
        else:
            self._on_absent()

    def _on_adopted(self) -> None:
        assert self._driver
        try:
            self._driver.admit(user_of(self._task))
        except Invalid as error:
            self._on_kill(Kill(failure=str(error)))
        else:
            self._engage_input_manager()

    def _start(self) -> None:
        if len(self._state.events) == 1 and not self._context.simulator:
            self._note(event("Task Setup", "Building Task Directory", message="Building Task Directory"))
        self._phase = _Phase.SUPPLYING
        if self._input_manager:
            self._input_manager.tell(Resupply(self._environment()))
        elif not self._engage_input_manager():
            self._start_process()

    def _start_process(self) -> None:
        self._phase, self._may_be_running = _Phase.STARTING, False
        if self._driver is None:
            self.receive(StartFailed(f'the driver "{self._task.driver}" is not enabled on this node'))
            return
        try:
            self._driver.start(self._launch(), self.me)
        except Invalid as error:
            self._give_up(event("Failed Validation", str(error), validation_error=str(error)))

    def _environment(self, from_templates: dict[str, str] | None = None) -> Environment:
        return Environment(self._context, self._node, self._alloc, self._task).including(from_templates or {})

    def _launch(self) -> Launch:
        environment, attempt = self._environment(self._template_env), self._state.restarts
        launch = prepare_launch(self._context, self._alloc, self._task, environment, self._published, attempt)
        return launch._replace(pid=self._pid) if self._pid else launch

    def _on_started(self, started: Started) -> None:
        if self._phase is _Phase.ADOPTING:
            self.me.tell(_Adopted())
        was_starting, self._phase, self._pid = self._phase is not _Phase.RUNNING, _Phase.RUNNING, started.pid
        if started.is_new or (self._state.state, self._state.restarts) != ("running", started.attempt):
            changes = {"state": "running", "restarts": started.attempt, "started_at": moment(self.now_ns())}
            if self._context.simulator:
                self._note(event(SIMULATED, "Task is simulated: nothing is downloaded, rendered or started"))
            self._note(event("Started", "Task started by client"), **changes)
        self._wake_readers()
        if was_starting and (self._kill or self._restart):
            self._end_process()
        early, self._early_changes = self._early_changes, ()
        for changed in early:
            self.receive(changed)

    def _on_absent(self) -> None:
        if self._kill:
            self._die()
        elif self._rewound:
            self._prepare_restart(0, "")
        elif self._phase is _Phase.ADOPTING:
            if self._state.state == "running":
                self._note(event("Failed Restoring Task", "Its process is gone, so it starts again"), state="pending")
            self._start()
        else:  # the keeper was told to end it
            self._on_exit(Exited(128 + SIGKILL, SIGKILL, "the keeper was shut down"))

    # Artifacts and templates.

    def _engage_input_manager(self) -> bool:
        """Returns whether the task needs one."""
        if (self._task.artifacts or self._task.templates) and not (self._input_manager or self._context.simulator):
            self._input_manager = self.spawn(
                f"input manager {self._alloc.id[:8]}/{self._name}", self._make_input_manager
            )
        return self._input_manager is not None

    def _make_input_manager(self) -> Actor:
        from yurt.actors.client.task.inputs import InputManager

        task, is_running = self._task, self._phase is _Phase.RUNNING
        renders_anew = not is_running and bool(task.restart and task.restart.render_templates)
        has_run = self._state.started_at is not None and not renders_anew
        environment = self._environment()
        return InputManager(self._context, self._alloc.id, task, environment, self.me, has_run=has_run, runs=is_running)

    def _hear_input_manager(self, message: Message) -> None:
        match message:
            case Supplied(env, is_for_a_start):
                self._template_env = env
                if is_for_a_start and self._phase is _Phase.SUPPLYING:
                    self._start_process()
            case FetchFailed(error, may_pass) if self._phase is _Phase.SUPPLYING:
                self._dismiss_input_manager()
                self._note(replace(event("Failed Artifact Download", error), details={"download_error": error}))
                self._follow_restart_policy() if may_pass else self._fail(_UNRECOVERABLE)
            case FetchFailed():
                self._dismiss_input_manager()  # the next start tries again
            case Notice(happened, failure):
                self._note(happened)
                if failure:
                    self.receive(Kill(failure=failure))
            case Changed() if self._phase is _Phase.STARTING:
                self._early_changes += (message,)
            case Changed() if self._phase is _Phase.RUNNING and not self._restart:
                self._on_changed(message)

    def _on_changed(self, changed: Changed) -> None:
        from yurt.actors.client.task.templates.scripts import run_script

        assert self._driver
        self._template_env = changed.env
        if changed.calls_for_restart:
            self._on_restart(RestartTask("Template with change_mode restart re-rendered"))
            return
        for name in changed.signals:
            self._note(replace(signaling(name), display_message="Template re-rendered"))
            self._driver.signal(self._id, signal_number(name))
        for script in changed.scripts:
            self.beside(partial(run_script, script, self._environment(changed.env), self._launch()))

    def _dismiss_input_manager(self) -> None:
        if self._input_manager:
            self._input_manager.stop()
            self._input_manager = None

    # Ending.

    def _on_kill(self, kill: Kill) -> None:
        self._kill = kill
        self._dismiss_input_manager()
        if kill.why:
            self._note(kill.why)
        if kill.failure:
            self._note(event("Killing", kill.failure, fails_task=True), failed=True)
        else:
            timeout_ns = kill_timeout_ns(self._context, self._task)
            words = f"Sent interrupt. Waiting {format_duration(timeout_ns)} before force killing"
            self._note(event("Killing", words, kill_timeout_ns=timeout_ns))
        is_unsure = self._phase is _Phase.WAITING or (self._phase is _Phase.SUPPLYING and self._may_be_running)
        if self._phase is _Phase.RUNNING:
            self._end_process()
        elif is_unsure:
            self._adopt()
        elif self._phase not in _AWAITING_THE_DRIVER:
            self._die()

    def _on_restart(self, restart: RestartTask) -> None:
        self._note(event("Restart Signaled", restart.reason, restart_reason=restart.reason))
        if self._phase is _Phase.BACKING_OFF:
            self.set_timer("next", 0, _Retry())
        else:
            self._restart = restart
            self._end_process()

    def _on_rewind(self) -> None:
        self._rewound, self._restart = self.defer(), RestartTask("User requested all tasks to restart")
        self._note(event("Restart Signaled", self._restart.reason, restart_reason=self._restart.reason))
        if self._phase is _Phase.SUPPLYING:
            self._dismiss_input_manager()
        if self._phase is _Phase.RUNNING:
            self._end_process()
        elif self._phase not in _AWAITING_THE_DRIVER:
            self._prepare_restart(0, "")

    def _end_process(self) -> None:
        delay_ns = 0 if self._kill and self._kill.skip_delay else self._task.shutdown_delay_ns
        if delay_ns:
            self._note(
                event("Waiting for shutdown delay", f"Waiting for shutdown_delay of {format_duration(delay_ns)}")
            )
            self.set_timer("next", delay_ns, _Send(kill_signal(self._task)))
        else:
            self._send(kill_signal(self._task))

    def _send(self, number: int) -> None:
        assert self._driver
        self._driver.signal(self._id, number)
        if number != SIGKILL:
            self.set_timer("next", kill_timeout_ns(self._context, self._task), _Send(SIGKILL))

    def _on_exit(self, exited: Exited) -> None:
        self._pid = 0
        self._note(terminated(exited.code, exited.signal, exited.message, out_of_memory=exited.out_of_memory))
        if self._kill:
            if not exited.by_itself:
                self._note(event("Killed", "Task successfully killed"))
            self._die()
        elif self._restart and not self._restart.counts_as_failure:
            self._prepare_restart(0, "")
        elif exited.code == 0 and not self._restart and may_end(self._task, self._alloc.job):
            self._die()
        else:
            self._follow_restart_policy(exited.stderr_end)

    def _follow_restart_policy(self, stderr_end: Sequence[int] = (0, 0)) -> None:
        self._window, delay_ns, reason = judge_restart(self._task.restart or Restart(), self._window, self.now_ns())
        if delay_ns is None:
            self._fail(reason)
            return
        if not self._state.first_failure:
            first = Failure(event=self._state.events[-1], stderr_end=(stderr_end[0], stderr_end[1]))
            self._state = replace(self._state, first_failure=first)
        # A little jitter keeps tasks that failed together from restarting together.
        self._prepare_restart(delay_ns + self.runtime.entropy.below(delay_ns // 4), reason)

    def _prepare_restart(self, delay_ns: int, reason: str) -> None:
        words = f"Task restarting in {format_duration(delay_ns)}"
        restarting = event("Restarting", words, restart_reason=reason, start_delay_ns=delay_ns)
        self._note(
            replace(restarting, details=restarting.details | {"attempts_used": str(self._window.used)}),
            state="pending",
            restarts=self._state.restarts + 1,
            last_restart=moment(self.now_ns()),
        )
        self._restart = None
        self.cancel_timer("next")
        if self._rewound:
            self._phase, self._state = _Phase.WAITING, replace(self._state, started_at=None, finished_at=None)
            self._answer_rewind()
        else:
            self._phase = _Phase.BACKING_OFF
            self.set_timer("next", delay_ns, _Retry())

    def _give_up(self, cause: TaskEvent) -> None:
        """A task that cannot even be started would fail the same way again, so it uses no restart attempts."""
        self._note(cause)
        if self._kill:
            self._die()
        else:
            self._fail(_UNRECOVERABLE)

    def _fail(self, reason: str) -> None:
        self._note(event("Not Restarting", reason, restart_reason=reason, fails_task=True), failed=True)
        self._die()

    def _die(self) -> None:
        self._dismiss_input_manager()
        self.cancel_timer("next")
        self._phase, self._state = _Phase.DEAD, replace(self._state, state="dead", finished_at=moment(self.now_ns()))
        self._wake_readers()
        self._answer_rewind()

    def _answer_rewind(self) -> None:
        if self._rewound:
            self._rewound.send(self._state)
            self._rewound = None

    def _note(self, happened: TaskEvent, **changes: Any) -> None:
        events = (*self._state.events[1 - MAX_EVENTS :], replace(happened, time_ns=self.now_ns()))
        self._state = replace(self._state, events=events, **changes)

    # Logs and exec.

    def _await_output(self, mark: int) -> int | None:
        if self._phase is _Phase.DEAD:
            return None
        if mark == self._output_mark:
            self._readers = [*(reader for reader in self._readers if reader.is_open), self.defer()]
            if self._driver and self._phase is _Phase.RUNNING:
                self._driver.watch(self._id)
        return self._output_mark

    def _wake_readers(self) -> None:
        self._output_mark += 1
        while self._readers:
            self._readers.pop().send(None if self._phase is _Phase.DEAD else self._output_mark)

    def _exec(self, request: ExecRequest[Any]) -> None:
        from yurt.actors.client.task.exec_session import ExecSession

        if isinstance(request, OpenExec):
            if self._context.limits.disable_remote_exec:
                raise Forbidden("this node's config disables exec")
            if not self._pid:
                raise Invalid(f'the task "{self._name}" has no running process')
            launch = self._launch()
            self._sessions[request.session] = self.spawn(f"exec {request.session[:8]}", lambda: ExecSession(launch))
        if (session := self._sessions.get(request.session)) is None:
            raise NotFound("the exec session has ended")
        if isinstance(request, CloseExec):
            self._sessions.pop(request.session).stop()
        else:
            self.forward(session, request)
