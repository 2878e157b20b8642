"""Types as they are written, such as `list(object({ name = string, port = optional(number, 80) }))`."""

from collections.abc import Callable
from typing import Any

from yurt.jobspec.syntax import Call, Expression, Literal, Mapping, Name, Sequence
from yurt.jobspec.values import Type
from yurt.model.errors import did_you_mean

_SIMPLE = ("string", "number", "bool", "any")
_EXAMPLES = {
    "list": "list(string)", "set": "set(string)", "map": "map(string)", "tuple": "tuple([string, number])",
    "object": "object({ name = string })",
}  # fmt: skip


def read_type(written: Expression, value_of: Callable[[Expression], Any]) -> Type:
    """`value_of` works out the defaults of optional attributes."""
    match written:
        case Name(name=name) if name in _SIMPLE:
            return Type(name)
        case Call(name="list" | "set" | "map" as kind, arguments=[item]):
            return Type(kind, (read_type(item, value_of),))
        case Call(name="tuple", arguments=[Sequence(items=items)]):
            return Type("tuple", tuple(read_type(item, value_of) for item in items))
        case Call(name="object", arguments=[Mapping(items=attributes)]):
            return _object(attributes, value_of)
        case Name(place, name) | Call(place, name) if name in _EXAMPLES:
            raise place.error(f"this type is written as in {_EXAMPLES[name]}")
        case Name(place, name) | Call(place, name):
            raise place.error(f'there is no type "{name}"{did_you_mean(name, [*_SIMPLE, *_EXAMPLES])}')
    raise written.place.error("a type is written without quotes, as in string or list(number)")


def _object(attributes: list[tuple[Expression, Expression]], value_of: Callable[[Expression], Any]) -> Type:
    members, defaults = {}, {}
    for key, written in attributes:
        if not isinstance(key, Literal):
            raise key.place.error("an attribute of an object type needs a plain name")
        if isinstance(written, Call) and written.name == "optional" and len(written.arguments) in (1, 2):
            written, *default = written.arguments
            defaults[str(key.value)] = value_of(default[0]) if default else None
        members[str(key.value)] = read_type(written, value_of)
    return Type("object", tuple(members.values()), tuple(members), tuple(defaults.items()))
