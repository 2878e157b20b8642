"""Reading JSON, with the place of each key."""

import contextlib
from typing import Any

import orjson

from yurt.jobspec import syntax
from yurt.jobspec.limits import Budget, TooLarge, located
from yurt.jobspec.parser import parse_expression
from yurt.jobspec.scanner import CURLY_QUOTES
from yurt.jobspec.source import Place, Source, Spot
from yurt.model.errors import FieldPath, Invalid


def read_json(source: Source) -> tuple[Any, dict[FieldPath, Spot]]:
    try:
        data = orjson.loads(source.text)
        Budget().weigh(data)
    except orjson.JSONDecodeError as error:
        char = source.text[error.pos : error.pos + 1]
        reason = f"{char} is a curly quote" if char and char in CURLY_QUOTES else error.msg
        raise Place(source, error.pos).error(f"this is not valid JSON: {reason}") from None
    except TooLarge as error:
        raise located(error, Place(source, 0)) from None
    spots: dict[FieldPath, Spot] = {(): Spot(Place(source, 0), "job")}
    with contextlib.suppress(Invalid):  # the parser only supplies the places, and does not know every JSON escape
        _note_spots(parse_expression(source, legacy=True), (), spots)
    return data, spots


def _note_spots(value: syntax.Expression, path: FieldPath, spots: dict[FieldPath, Spot]) -> None:
    if isinstance(value, syntax.Mapping):
        for key, item in value.items:
            name = str(key.value) if isinstance(key, syntax.Literal) else ""
            spots[(*path, name)] = Spot(key.place, name)
            _note_spots(item, (*path, name), spots)
    elif isinstance(value, syntax.Sequence) and path:
        for position, item in enumerate(value.items):
            spots[(*path, position)] = Spot(item.place, f"{path[-1]}[{position}]")
            _note_spots(item, (*path, position), spots)
