"""Regular expressions for templates: Go's syntax, in linear time."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import re2

_GROUP = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))", re.ASCII)


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(str(pattern), options)
    except re2.error:
        raise ValueError(f'"{pattern}" is not a valid regular expression') from None


def _matches(pattern: str, text: str) -> Iterator[Any]:
    """As in Go, an empty match right after another does not count."""
    last_end = -1
    for match in _compile(pattern).finditer(str(text)):
        if match.end() > last_end:
            yield match
        last_end = match.end()


def is_match(pattern: str, text: str) -> bool:
    return _compile(pattern).search(str(text)) is not None


def find_all(pattern: str, text: str, most: int) -> list[str]:
    return [match.group() for match in islice(_matches(pattern, text), None if most < 0 else most)]


def split(pattern: str, text: str, most: int) -> list[str]:
    cuts = (match.span() for match in _matches(pattern, text) if match.end() and match.start() < len(text))
    parts, position = [], 0
    for start, end in islice(cuts, None if most < 0 else max(most - 1, 0)):
        parts.append(text[position:start])
        position = end
    return [*parts, text[position:]] if most else []


def replace_all(pattern: str, replacement: str, text: str) -> str:
    """`$1`, `${1}` and `${name}` stand for a group, and `$$` for a dollar."""
    return _replace(pattern, text, lambda match: _GROUP.sub(lambda group: _group(match, group), replacement))


def replace_literally(pattern: str, text: str, replacement: str) -> str:
    return _replace(pattern, text, lambda _: replacement)


def _replace(pattern: str, text: str, replacement: Callable[[Any], str]) -> str:
    parts, position = [], 0
    for match in _matches(pattern, text):
        parts += [text[position : match.start()], replacement(match)]
        position = match.end()
    return "".join([*parts, text[position:]])


def _group(match: Any, reference: re.Match[str]) -> str:
    if not (name := reference[1] or reference[2]):
        return "$"
    try:
        return match.group(int(name) if name.isdigit() else name) or ""
    except IndexError:
        return ""
