"""The periodic dispatcher: keeps a timer for each job that has a schedule."""

from yurt.actors.server.commands.children import Tick, is_scheduled
from yurt.actors.server.context import Durable, ServerContext
from yurt.model.job.cron import next_launch
from yurt.model.job.spec import Job
from yurt.model.record import nanoseconds
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message
from yurt.runtime.units import HOUR, SECOND


class _Wake(Message, frozen=True):
    job: Job
    tick_ns: int


class PeriodicDispatcher(Actor):
    def __init__(self, context: ServerContext) -> None:
        self._state, self._writer = context.state, context.writer

    def started(self) -> None:
        for job in self._state.jobs:
            self._plan(job, max(job.submit_time_ns, self._state.history(job.key).last_launch_ns))

    def receive(self, message: Message) -> None:
        match message:
            case Durable(commits):
                for old, new in (change for commit in commits for change in commit.of(self._state.jobs)):
                    if new and new.periodic and (not old or old.job_modify_index != new.job_modify_index):
                        self._plan(new, new.submit_time_ns)
                    elif old and not new:
                        self.cancel_timer(old.key)
            case _Wake(job, tick_ns) if tick_ns > self.now_ns():
                self._wait(job, tick_ns)
            case _Wake(job, tick_ns):
                # However many ticks were missed while the server was down or asleep, they make one launch.
                if (following_ns := _next_ns(job, tick_ns)) is not None and following_ns <= self.now_ns():
                    tick_ns = self.now_ns() // SECOND * SECOND
                self._writer.tell(Tick(job.key, job.job_modify_index, tick_ns))
                self._plan(job, tick_ns)

    def _plan(self, job: Job, after_ns: int) -> None:
        if (tick_ns := _next_ns(job, after_ns)) is None:
            self.cancel_timer(job.key)
        else:
            self._wait(job, tick_ns)

    def _wait(self, job: Job, tick_ns: int) -> None:
        """Timers do not follow the host's date, so a long wait looks at it again now and then."""
        self.set_timer(job.key, min(tick_ns - self.now_ns(), HOUR), _Wake(job, tick_ns))


def _next_ns(job: Job, after_ns: int) -> int | None:
    tick = next_launch(job.periodic, after_ns) if job.periodic and is_scheduled(job) else None
    return None if tick is None else nanoseconds(tick)
