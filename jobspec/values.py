"""HCL's values and types, and the conversions between them.

A Python `list` is what HCL calls a tuple, and a `dict` an object: their members may differ in type. `List`, `Set` and
`Map` hold one type. They come from typed variables and from functions, and never equal a tuple or an object.
"""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from yurt.jobspec.number import Number, is_number, number_text, parse_number, rounded


class List(list[Any]):
    pass


class Set(list[Any]):
    """Sorted, and without repeats. `set_of` makes one."""


class Map(dict[str, Any]):
    pass


class Type(NamedTuple):
    kind: str
    members: tuple["Type", ...] = ()
    """One for a list, set or map, and one each for a tuple's items or an object's attributes."""
    names: tuple[str, ...] = ()
    defaults: tuple[tuple[str, Any], ...] = ()
    """For an object's optional attributes."""


ANY, STRING, NUMBER, BOOL = Type("any"), Type("string"), Type("number"), Type("bool")
_SEQUENCES, _MAPPINGS = {"tuple", "list", "set"}, {"object", "map"}
_COLLECTIONS = {List: "list", Set: "set", Map: "map"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Unsuitable(ValueError):
    """The message goes after the name of what was wanted: "must be a number, not true"."""

    def __init__(self, wanted: str, value: object) -> None:
        super().__init__(f"must be {wanted}, not {describe(value)}")


def describe(value: object) -> str:
    if isinstance(value, Mapping | list):
        return "a set" if isinstance(value, Set) else "a list" if isinstance(value, list) else "a map"
    return "null" if value is None else f'"{value:.60}"' if isinstance(value, str) else f"{as_text(value):.60}"


def normal(text: str) -> str:
    """HCL keeps every string in Unicode's composed form."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if not is_number(value):
        raise Unsuitable("a string", value)
    return number_text(value)


def as_number(value: Any) -> Number:
    number: Number | None = value if is_number(value) else parse_number(value) if isinstance(value, str) else None
    if number is None:
        raise Unsuitable("a number", value)
    return number


def as_integer(value: Any) -> int:
    number = as_number(value)
    if number != int(number) or not -(2**63) <= number < 2**63:
        raise Unsuitable("a whole number that fits in 64 bits", value)
    return int(number)


def as_bool(value: Any) -> bool:
    truth = value if isinstance(value, bool) else _TRUTHS.get(value) if isinstance(value, str) else None
    if truth is None:
        raise Unsuitable("true or false", value)
    return truth


def identity(value: Any) -> Hashable:
    """Equal for equal values. Python's own comparison would take `true` for 1, and a set for a list."""
    if isinstance(value, list):
        return type(value), tuple(map(identity, value))
    if isinstance(value, dict):
        return type(value), frozenset((key, identity(item)) for key, item in value.items())
    return isinstance(value, bool), value


def pairs(collection: Any) -> list[tuple[Any, Any]]:
    """The keys and values, in the order of a `for`."""
    if isinstance(collection, dict):
        return sorted(collection.items())
    if not isinstance(collection, list):
        raise Unsuitable("a list, set or map", collection)
    return [(item, item) for item in collection] if isinstance(collection, Set) else list(enumerate(collection))


def alike(values: Iterable[Any]) -> List:
    """Converted to the one type that suits them all."""
    values = list(values)
    common = unify(map(type_of, values))
    return List(convert(value, common) for value in values)


def set_of(values: Iterable[Any]) -> Set:
    return Set(sorted({identity(value): value for value in alike(values)}.values(), key=_set_order))


def _set_order(value: Any) -> tuple[bool, Any]:
    return value is None, _spelling(value) if isinstance(value, list | dict) else value


def _spelling(value: Any) -> str:
    if isinstance(value, list | dict):
        named = isinstance(value, Map)
        return "<" + "".join(f"{_spelling(key) if named else ''}{_spelling(item)};" for key, item in pairs(value)) + ">"
    return "~" if value is None else f'"{value}"' if isinstance(value, str) else as_text(value)


def type_of(value: Any) -> Type:
    if not isinstance(value, list | dict):
        return (
            ANY if value is None else STRING if isinstance(value, str) else BOOL if isinstance(value, bool) else NUMBER
        )
    members = tuple(type_of(item) for _, item in pairs(value))
    if kind := _COLLECTIONS.get(type(value)):
        return Type(kind, (unify(members),))
    return Type("tuple", members) if isinstance(value, list) else Type("object", members, tuple(sorted(value)))


def unify(types: Iterable[Type]) -> Type:
    """The type that all of these convert to. Raises `ValueError` if there is none."""
    distinct = [each for each in dict.fromkeys(types) if each != ANY]
    if len(distinct) <= 1:
        return distinct[0] if distinct else ANY
    kinds, first = {each.kind for each in distinct}, distinct[0]
    if "string" in kinds and kinds <= {"string", "number", "bool"}:
        return STRING
    if kinds in ({"tuple"}, {"object"}) and len({(len(each.members), each.names) for each in distinct}) == 1:
        return first._replace(members=tuple(map(unify, zip(*(each.members for each in distinct), strict=True))))
    if not (kinds <= _SEQUENCES or kinds <= _MAPPINGS):
        raise ValueError(f"must be of one type, not a mix of {' and '.join(sorted(kinds))}")
    kind = "map" if kinds <= _MAPPINGS else "set" if "set" in kinds and "list" not in kinds else "list"
    return Type(kind, (unify(member for each in distinct for member in each.members),))


def convert(value: Any, wanted: Type) -> Any:
    """Null suits every type. Raises `ValueError`."""
    if value is None or wanted.kind == "any":
        return value
    if wanted.kind in _SEQUENCES:
        return _convert_sequence(value, wanted)
    if wanted.kind in _MAPPINGS:
        return _convert_mapping(value, wanted)
    return as_text(value) if wanted == STRING else as_number(value) if wanted == NUMBER else as_bool(value)


def _convert_member(value: Any, wanted: Type, key: str | int) -> Any:
    try:
        return convert(value, wanted)
    except Unsuitable as error:
        raise ValueError(f"has an item {describe(key)} that {error}") from None


def _convert_sequence(value: Any, wanted: Type) -> list[Any]:
    if not isinstance(value, list):
        raise Unsuitable("a list, as in [...]", value)
    if wanted.kind == "tuple":
        if len(value) != len(wanted.members):
            raise ValueError(f"must have {len(wanted.members)} items, not {len(value)}")
        return [_convert_member(item, wanted.members[position], position) for position, item in enumerate(value)]
    items = (_convert_member(item, wanted.members[0], position) for position, item in enumerate(value))
    return set_of(items) if wanted.kind == "set" else alike(items)


def _convert_mapping(value: Any, wanted: Type) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Unsuitable("a map, as in { ... }", value)
    if wanted.kind == "map":
        items = alike(_convert_member(item, wanted.members[0], key) for key, item in value.items())
        return Map(zip(value, items, strict=True))
    given = value | {name: default for name, default in wanted.defaults if value.get(name) is None}
    if missing := [name for name in wanted.names if name not in given]:
        raise ValueError(f'must have the attribute "{missing[0]}"')
    return {
        name: _convert_member(given[name], kind, name) for name, kind in zip(wanted.names, wanted.members, strict=True)
    }


def to_plain(value: Any) -> Any:
    """In Python's own types, as JSON holds them."""
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in pairs(value)}
    if is_number(value):
        return int(value) if value == int(value) and -(2**63) <= value < 2**63 else float(value)
    return value


def from_plain(value: Any) -> Any:
    """Raises `ValueError` for what HCL has no type for."""
    if isinstance(value, list | tuple):
        return [from_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return set_of(map(from_plain, value))
    if isinstance(value, Mapping):
        return {str(key): from_plain(item) for key, item in value.items()}
    if is_number(value):
        return rounded(Fraction(str(value)))
    if value is None or isinstance(value, str | bool):
        return value
    raise ValueError(f"cannot be a {type(value).__name__}")
