"""The part of CSI v1 that Yurt speaks, as protobuf classes that are built on import.

Only numbers and types matter on the wire. So an enum is an `int32` here, a `oneof` is plain fields, and messages of the
same shape share a class. Fields that are not listed are skipped when they arrive.
"""

from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_MESSAGES: dict[str, dict[int, str]] = {
    "Empty": {},
    "Bool": {1: "bool value"},
    "Topology": {1: "map segments"},
    # Identity, and what all three services say of their capabilities.
    "PluginInfo": {1: "string name", 2: "string vendor_version"},
    "Readiness": {1: "Bool ready"},
    "Kind": {1: "int32 type"},
    "Feature": {1: "Kind kind"},
    "Features": {1: "Feature[] capabilities"},
    "NodeInfo": {1: "string node_id", 2: "int64 max_volumes_per_node", 3: "Topology accessible_topology"},
    # Volumes.
    "Mount": {1: "string fs_type", 2: "string[] mount_flags"},
    "AccessMode": {1: "int32 mode"},
    "Capability": {1: "Empty block", 2: "Mount mount", 3: "AccessMode access_mode"},
    "CapacityRange": {1: "int64 required_bytes", 2: "int64 limit_bytes"},
    "Origin": {1: "string id"},
    "ContentSource": {1: "Origin snapshot", 2: "Origin volume"},
    "TopologyRequirement": {1: "Topology[] requisite", 2: "Topology[] preferred"},
    "Volume": {
        1: "int64 capacity_bytes", 2: "string volume_id", 3: "map volume_context", 5: "Topology[] accessible_topology",
    },
    # The controller.
    "Create": {
        1: "string name", 2: "CapacityRange capacity_range", 3: "Capability[] volume_capabilities", 4: "map parameters",
        5: "map secrets", 6: "ContentSource volume_content_source", 7: "TopologyRequirement accessibility_requirements",
    },
    "Created": {1: "Volume volume"},
    "Delete": {1: "string volume_id", 2: "map secrets"},
    "Validate": {
        1: "string volume_id", 2: "map volume_context", 3: "Capability[] volume_capabilities", 4: "map parameters",
        5: "map secrets",
    },
    "Confirmation": {2: "Capability[] volume_capabilities"},
    "Validated": {1: "Confirmation confirmed", 2: "string message"},
    "List": {1: "int32 max_entries", 2: "string starting_token"},
    "Condition": {1: "bool abnormal", 2: "string message"},
    "Status": {1: "string[] published_node_ids", 2: "Condition volume_condition"},
    "Listed": {1: "Volume volume", 2: "Status status"},
    "Listing": {1: "Listed[] entries", 2: "string next_token"},
    "Attach": {
        1: "string volume_id", 2: "string node_id", 3: "Capability volume_capability", 4: "bool readonly",
        5: "map secrets", 6: "map volume_context",
    },
    "Attached": {1: "map publish_context"},
    "Detach": {1: "string volume_id", 2: "string node_id", 3: "map secrets"},
    # The node.
    "Stage": {
        1: "string volume_id", 2: "map publish_context", 3: "string staging_target_path",
        4: "Capability volume_capability", 5: "map secrets", 6: "map volume_context",
    },
    "Unstage": {1: "string volume_id", 2: "string staging_target_path"},
    "Publish": {
        1: "string volume_id", 2: "map publish_context", 3: "string staging_target_path", 4: "string target_path",
        5: "Capability volume_capability", 6: "bool readonly", 7: "map secrets", 8: "map volume_context",
    },
    "Unpublish": {1: "string volume_id", 2: "string target_path"},
}  # fmt: skip

_SERVICES = {
    "Identity": {
        "GetPluginInfo": ("Empty", "PluginInfo"),
        "GetPluginCapabilities": ("Empty", "Features"),
        "Probe": ("Empty", "Readiness"),
    },
    "Controller": {
        "ControllerGetCapabilities": ("Empty", "Features"),
        "CreateVolume": ("Create", "Created"),
        "DeleteVolume": ("Delete", "Empty"),
        "ValidateVolumeCapabilities": ("Validate", "Validated"),
        "ListVolumes": ("List", "Listing"),
        "ControllerPublishVolume": ("Attach", "Attached"),
        "ControllerUnpublishVolume": ("Detach", "Empty"),
    },
    "Node": {
        "NodeGetCapabilities": ("Empty", "Features"),
        "NodeGetInfo": ("Empty", "NodeInfo"),
        "NodeStageVolume": ("Stage", "Empty"),
        "NodeUnstageVolume": ("Unstage", "Empty"),
        "NodePublishVolume": ("Publish", "Empty"),
        "NodeUnpublishVolume": ("Unpublish", "Empty"),
    },
}

# Each is in the order of its numbers, from 1.
PLUGIN_FEATURES = ("CONTROLLER_SERVICE", "VOLUME_ACCESSIBILITY_CONSTRAINTS")
CONTROLLER_FEATURES = (
    "CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "GET_CAPACITY", "CREATE_DELETE_SNAPSHOT",
    "LIST_SNAPSHOTS", "CLONE_VOLUME", "PUBLISH_READONLY", "EXPAND_VOLUME", "LIST_VOLUMES_PUBLISHED_NODES",
    "VOLUME_CONDITION", "GET_VOLUME",
)  # fmt: skip
NODE_FEATURES = ("STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "VOLUME_CONDITION")


class Method(NamedTuple):
    path: str
    request: Any
    response: Any


def _declare(message: descriptor_pb2.DescriptorProto, number: int, declaration: str) -> None:
    kind, name = declaration.split()
    field = message.field.add(name=name, number=number)
    field.label = field.LABEL_REPEATED if kind == "map" or kind.endswith("[]") else field.LABEL_OPTIONAL
    kind = kind.removesuffix("[]")
    if kind == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _declare(entry, 1, "string key")
        _declare(entry, 2, "string value")
        field.type, field.type_name = field.TYPE_MESSAGE, entry.name
    elif kind in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, kind
    else:
        field.type = field.Type.Value(f"TYPE_{kind.upper()}")


def _methods() -> dict[str, Method]:
    file = descriptor_pb2.FileDescriptorProto(name="csi", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            _declare(message, number, declaration)
    pool = descriptor_pool.DescriptorPool()  # of our own, since the host program may have CSI's in the usual one
    pool.Add(file)
    classes = {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}
    return {
        name: Method(f"/csi.v1.{service}/{name}", classes[request], classes[response])
        for service, methods in _SERVICES.items()
        for name, (request, response) in methods.items()
    }


METHODS = _methods()
