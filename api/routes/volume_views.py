"""CSI volumes and plugins as Nomad's clients expect them. Secrets are never shown, and nor are mount flags."""

from collections.abc import Callable, Iterable

import msgspec

from yurt.model.csi import STAGES, Claim, CsiVolume, Instance, Plugin, VolumeSpec
from yurt.model.record import moment
from yurt.model.wire import views
from yurt.model.wire.decode import Json
from yurt.scheduler.claims import next_move
from yurt.state import plugins
from yurt.state.store import State

_CONTROLLER_FLAGS = {
    "SupportsCreateDelete": "CREATE_DELETE_VOLUME",
    "SupportsAttachDetach": "PUBLISH_UNPUBLISH_VOLUME",
    "SupportsListVolumes": "LIST_VOLUMES",
    "SupportsGetCapacity": "GET_CAPACITY",
    "SupportsCreateDeleteSnapshot": "CREATE_DELETE_SNAPSHOT",
    "SupportsListSnapshots": "LIST_SNAPSHOTS",
    "SupportsClone": "CLONE_VOLUME",
    "SupportsReadOnlyAttach": "PUBLISH_READONLY",
    "SupportsExpand": "EXPAND_VOLUME",
    "SupportsListVolumesAttachedNodes": "LIST_VOLUMES_PUBLISHED_NODES",
    "SupportsCondition": "VOLUME_CONDITION",
    "SupportsGet": "GET_VOLUME",
}
_NODE_FLAGS = {
    "RequiresNodeStageVolume": STAGES,
    "SupportsStats": "GET_VOLUME_STATS",
    "SupportsExpand": "EXPAND_VOLUME",
    "SupportsCondition": "VOLUME_CONDITION",
}


def plugin_stub(state: State, plugin: Plugin) -> Json:
    return {
        "ID": plugin.id,
        **health(state, plugin),
        "CreateIndex": plugin.create_index,
        "ModifyIndex": plugin.modify_index,
    }


def plugin_in_full(state: State, plugin: Plugin, may_read: Callable[[str], bool]) -> Json:
    instances = state.instances_by_plugin[plugin.id]
    return plugin_stub(state, plugin) | {
        "Version": plugin.version,
        "Controllers": {
            each.node_id: _info(state, each, "controller") for each in instances if each.serves_as("controller")
        },
        "Nodes": {each.node_id: _info(state, each, "node") for each in instances if each.serves_as("node")},
        "Allocations": _allocations(state, (each.alloc_id for each in instances), may_read),
    }


def plugins_on(state: State, node_id: str) -> Json:
    instances = state.instances_by_node[node_id]
    return {
        field: {each.plugin_id: _info(state, each, role) for each in instances if each.serves_as(role)}
        for field, role in (("CSIControllerPlugins", "controller"), ("CSINodePlugins", "node"))
    }


def health(state: State, plugin: Plugin) -> Json:
    counts: Json = {"Provider": plugin.provider, "ControllerRequired": plugin.controller_required}
    for field, role in (("Controllers", "controller"), ("Nodes", "node")):
        counts[f"{field}Healthy"] = len({each.node_id for each in plugins.healthy(state, plugin.id, role)})
        counts[f"{field}Expected"] = _expected(state, plugin, role)
    return counts


def _expected(state: State, plugin: Plugin, role: str) -> int:
    """What its jobs ask for, or what still runs if that is more."""
    wanted = sum(
        sum(each.group_name == group.name for each in state.live_allocs_by_job[job.key])
        if job.runs_on_every_node
        else group.count
        for kind in ("service", "system")
        for job in state.live_jobs_by_type[kind]
        for group, block in plugins.declarations(job)
        if block.id == plugin.id and block.type in (role, "monolith")
    )
    return max(wanted, len({each.node_id for each in state.instances_by_plugin[plugin.id] if each.serves_as(role)}))


def _info(state: State, instance: Instance, role: str) -> Json:
    problem = plugins.problem_of(state, instance)
    info = {
        "PluginID": instance.plugin_id,
        "AllocID": instance.alloc_id,
        "Healthy": not problem,
        "HealthDescription": problem or "healthy",
        "UpdateTime": instance.updated_at,
        "Provider": instance.provider,
        "ProviderVersion": instance.version,
        "RequiresControllerPlugin": state.plugins[instance.plugin_id].controller_required,
        "RequiresTopologies": bool(instance.topology.segments),
    }
    if role == "controller":
        offered = instance.controller_capabilities
        return info | {"ControllerInfo": {flag: name in offered for flag, name in _CONTROLLER_FLAGS.items()}}
    node = {
        "ID": instance.external_node_id,
        "MaxVolumes": instance.max_volumes,
        "AccessibleTopology": instance.topology if instance.topology.segments else None,
    }
    return info | {"NodeInfo": node | {flag: name in instance.node_capabilities for flag, name in _NODE_FLAGS.items()}}


def _allocations(state: State, ids: Iterable[str], may_read: Callable[[str], bool]) -> list[views.AllocStub]:
    allocs = filter(None, map(state.allocs.get, dict.fromkeys(ids)))
    return [views.alloc_stub(each) for each in allocs if may_read(each.job.namespace)]


def volume_stub(state: State, volume: CsiVolume, plugin_health: Json) -> Json:
    claims = state.claims_by_volume[volume.key]
    mode = next((each.capability for each in claims), None)
    has_controller = plugin_health["ControllersHealthy"] or not state.plugins[volume.plugin_id].may_attach
    return plugin_health | {
        "ID": volume.id,
        "Namespace": volume.namespace,
        "Name": volume.name,
        "ExternalID": volume.external_id,
        "PluginID": volume.plugin_id,
        "Topologies": volume.topologies,
        "AccessMode": mode.access_mode if mode else "",
        "AttachmentMode": mode.attachment_mode if mode else "",
        "CurrentReaders": sum(each.read_only for each in claims),
        "CurrentWriters": sum(not each.read_only for each in claims),
        "Schedulable": bool(plugin_health["NodesHealthy"] and has_controller and not volume.is_being_deleted),
        "CreateIndex": volume.create_index,
        "ModifyIndex": max(volume.modify_index, *(each.modify_index for each in claims), 0),
    }


def volume_in_full(state: State, volume: CsiVolume) -> Json:
    plugin, claims, options = state.plugins[volume.plugin_id], state.claims_by_volume[volume.key], volume.mount_options
    told = {field.encode_name: getattr(volume, field.name) for field in msgspec.structs.fields(VolumeSpec)}
    readers, writers = ([each for each in claims if each.read_only == reads] for reads in (True, False))
    return (
        told
        | volume_stub(state, volume, health(state, plugin))
        | {
            "Capacity": volume.capacity_bytes,
            "ProviderVersion": plugin.version,
            "Secrets": None,
            "MountOptions": options
            and {"FSType": options.fs_type, "MountFlags": ["[REDACTED]"] if options.mount_flags else None},
            "ReadAllocs": dict.fromkeys(each.alloc_id for each in readers),
            "WriteAllocs": dict.fromkeys(each.alloc_id for each in writers),
            "ReadClaims": _claims(state, (each for each in readers if not each.is_past)),
            "WriteClaims": _claims(state, (each for each in writers if not each.is_past)),
            "PastClaims": _claims(state, (each for each in claims if each.is_past)),
            "Allocations": _allocations(state, (each.alloc_id for each in claims), bool),
        }
    )


def _claims(state: State, claims: Iterable[Claim]) -> Json:
    return {
        claim.alloc_id: {
            "AllocationID": claim.alloc_id,
            "NodeID": claim.node_id,
            "ExternalNodeID": claim.external_node_id,
            "AccessMode": claim.capability.access_mode,
            "AttachmentMode": claim.capability.attachment_mode,
            "ReadOnly": claim.read_only,
            "Phase": claim.state,
            "WaitsFor": move if isinstance(move := next_move(state, claim), str) else "",
            "Error": claim.error,
            "UpdateTime": moment(claim.modify_time_ns),
        }
        for claim in claims
    }
