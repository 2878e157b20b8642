"""Reading records from JSON as leniently as Go does: keys in any case, nulls, and unknown keys."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from yurt.model.errors import FieldPath, InvalidFields, Problem

S = TypeVar("S", bound=msgspec.Struct)
Json = dict[str, Any]
_Tidy = Callable[[Any], Any]


def decode(data: object, kind: type[S]) -> S:
    return convert(tidy(data, kind), kind)


def tidy(data: object, kind: type[msgspec.Struct]) -> Any:
    """Spell the keys as `kind` does, and drop nulls, empty strings and unknown keys. Users' own maps stay whole."""
    return _tidier(kind)(data)


def convert(data: object, kind: type[S]) -> S:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        message, _, where = str(error).partition(" - at `$")
        path: FieldPath = tuple(name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", where))
        raise InvalidFields([Problem(path, message.replace("`", "").replace("Expected", "expected"))]) from None


def without_none(annotation: Any) -> Any:
    return get_args(annotation)[0] if isinstance(annotation, UnionType) else annotation


def is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)


def _keep(value: Any) -> Any:
    return value


@cache
def _tidier(annotation: Any) -> _Tidy:
    """Values of the wrong shape pass through, for `convert` to name."""
    annotation = without_none(annotation)
    if is_record(annotation):
        fields = {
            field.encode_name.lower(): (field.encode_name, _tidier(field.type))
            for field in msgspec.structs.fields(annotation)
        }
        return lambda value: _tidy_record(value, fields) if isinstance(value, dict) else value
    if get_origin(annotation) is list:
        each = _tidier(get_args(annotation)[0])
        return lambda value: [each(item) for item in value if item is not None] if isinstance(value, list) else value
    if get_origin(annotation) is dict and get_args(annotation)[1] is not Any:
        inner = get_args(annotation)[1]
        each, blank = _tidier(inner), (get_origin(inner) or dict if inner is not str else str)
        return lambda value: (
            {key: blank() if item is None else each(item) for key, item in value.items()}
            if isinstance(value, dict)
            else value
        )
    return _keep


def _tidy_record(value: Json, fields: Mapping[str, tuple[str, _Tidy]]) -> Json:
    tidied = {}
    for key, item in value.items():
        if item is not None and item != "" and (field := fields.get(key.lower())):
            tidied[field[0]] = field[1](item)
    return tidied
