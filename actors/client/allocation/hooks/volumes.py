"""Waiting for an allocation's CSI volumes. The server has them published, and says where they are."""

from yurt.actors.client.context import NodeContext
from yurt.actors.client.node.record import Published
from yurt.actors.client.task.mounts import Source
from yurt.actors.rpc.link import AwaitVolumes
from yurt.drivers.keeper.processes import boot_id
from yurt.model.allocation import Allocation
from yurt.model.errors import Invalid
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import YurtError
from yurt.runtime.messages import Message
from yurt.runtime.units import SECOND


class VolumesReady(Message, frozen=True):
    published: Published
    sources: dict[str, Source]


class VolumesRefused(Message, frozen=True):
    error: str


class _Ask(Message, frozen=True):
    pass


class _Answered(Message, frozen=True):
    paths: dict[str, str] | YurtError


class VolumeWaiter(Actor):
    def __init__(self, context: NodeContext, alloc: Allocation, known: Published | None, parent: Ref) -> None:
        self._context, self._alloc, self._known, self._parent = context, alloc, known, parent

    def started(self) -> None:
        self._boot_id = "simulated" if self._context.simulator else boot_id()
        self.receive(_Answered(self._known.paths) if self._known and self._known.boot_id == self._boot_id else _Ask())

    def receive(self, message: Message) -> None:
        match message:
            case _Ask():
                ask = AwaitVolumes(self._alloc.node_id, self._alloc.id, self._boot_id)
                self.request(self._context.server, ask, _Answered)
            case _Answered(Invalid() as refusal):
                self._parent.tell(VolumesRefused(str(refusal)))
            case _Answered(YurtError()):
                self.set_timer("again", SECOND, _Ask())
            case _Answered(dict(paths)):
                wanted = self._alloc.group.volumes
                sources = {name: Source(path, not wanted[name].writes) for name, path in paths.items()}
                self._parent.tell(VolumesReady(Published(self._boot_id, paths), sources))
