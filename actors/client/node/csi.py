"""A node's dealings with the CSI plugins among its tasks: probing them, and calling them for the server."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from yurt.actors.client.allocation.lifecycle import RestartTask
from yurt.actors.client.context import NodeContext
from yurt.actors.rpc import plugin_calls as calls
from yurt.model.csi import CREATES, ExternalVolume, Instance, StorageKey
from yurt.model.errors import Invalid
from yurt.model.job.blocks import PluginBlock
from yurt.model.record import moment
from yurt.model.text.duration import format_duration
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.dispatcher import Dispatcher
from yurt.runtime.errors import YurtError
from yurt.runtime.messages import Message
from yurt.runtime.units import MILLISECOND, SECOND

if TYPE_CHECKING:
    from yurt.drivers.csi.plugin import PluginClient

_SOCKET = "csi.sock"
_LONGEST_SOCKET_BYTES = 107
_USUAL_HEALTH_TIMEOUT_NS = 30 * SECOND
_FIRST_PAUSE_NS, _AILING_PAUSE_NS, _HEALTHY_PAUSE_NS = 50 * MILLISECOND, SECOND, 10 * SECOND


def endpoint(secrets_folder: str) -> str:
    """Where a plugin is told to listen. If the path is too long for a socket, it goes by the task's working folder."""
    path = f"{secrets_folder}/{_SOCKET}"
    return "unix://" + (path if len(path.encode()) <= _LONGEST_SOCKET_BYTES else f"/proc/self/cwd/secrets/{_SOCKET}")


def _client(
    context: NodeContext,
    runtime: Dispatcher,
    instance: Instance,
    attempts: int,
    seconds: int,
    hidden: Iterable[str] = (),
) -> PluginClient:
    try:
        from yurt.drivers.csi.connection import Connection
        from yurt.drivers.csi.plugin import PluginClient
    except ImportError as error:
        raise Invalid(f"its node lacks {error.name}, which CSI needs: pip install 'yurt[csi]'") from None
    socket = context.folder(instance.alloc_id) / instance.task / "secrets" / _SOCKET
    connection = Connection(socket, runtime.sleep, attempts=attempts, timeout_seconds=seconds, hidden=[*hidden])
    return PluginClient(connection, instance)


class Probed(Message, frozen=True):
    prober: Ref
    instance: Instance


class _Probe(Message, frozen=True):
    pass


class _Found(Message, frozen=True):
    instance: Instance


class _Overdue(Message, frozen=True):
    pass


class Prober(Actor):
    """Follows one run of a plugin's task. A plugin that stays unhealthy for its `health_timeout` has failed."""

    def __init__(
        self, context: NodeContext, block: PluginBlock, alloc_id: str, task: str, runner: Ref, parent: Ref
    ) -> None:
        self._context, self._runner, self._parent = context, runner, parent
        self._patience_ns = block.health_timeout_ns or _USUAL_HEALTH_TIMEOUT_NS
        self._known = Instance(
            plugin_id=block.id, type=block.type, alloc_id=alloc_id, task=task, node_id=context.node.id
        )
        self._pause_ns = 0

    def started(self) -> None:
        if self._context.simulator:
            node_id = self._context.node.id
            self._tell(
                replace(self._known, provider="simulated", controller_capabilities=(CREATES,), external_node_id=node_id)
            )
        else:
            self._known = replace(self._known, problem="it has not answered yet")
            self.set_timer("overdue", self._patience_ns, _Overdue())
            self.receive(_Probe())

    def receive(self, message: Message) -> None:
        match message:
            case _Probe():
                self.beside(partial(_probe, self._context, self.runtime, self._known))
            case _Found(found):
                if not found.problem:
                    self.cancel_timer("overdue")
                elif not self._known.problem:
                    self.set_timer("overdue", self._patience_ns, _Overdue())
                if found != self._known:
                    self._tell(found)
                self._pause_ns = min(self._pause_ns + _FIRST_PAUSE_NS, _AILING_PAUSE_NS) if found.problem else 0
                self.set_timer("probe", self._pause_ns or _HEALTHY_PAUSE_NS, _Probe())
            case _Overdue():
                reason = f"CSI plugin unhealthy for {format_duration(self._patience_ns)}: {self._known.problem}"
                self._runner.tell(RestartTask(reason, counts_as_failure=True))

    def _tell(self, found: Instance) -> None:
        self._known = replace(found, updated_at=moment(self.now_ns()))
        self._parent.tell(Probed(self.me, self._known))


async def _probe(context: NodeContext, runtime: Dispatcher, known: Instance) -> _Found:
    try:
        return _Found(await _client(context, runtime, known, attempts=1, seconds=5).probe())
    except YurtError as error:
        return _Found(replace(known, problem=str(error)))


class Caller(Actor):
    """The calls for one storage are made in turn. A server that gave up on one cannot overtake it with the next."""

    answers = (calls.PluginCall,)

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._turns = WeakValueDictionary[StorageKey, asyncio.Lock]()

    def receive(self, message: Message) -> object:
        assert isinstance(message, calls.PluginCall)
        if self._context.simulator:
            return _pretend(message)
        if isinstance(message, calls.VolumeCall):
            flags = message.volume.mount_options.mount_flags if message.volume.mount_options else []
            hidden = [*message.secrets.values(), *(flag for flag in flags if "=" in flag)]
            turn = self._turns.setdefault(message.volume.storage, asyncio.Lock())
        else:
            hidden, turn = [], asyncio.Lock()
        client = _client(self._context, self.runtime, message.instance, attempts=4, seconds=120, hidden=hidden)
        self.answer_with(partial(_call, client, message, turn, self._context.alloc_root / ".csi"))
        return None


async def _call(client: PluginClient, call: calls.PluginCall[Any], turn: asyncio.Lock, root: Path) -> object:
    async with turn:
        match call:
            case calls.ListVolumes(_, most, next_token):
                return await client.list(most, next_token)
            case calls.CreateVolume(_, volume, secrets):
                return await client.create(volume, secrets)
            case calls.Attach(_, volume, secrets, claim):
                return await client.attach(volume, secrets, claim)
            case calls.Publish(_, volume, secrets, claim):
                return await client.publish(volume, secrets, claim, root)
            case calls.ValidateVolume(_, volume, secrets):
                await client.validate(volume, secrets)
            case calls.DeleteVolume(_, volume, secrets):
                await client.delete(volume, secrets)
            case calls.Detach(_, volume, secrets, claim):
                await client.detach(volume, secrets, claim)
            case calls.Unpublish(_, volume, _, claim, stays_staged):
                await client.unpublish(volume, claim, root, stays_staged=stays_staged)
    return None


def _pretend(call: calls.PluginCall[Any]) -> object:
    """A simulated plugin agrees to everything, so that claims come and go as they would."""
    match call:
        case calls.CreateVolume(volume=volume):
            return ExternalVolume(external_id=volume.name, capacity_bytes=volume.least_bytes)
        case calls.Publish():
            return "(simulated)"
    return None
