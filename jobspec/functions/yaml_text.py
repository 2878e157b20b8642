"""YAML for `yamlencode` and `yamldecode`. PyYAML reads and writes the syntax; what a scalar means is HCL's affair."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import yaml

from yurt.jobspec.functions.dates import timestamp_text
from yurt.jobspec.limits import Budget, check_depth, check_items
from yurt.jobspec.number import parse_number, rounded
from yurt.jobspec.values import as_text, pairs

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DUMPER = getattr(yaml, "CBaseDumper", yaml.BaseDumper)
_STANDARD_TAG = "tag:yaml.org,2002:"
_WORDS = {
    spelling: meaning
    for meaning, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_IN_ANOTHER_BASE = re.compile(r"[-+]?0(x[0-9a-fA-F]+|o[0-7]+|b[01]+)")
_TIMESTAMP = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt ][0-9:.]+(Z|[-+][0-9:]+)?)?")


def encode(value: Any) -> str:
    if not isinstance(value, str | list | dict):
        return f"{_bare(value)}\n...\n"
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), *_events(value), yaml.DocumentEndEvent()]
    text: str = yaml.emit([*events, yaml.StreamEndEvent()], Dumper=_DUMPER, allow_unicode=True)
    return text


def _bare(value: Any) -> str:
    return "null" if value is None else as_text(value)


def _events(value: Any) -> Iterator[yaml.Event]:
    if isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, implicit=True, flow_style=False)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, implicit=True, flow_style=False)
        for key, item in pairs(value):
            yield from (*_events(key), *_events(item))
        yield yaml.MappingEndEvent()
    elif isinstance(value, str):
        yield yaml.ScalarEvent(None, None, (True, True), value, style="|" if "\n" in value else '"')
    else:
        yield yaml.ScalarEvent(None, None, (True, True), _bare(value))


def decode(text: str, budget: Budget) -> Any:
    try:
        documents = _Reader(text, budget).documents()
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if len(documents) != 1:
        raise ValueError(f"the text must hold one document, and holds {len(documents)}")
    return documents[0]


class _Reader:
    """It works from events, so that depth and size are checked before anything is built."""

    def __init__(self, text: str, budget: Budget) -> None:
        self._events, self._budget = yaml.parse(text, Loader=_LOADER), budget
        self._anchors: dict[str, Any] = {}
        self._merged = 0

    def documents(self) -> list[Any]:
        return [self._members(0)[0] for event in self._events if isinstance(event, yaml.DocumentStartEvent)]

    def _members(self, depth: int) -> list[Any]:
        check_depth(depth)
        members = []
        for event in self._events:
            self._budget.step()
            if isinstance(event, yaml.CollectionEndEvent | yaml.DocumentEndEvent):
                break
            members.append(self._value(event, depth))
        return members

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f'there is no finished anchor "{event.anchor}"')
            return self._anchors[event.anchor]
        if event.tag and not event.tag.startswith(_STANDARD_TAG):
            raise ValueError(f'the tag "{event.tag}" is not supported')
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        else:
            members = self._members(depth + 1)
            value = members if isinstance(event, yaml.SequenceStartEvent) else self._mapping(members)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, members: list[Any]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in zip(members[::2], members[1::2], strict=True):
            if key == "<<" and isinstance(value, dict):
                self._merged += len(value)
                check_items(self._merged)
                mapping |= value
            elif key is None or isinstance(key, list | dict):
                raise ValueError("a key must be a string")
            else:
                mapping[as_text(key)] = value
        return mapping


def _scalar(event: yaml.ScalarEvent) -> Any:
    text, tag = event.value, (event.tag or "").removeprefix(_STANDARD_TAG)
    if tag in ("str", "binary") or (event.style and not tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] != "_" else text
    if _IN_ANOTHER_BASE.fullmatch(digits):
        return rounded(int(digits, 0))
    if (number := parse_number(digits)) is not None:
        return number
    if _TIMESTAMP.fullmatch(text):
        with contextlib.suppress(ValueError):
            when = datetime.fromisoformat(text)
            return timestamp_text(when if when.tzinfo else when.replace(tzinfo=UTC))
    return text
