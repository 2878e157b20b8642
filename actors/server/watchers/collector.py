"""The GC actor: on timers, sends each pass of the garbage collector through the eval broker."""

from yurt.actors.server.commands.collection import BeginPass
from yurt.actors.server.context import ServerContext
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message
from yurt.runtime.units import MINUTE
from yurt.scheduler.garbage import PASSES

_INTERVAL_NS = 5 * MINUTE


class _Tick(Message, frozen=True):
    name: str


class Collector(Actor):
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    def started(self) -> None:
        for name in PASSES:
            self._wait(name)

    def receive(self, message: Message) -> None:
        if isinstance(message, _Tick):
            self._context.writer.tell(BeginPass(message.name))
            self._wait(message.name)

    def _wait(self, name: str) -> None:
        config = self._context.config
        intervals_ns = {
            "job-gc": config.job_gc_interval_ns,
            "csi-volume-claim-gc": config.csi_volume_claim_gc_interval_ns,
        }
        self.set_timer(name, intervals_ns.get(name, _INTERVAL_NS), _Tick(name))
