"""Reading the file that describes a CSI volume, in HCL 1 or JSON, into the form that the API takes."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from yurt.jobspec import syntax
from yurt.jobspec.evaluate import constant
from yurt.jobspec.parser import parse, parse_expression
from yurt.jobspec.source import Place, Source
from yurt.jobspec.values import to_plain
from yurt.model.errors import did_you_mean
from yurt.model.wire.decode import Json

_Node = syntax.Block | syntax.Expression
_Reader = Callable[[_Node], Any]


def read_volume(source: Source) -> Json:
    if source.is_json:
        volume: Json = _VOLUME(parse_expression(source, legacy=True))
    else:
        volume = _VOLUME(syntax.Block(Place(source, 0), "volume", [], parse(source, legacy=True)))
    if not volume.get("ID"):
        raise Place(source, 0).error("the volume needs an id")
    volume.pop("Type", None)
    return volume


def _entries(node: _Node) -> list[tuple[Place, str, _Node]]:
    """A block and a map mean the same, and a list of maps is a block that is repeated."""
    if isinstance(node, syntax.Block) and not node.labels:
        pairs = [(each.place, each.name, each if isinstance(each, syntax.Block) else each.value) for each in node.body]
    elif isinstance(node, syntax.Mapping):
        pairs = [(key.place, str(constant(key)), value) for key, value in node.items]
    else:
        raise node.place.error("expected a block with no label, or a map")
    return [(place, name, each) for place, name, value in pairs for each in _repeats(value)]


def _repeats(node: _Node) -> list[_Node]:
    if (
        isinstance(node, syntax.Sequence)
        and node.items
        and all(isinstance(each, syntax.Mapping) for each in node.items)
    ):
        return list(node.items)
    return [node]


def _block(fields: Mapping[str, tuple[str, _Reader]]) -> _Reader:
    """By a setting's name, its name in the API and how to read it. Where that gives a list, repeats add up."""

    def read(node: _Node) -> Json:
        record: Json = {}
        for place, name, value in _entries(node):
            if name not in fields:
                raise place.error(f'unknown setting "{name}"{did_you_mean(name, fields)}')
            key, reader = fields[name]
            found = reader(value)
            if key in record and not isinstance(found, list):
                raise place.error(f'"{name}" is set twice')
            record[key] = record[key] + found if key in record else found
        return record

    return read


def _text(node: _Node) -> str:
    if isinstance(node, syntax.Name):
        raise node.place.error("a string needs quotes")
    value = None if isinstance(node, syntax.Block) else to_plain(constant(node))
    if not isinstance(value, str | int | float):
        raise node.place.error("expected a string")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _texts(node: _Node) -> list[str]:
    if not isinstance(node, syntax.Sequence):
        raise node.place.error("expected a list of strings")
    return [_text(each) for each in node.items]


def _map(node: _Node) -> dict[str, str]:
    return {name: _text(value) for _, name, value in _entries(node)}


def _type(node: _Node) -> str:
    if (kind := _text(node)) != "csi":
        raise node.place.error(f'the type must be "csi", not "{kind}"')
    return kind


def _bytes(node: _Node) -> int:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgtpe])(i?))?b?", _text(node).lower())):
        raise node.place.error('expected a size, such as "500MB" or "10GiB"')
    power = "kmgtpe".index(found[2]) + 1 if found[2] else 0
    return int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)


def _listed(reader: _Reader) -> _Reader:
    return lambda node: [reader(node)]


def _topologies(node: _Node) -> Any:
    return _block({"topology": ("All", _listed(_block({"segments": ("Segments", _map)})))})(node).get("All", [])


_CAPABILITY = _block({"access_mode": ("AccessMode", _text), "attachment_mode": ("AttachmentMode", _text)})
_VOLUME = _block(
    {
        "id": ("ID", _text),
        "name": ("Name", _text),
        "namespace": ("Namespace", _text),
        "type": ("Type", _type),
        "plugin_id": ("PluginID", _text),
        "external_id": ("ExternalID", _text),
        "snapshot_id": ("SnapshotID", _text),
        "clone_id": ("CloneID", _text),
        "capacity_min": ("RequestedCapacityMin", _bytes),
        "capacity_max": ("RequestedCapacityMax", _bytes),
        "capability": ("RequestedCapabilities", _listed(_CAPABILITY)),
        "mount_options": (
            "MountOptions",
            _block({"fs_type": ("FSType", _text), "mount_flags": ("MountFlags", _texts)}),
        ),
        "topology_request": (
            "RequestedTopologies",
            _block({"required": ("Required", _topologies), "preferred": ("Preferred", _topologies)}),
        ),
        "secrets": ("Secrets", _map),
        "parameters": ("Parameters", _map),
        "context": ("Context", _map),
    }
)
