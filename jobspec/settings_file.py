"""Reading a file of settings, in HCL 1 or JSON, where a block and a map mean the same."""

import functools
from typing import Any, NamedTuple

from yurt.jobspec import syntax
from yurt.jobspec.evaluate import constant
from yurt.jobspec.parser import parse, parse_expression
from yurt.jobspec.source import Place, Source
from yurt.jobspec.values import to_plain


class Setting(NamedTuple):
    place: Place
    value: Any
    """For a block or a map, a `Settings`."""


Settings = dict[str, Setting]


def read_settings(source: Source) -> Settings:
    try:
        settings: Settings = (
            _value(parse_expression(source, legacy=True)) if source.is_json else _body(parse(source, legacy=True))
        )
    except RecursionError:
        raise Place(source, 0).error("an expression in this file is too long") from None
    return settings


def merge(settings: Settings, later: Settings) -> Settings:
    """Later values win, and blocks of one name add up."""
    merged = dict(settings)
    for name, setting in later.items():
        if name in merged and isinstance(merged[name].value, dict) and isinstance(setting.value, dict):
            setting = Setting(setting.place, merge(merged[name].value, setting.value))
        merged[name] = setting
    return merged


def plain(value: Any) -> Any:
    return {name: plain(setting.value) for name, setting in value.items()} if isinstance(value, dict) else value


def _body(body: syntax.Body) -> Settings:
    settings: Settings = {}
    for item in body:
        if isinstance(item, syntax.Attribute):
            value = _value(item.value)
        else:
            value = _body(item.body)
            for label in reversed(item.labels):
                value = {label: Setting(item.place, value)}
        settings = merge(settings, {item.name: Setting(item.place, value)})
    return settings


def _value(expression: syntax.Expression) -> Any:
    match expression:
        case syntax.Mapping(items=pairs):
            return _body([syntax.Attribute(key.place, str(constant(key)), value) for key, value in pairs])
        case syntax.Sequence(items=[_, *_] as items) if all(isinstance(item, syntax.Mapping) for item in items):
            return functools.reduce(merge, map(_value, items))  # how JSON writes a repeated block
        case syntax.Name(place, name):
            raise place.error(f'a string needs quotes: "{name}"')
    return to_plain(constant(expression))
