"""Waiting for an allocation's CSI volumes. The server has them published, and says where they are."""

from pathlib import Path

from yurt.actors.client.context import NodeContext
from yurt.actors.client.mounts import Source
from yurt.actors.link import AwaitVolumes
from yurt.model.allocation import Allocation
from yurt.model.errors import Invalid
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import YurtError
from yurt.runtime.messages import Message
from yurt.runtime.units import SECOND

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Published(Message, frozen=True):
    sources: dict[str, Source]
    error: str = ""


class _Ask(Message, frozen=True):
    pass


class _Answered(Message, frozen=True):
    paths: dict[str, str] | YurtError


class VolumeWaiter(Actor):
    def __init__(self, context: NodeContext, alloc: Allocation, parent: Ref) -> None:
        self._context, self._alloc, self._parent = context, alloc, parent

    def started(self) -> None:
        self.receive(_Ask())

    def receive(self, message: Message) -> None:
        match message:
            case _Ask():
                boot_id = "simulated" if self._context.simulator else _BOOT_ID.read_text().strip()
                self.request(
                    self._context.server, AwaitVolumes(self._alloc.node_id, self._alloc.id, boot_id), _Answered
                )
            case _Answered(Invalid() as refusal):
                self._parent.tell(Published({}, str(refusal)))
            case _Answered(YurtError()):
                self.set_timer("again", SECOND, _Ask())
            case _Answered(dict(paths)):
                wanted = self._alloc.group.volumes
                self._parent.tell(
                    Published({name: Source(path, not wanted[name].writes) for name, path in paths.items()})
                )
