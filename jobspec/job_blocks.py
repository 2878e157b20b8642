"""From the blocks of a job file to the API's JSON.

The records in `model` are the schema: an argument or a block is named as its field is, a repeated block in the
singular, and a duration without its `_ns`. The tables here list where the file differs from that.
"""

from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from yurt.jobspec.binding import bind
from yurt.jobspec.evaluate import Scope, evaluate
from yurt.jobspec.source import Place
from yurt.jobspec.syntax import Attribute, Block, Body, Literal
from yurt.model.decode import Json, is_record, without_none
from yurt.model.defaults import WrittenJob
from yurt.model.errors import FieldPath, did_you_mean
from yurt.model.job import LINEAGE_FIELDS, SERVER_FIELDS, Action, Group, Task
from yurt.model.policies import Affinity, Constraint, Periodic, SpreadTarget
from yurt.model.surroundings import EphemeralDisk, Logs, Network, Port, Resources, Volume

_SPELLINGS: dict[tuple[type, str], str] = {
    (Resources, "memory_mb"): "memory",
    (Resources, "memory_max_mb"): "memory_max",
    (EphemeralDisk, "size_mb"): "size",
    (Logs, "max_file_size_mb"): "max_file_size",
    (Network, "dynamic_ports"): "port",
    (Group, "volumes"): "volume",
}
_NOT_IN_FILES: dict[type, tuple[str, ...]] = {
    WrittenJob: (*SERVER_FIELDS, *LINEAGE_FIELDS, "stop"),
    Network: ("reserved_ports",),
    Periodic: ("spec_type",),
}
_LABELS: dict[type, str] = {
    WrittenJob: "ID",
    Group: "Name",
    Task: "Name",
    Action: "Name",
    Port: "Label",
    SpreadTarget: "Value",
    Volume: "Name",
}
# `version = ">= 1"` is short for that operator with that value.
_OPERATOR_SHORTHANDS = (
    "version", "semver", "regexp", "set_contains", "set_contains_all", "set_contains_any", "distinct_hosts",
    "distinct_property",
)  # fmt: skip


class _Field(NamedTuple):
    wire_name: str
    annotation: Any
    is_duration: bool
    block: Any
    """The record or the map that one block of this name makes; None if it can only be an argument."""
    is_repeated: bool


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, _Field]:
    found = {}
    for field in msgspec.structs.fields(kind):
        annotation = without_none(field.type)
        origin, inner = get_origin(annotation), (get_args(annotation) or [None])[-1]
        is_repeated = is_record(inner) or (origin is list and get_origin(inner) is dict)
        block = inner if is_repeated else annotation if is_record(annotation) or origin is dict else None
        name = field.name.replace("ities", "itys").removesuffix("s") if is_repeated else field.name.removesuffix("_ns")
        if field.name not in _NOT_IN_FILES.get(kind, ()):
            found[_SPELLINGS.get((kind, field.name), name)] = _Field(
                field.encode_name, annotation, field.name.endswith("_ns"), block, is_repeated
            )
    return found


class Spot(NamedTuple):
    place: Place
    name: str


class JobReader:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.spots: dict[FieldPath, Spot] = {}
        """Where in the file each field was set."""

    def job(self, block: Block) -> Json:
        body = [
            _in_its_own_group(item) if isinstance(item, Block) and item.name == "task" else item for item in block.body
        ]
        job = self._record(Block(block.place, block.name, block.labels, body), WrittenJob, ())
        job.setdefault("Name", block.labels[0])
        return job

    def _record(self, block: Block, kind: type[msgspec.Struct], path: FieldPath) -> Json:
        self.spots[path] = Spot(block.place, " ".join([block.name, *(f'"{label}"' for label in block.labels)]))
        if len(block.labels) != (kind in _LABELS):
            example = f'{block.name} "name" {{ ... }}' if kind in _LABELS else f"{block.name} {{ ... }}"
            raise block.place.error(f"this block is written as {example}")
        data: Json = {_LABELS[kind]: block.labels[0]} if kind in _LABELS else {}
        fields, seen = _fields(kind), dict[str, Place]()
        for item in _longhand(block.body) if kind in (Constraint, Affinity) else block.body:
            if (field := fields.get(item.name)) is None:
                what = "argument" if isinstance(item, Attribute) else "block"
                hint = (
                    ", as dynamic blocks are not supported"
                    if item.name == "dynamic"
                    else did_you_mean(item.name, fields)
                )
                raise item.place.error(f'{block.name} has no {what} "{item.name}"{hint}')
            if not field.is_repeated and seen.setdefault(item.name, item.place) != item.place:
                raise item.place.error(f'"{item.name}" was already set, at {seen[item.name]}')
            if isinstance(item, Attribute):
                self._set(data, field, item, path)
            else:
                self._add(data, field, item, path)
        if kind is Network:
            ports = data.get("DynamicPorts", [])
            data["ReservedPorts"] = [port for port in ports if port.get("Value")]
            data["DynamicPorts"] = [port for port in ports if not port.get("Value")]
        return data

    def _set(self, data: Json, field: _Field, item: Attribute, path: FieldPath) -> None:
        if field.is_repeated or is_record(field.block):
            raise item.place.error(f'"{item.name}" is a block, so it is written without "="')
        if (value := evaluate(item.value, self._scope)) is not None:
            self.spots[(*path, field.wire_name)] = Spot(item.place, item.name)
            data[field.wire_name] = bind(
                value, field.annotation, item.value.place, item.name, is_duration=field.is_duration
            )

    def _add(self, data: Json, field: _Field, item: Block, path: FieldPath) -> None:
        if field.block is None:
            raise item.place.error(f'"{item.name}" is an argument, so it is written as {item.name} = ...')
        path = (*path, field.wire_name)
        self.spots.setdefault(path, Spot(item.place, item.name))
        if not field.is_repeated:
            data[field.wire_name] = self._block(item, field.block, path)
        elif get_origin(field.annotation) is dict:
            name = "".join(item.labels)
            if name in data.setdefault(field.wire_name, {}):
                raise item.place.error(f'the {item.name} "{name}" is defined twice')
            data[field.wire_name][name] = self._block(item, field.block, (*path, name))
        else:
            members = data.setdefault(field.wire_name, [])
            members.append(self._block(item, field.block, (*path, len(members))))

    def _block(self, block: Block, kind: Any, path: FieldPath) -> Any:
        return (
            self._record(block, kind, path)
            if is_record(kind)
            else bind(self._free_form(block.body), kind, block.place, block.name)
        )

    def _free_form(self, body: Body) -> Json:
        """A block with no schema, such as a driver's config. A block inside it becomes a list of maps, as in Nomad."""
        data: Json = {}
        for item in body:
            if isinstance(item, Attribute):
                data[item.name] = evaluate(item.value, self._scope)
                continue
            inner = self._free_form(item.body)
            for label in reversed(item.labels):
                inner = {label: [inner]}
            if not isinstance(earlier := data.get(item.name, []), list):
                raise item.place.error(f'"{item.name}" is already set as an argument')
            data[item.name] = [*earlier, inner]
        return data


def _in_its_own_group(task: Block) -> Block:
    if len(task.labels) != 1:
        raise task.place.error('this block is written as task "name" { ... }')
    return Block(task.place, "group", task.labels, [task])


def _longhand(body: Body) -> Body:
    expanded: Body = []
    for item in body:
        if isinstance(item, Attribute) and item.name in _OPERATOR_SHORTHANDS:
            expanded.append(Attribute(item.place, "operator", Literal(item.place, item.name)))
            expanded.append(
                Attribute(item.place, "attribute" if item.name == "distinct_property" else "value", item.value)
            )
        else:
            expanded.append(item)
    return expanded
