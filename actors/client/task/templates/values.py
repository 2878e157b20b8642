"""The values that lookups give to a template. They are strings and maps with a few fields, and have no methods."""

from collections.abc import Mapping
from typing import Any, Self

from yurt.actors.rpc.link import VariableInfo
from yurt.model.service import Registration


class Labelled(str):
    """Prints as its text, and has fields too."""

    fields: dict[str, Any]

    @classmethod
    def of(cls, text: str, **fields: Any) -> Self:
        made = cls(text)
        made.fields = fields
        return made

    def __gotemplate_lookup__(self, name: str) -> Any:
        return self.fields[name]


class Listed(Labelled):
    """As JSON it is its fields."""


class Struct(dict[str, Any]):
    """As JSON its fields keep their order, where a map's keys are sorted."""


class Items(dict[str, Labelled]):
    """What `nomadVar` gives."""

    def __init__(self, info: VariableInfo, items: Mapping[str, str], *, is_strict: bool) -> None:
        super().__init__({key: _item(key, value) for key, value in sorted(items.items())})
        self._info, self._is_strict = info, is_strict

    def __gotemplate_lookup__(self, name: str) -> Any:
        match name:
            case _ if name in self:
                return self[name]
            case "Keys":
                return list(self)
            case "Values":
                return list(self.values())
            case "Tuples":
                return [Struct(K=key, V=value) for key, value in self.items()]
            case "Metadata":
                return listed(self._info)
            case "Parent":
                return Listed.of(self._info.path, **listed(self._info).fields, Items=self)
            case _ if self._is_strict:
                raise KeyError(name)
        return _item(name, "")


def _item(key: str, value: str) -> Labelled:
    return Labelled.of(value, Key=key, Value=value)


def listed(info: VariableInfo) -> Listed:
    return Listed.of(
        info.path,
        Namespace=info.namespace,
        Path=info.path,
        CreateIndex=info.create_index,
        ModifyIndex=info.modify_index,
        CreateTime=info.create_time_ns,
        ModifyTime=info.modify_time_ns,
    )


def native_service(found: Registration) -> Struct:
    return Struct(
        ID=found.id,
        Name=found.service_name,
        Node=found.node_id,
        Address=found.address,
        Port=found.port,
        Datacenter=found.datacenter,
        Tags=sorted(found.tags),
        JobID=found.job_id,
        AllocID=found.alloc_id,
    )


def consul_service(found: Registration) -> Struct:
    """With the further fields that a template written for Consul may use."""
    more = {"NodeID": found.node_id, "NodeAddress": found.address, "Status": "passing"}
    return Struct(native_service(found), **more, ServiceMeta={}, NodeMeta={})
