"""Turning an evaluated value into what a field, or a function's parameter, is annotated with."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

from yurt.jobspec.limits import located
from yurt.jobspec.number import Number
from yurt.jobspec.source import Place
from yurt.jobspec.values import Unsuitable, as_bool, as_integer, as_number, as_text, describe, to_plain
from yurt.model.text.duration import parse_duration
from yurt.model.wire.decode import without_none

_LONGEST_DURATION = 100
_SCALARS: dict[Any, Callable[[Any], Any]] = {
    str: as_text,
    int: as_integer,
    bool: as_bool,
    Number: as_number,
    float: lambda value: to_plain(as_number(value)),
}


def bind(value: Any, annotation: Any, place: Place, name: str, *, is_duration: bool = False) -> Any:
    try:
        return as_duration(value) if is_duration else fit(value, without_none(annotation))
    except ValueError as error:
        is_sentence = is_duration and not isinstance(error, Unsuitable)
        raise located(error, place, f"{name}: " if is_sentence else f"{name} ") from None


def as_duration(value: Any) -> int:
    if len(text := as_text(value)) > _LONGEST_DURATION:
        raise Unsuitable('a duration, such as "30s"', value)
    return parse_duration(text)


def fit(value: Any, annotation: Any) -> Any:
    """Raises `ValueError`, with a message that goes after the value's name."""
    if annotation in _SCALARS:
        return _SCALARS[annotation](value)
    origin = get_origin(annotation)
    if origin not in (list, dict):
        return value
    if not isinstance(value, origin):
        raise Unsuitable("a list, as in [...]" if origin is list else "a map, as in { ... }", value)
    if (inner := get_args(annotation)[-1]) is Any:
        return value
    if origin is list:
        return [_fit_item(item, inner, position) for position, item in enumerate(value)]
    return {key: _fit_item(item, inner, key) for key, item in sorted(value.items())}


def _fit_item(value: Any, annotation: Any, key: str | int) -> Any:
    try:
        return fit(value, annotation)
    except Unsuitable as error:
        raise ValueError(f"has an item {describe(key)} that {error}") from None
