"""What operators do to CSI volumes. Most of it takes a call to the plugin's controller as well as a command."""

import anyio
from msgspec.structs import asdict, replace

from yurt.actors.rpc.plugin_calls import CreateVolume, DeleteVolume, ListVolumes, ValidateVolume
from yurt.actors.server.commands.volumes import (
    DeregisterVolume,
    DetachVolume,
    MarkDeleting,
    RegisterVolume,
    check_registration,
)
from yurt.actors.server.server import Server
from yurt.model.csi import CREATES, LISTS, CsiVolume, ExternalVolumes, Instance, Topology, VolumeKey, VolumeSpec
from yurt.model.errors import Invalid
from yurt.model.validation.csi_rules import check_volume
from yurt.runtime.errors import Unavailable, YurtError
from yurt.scheduler.claims import next_move
from yurt.state import plugins
from yurt.state.store import State
from yurt.state.table import Topic

_PATIENCE_SECONDS = 120


async def register(server: Server, spec: VolumeSpec, secrets: dict[str, str]) -> CsiVolume:
    """For a volume that the plugin already has. A controller, if one runs, must confirm its capabilities."""
    volume = _draft(server, spec, secrets)
    if old := await server.read(lambda state: state.volumes.get(volume.key)):
        volume = replace(
            volume,
            external_id=volume.external_id or old.external_id,
            capacity_bytes=old.capacity_bytes,
            context=volume.context or old.context,
            topologies=old.topologies or volume.topologies,
        )
    volume = replace(volume, external_id=volume.external_id or volume.id)
    await server.read(lambda state: check_registration(state, volume))
    if instance := await server.read(lambda state: plugins.controller(state, volume.plugin_id, volume.topologies)):
        await server.ask_node(instance.node_id, ValidateVolume(instance, volume, secrets))
    return await server.write(RegisterVolume(volume))


async def create(server: Server, spec: VolumeSpec, secrets: dict[str, str]) -> CsiVolume:
    """A plugin knows a request by the volume's name, so one that is repeated makes no second volume."""
    volume = _draft(server, spec, secrets)
    if old := await server.read(lambda state: state.volumes.get(volume.key)):
        if old.name != volume.name:
            raise Invalid(f'the volume "{volume.id}" exists, with the name "{old.name}"')
        volume = replace(volume, external_id=old.external_id)
    await server.read(lambda state: check_registration(state, volume))
    near = (volume.topology_request and volume.topology_request.preferred) or volume.topologies
    instance = await _controller(server, volume.plugin_id, CREATES, old.topologies if old else near)
    made = await server.ask_node(instance.node_id, CreateVolume(instance, volume, secrets))
    volume = replace(
        volume,
        external_id=made.external_id,
        capacity_bytes=made.capacity_bytes,
        context=volume.context | made.volume_context,
        topologies=made.topologies,
    )
    return await server.write(RegisterVolume(volume))


async def delete(server: Server, key: VolumeKey, secrets: dict[str, str]) -> None:
    """The secrets are added to the volume's own."""
    volume = await server.write(MarkDeleting(key, is_being_deleted=True))
    try:
        instance = await _controller(server, volume.plugin_id, CREATES, volume.topologies)
        own = server.keyring.unseal(volume.sealed_secrets) if volume.sealed_secrets else {}
        await server.ask_node(instance.node_id, DeleteVolume(instance, volume, own | secrets))
    except YurtError:
        await server.write(MarkDeleting(key, is_being_deleted=False))
        raise
    await server.write(DeregisterVolume(key))


async def detach(server: Server, key: VolumeKey, node_id: str) -> None:
    """Wait until the node's claims are released, or meet an obstacle. The watcher goes on trying either way."""

    def obstacle(state: State) -> str | None:
        claims = [each for each in state.claims_by_volume[key] if each.node_id == node_id and each.is_past]
        for claim in claims:
            if isinstance(move := next_move(state, claim), str):
                return f"it waits for {move}"
            if claim.error:
                return claim.error
        return None if claims else ""

    await server.write(DetachVolume(key, node_id))
    reason = "the plugin has not answered"
    with anyio.move_on_after(_PATIENCE_SECONDS):
        reason = await server.until(lambda state: [Topic(state.claims_by_volume, key)], obstacle)
    if reason:
        raise Unavailable(f"the volume is not detached yet, which will be tried again: {reason}")


async def list_external(server: Server, plugin_id: str, most: int, next_token: str) -> ExternalVolumes:
    instance = await _controller(server, plugin_id, LISTS, [])
    return await server.ask_node(instance.node_id, ListVolumes(instance, most, next_token))


def _draft(server: Server, spec: VolumeSpec, secrets: dict[str, str]) -> CsiVolume:
    check_volume(spec)
    given = {name: value for name, value in asdict(spec).items() if name in VolumeSpec.__struct_fields__}
    given["name"] = spec.name or spec.id
    return CsiVolume(
        **given,
        # No variable can have this path, so the secrets cannot be passed off as one.
        sealed_secrets=server.keyring.seal(spec.namespace, f"secrets of volume {spec.id}", secrets)
        if secrets
        else None,
        topologies=spec.topology_request.required if spec.topology_request else [],
    )


async def _controller(server: Server, plugin_id: str, capability: str, near: list[Topology]) -> Instance:
    instance = await server.read(lambda state: plugins.controller(state, state.plugins[plugin_id].id, near))
    if not instance:
        raise Unavailable(f'the CSI plugin "{plugin_id}" has no healthy controller')
    if capability not in instance.controller_capabilities:
        raise Invalid(f'the CSI plugin "{plugin_id}" does not have the capability {capability}')
    return instance
