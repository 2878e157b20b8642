"""Turning an evaluated value into what a record's field takes."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from yurt.jobspec.evaluate import as_bool, as_integer, as_number, as_text, describe
from yurt.jobspec.source import Place
from yurt.model.decode import without_none
from yurt.model.duration import parse_duration

_SCALARS = {str: as_text, int: as_integer, float: as_number, bool: as_bool}
_MOST_VALUES = 100_000


def bind(value: Any, annotation: Any, place: Place, name: str, *, is_duration: bool = False) -> Any:
    if is_duration:
        try:
            return parse_duration(as_text(value, place, name))
        except ValueError as error:
            raise place.error(f"{name}: {error}") from None
    annotation = without_none(annotation)
    if annotation in _SCALARS:
        return _SCALARS[annotation](value, place, name)
    if get_origin(annotation) is list:
        if not isinstance(value, list):
            raise place.error(f"{name} must be a list, as in [...], not {describe(value)}")
        return [bind(item, get_args(annotation)[0], place, f"each item of {name}") for item in value]
    if get_origin(annotation) is dict:
        if not isinstance(value, Mapping):
            raise place.error(f"{name} must be a map, not {describe(value)}")
        return {
            key: bind(item, get_args(annotation)[1], place, f"{name}.{key}")
            for key, item in value.items()
            if item is not None
        }
    return _plain(value, place, name)


def _plain(value: Any, place: Place, name: str) -> Any:
    """Locals can name each other, so a short file can describe a huge value. It is measured before it is copied."""
    waiting, count = [value], 0
    while waiting:
        item, count = waiting.pop(), count + 1
        if count > _MOST_VALUES:
            raise place.error(f"{name} holds more than {_MOST_VALUES} values")
        if isinstance(item, Mapping) and not isinstance(item, dict):
            raise place.error(f"{name} must name one variable, not all of them")
        waiting += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return value
