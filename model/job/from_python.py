"""A job from a Python program, as the JSON that a job file would have given."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import cast

import msgspec

from yurt.model.errors import FieldPath, InvalidFields, Problem
from yurt.model.job.unsaid import is_unsaid
from yurt.model.wire.decode import Json

_DEEPEST = 200
_SCALARS = (str, int, float, type(None))
_fields_of = cache(msgspec.structs.fields)


def as_written(job: msgspec.Struct | Mapping[str, object]) -> Json:
    """Raises `InvalidFields` for a value that JSON would change."""
    return cast(Json, _plain(job, ()))


def _plain(value: object, path: FieldPath, *, is_argument: bool = False) -> object:
    """Elsewhere a set or a date has always stood for its JSON, but a function would be handed something else."""
    if len(path) > _DEEPEST:
        raise InvalidFields([Problem(path[:6], "it is nested too deeply, or contains itself")])
    if isinstance(value, list | tuple):
        return [_plain(item, (*path, at), is_argument=is_argument) for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        is_call = "function" in value and _is_at(path, "config")
        return {key: _plain(item, (*path, key), is_argument=is_argument or is_call) for key, item in value.items()}
    if isinstance(value, msgspec.Struct) and not is_argument:
        return {name: _plain(item, (*path, name)) for name, item in _given(value)}
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidFields([Problem(path, f"JSON cannot hold {value}")])
    is_bytes = isinstance(value, bytes | bytearray | memoryview) and not (len(path) == 1 and _is_at(path, "payload"))
    if is_bytes or (is_argument and not isinstance(value, _SCALARS)):
        raise InvalidFields([Problem(path, f"JSON cannot hold a value of type {type(value).__name__}")])
    return value


def _is_at(path: FieldPath, field: str) -> bool:
    return bool(path) and str(path[-1]).lower() == field


def _given(record: msgspec.Struct) -> Iterator[tuple[str, object]]:
    for field in _fields_of(type(record)):
        if (value := getattr(record, field.name)) is not msgspec.UNSET and not is_unsaid(value):
            yield field.encode_name, value
