"""Functions on strings. Lengths and positions count what a reader sees as one character."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from yurt.jobspec.limits import Budget, TooLarge, check_items, check_text
from yurt.jobspec.values import List, as_text
from yurt.model.job.operators import compile_pattern

MAX_MATCHING_WORK = 10**8
"""The size of the compiled pattern, times the length of the text."""

_WORD_START = re.compile(r"(?<![0-9A-Za-z_\x80-\U0010ffff])\w|(?<=\s)\w")
_GROUP_REFERENCE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))")


def characters(text: str) -> Sequence[str]:
    if text.isascii() and "\r\n" not in text:
        return text
    import regex

    check_items(len(text))
    found: list[str] = regex.findall(r"\X", text)
    return found


def _upper(text: str) -> str:
    """Letter for letter, so ß stays as it is."""
    return text.translate({ord(char): char.upper() for char in set(text) if len(char.upper()) == 1})


def _lower(text: str) -> str:
    return text.translate({ord(char): char.lower()[0] for char in set(text)})


def _title(text: str) -> str:
    return _WORD_START.sub(lambda letter: title if len(title := letter[0].title()) == 1 else letter[0], text)


def _chomp(text: str) -> str:
    return text.rstrip("\r\n")


def _trim(text: str, characters: str) -> str:
    return text.strip("".join(set(characters)))


def _trimspace(text: str) -> str:
    return text.strip()


def _trimprefix(text: str, prefix: str) -> str:
    return text.removeprefix(prefix)


def _trimsuffix(text: str, suffix: str) -> str:
    return text.removesuffix(suffix)


def _strlen(text: str) -> int:
    return len(characters(text))


def strrev(text: str) -> str:
    return "".join(characters(text)[::-1])


def _substr(text: str, offset: int, length: int) -> str:
    rest = characters(text)[offset:]
    return "".join(rest if length < 0 else rest[:length])


def _indent(spaces: int, text: str) -> str:
    if spaces < 0:
        raise ValueError("the number of spaces cannot be negative")
    check_text(spaces)
    return _replace(text, "\n", "\n" + " " * spaces)


def _join(separator: str, first: list[Any], *others: list[Any]) -> str:
    try:
        texts = [as_text(item) for items in (first, *others) for item in items]
    except ValueError as error:
        raise ValueError(f"each item {error}") from None
    check_text(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


def _split(separator: str, text: str) -> List:
    check_items(text.count(separator))
    return List(text.split(separator) if separator else text)


def _replace(text: str, old: str, new: str) -> str:
    check_text(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _regex_replace(text: str, pattern: str, replacement: str, *, budget: Budget) -> str:
    """In Go's syntax, where `$1` and `${name}` stand for groups."""
    compiled = compile_pattern(pattern)
    if compiled.programsize * len(text) > MAX_MATCHING_WORK:
        raise TooLarge("the pattern and the text together are past the limit of what can be matched")
    parts, length, end = [], 0, 0
    for count, found in enumerate(compiled.finditer(text)):
        check_items(count * (1 + replacement.count("$")))
        budget.check_time()
        if count and found.end() == end:  # an empty match just after another
            continue
        parts += [text[end : found.start()], _expanded(replacement, found, compiled.groupindex)]
        check_text(length := length + len(parts[-2]) + len(parts[-1]))
        end = found.end()
    return "".join([*parts, text[end:]])


def _expanded(replacement: str, found: Any, names: dict[str, int]) -> str:
    groups, length = (found.group(), *found.groups()), 0

    def group(reference: re.Match[str]) -> str:
        nonlocal length
        name = reference[2] or reference[3] or ""
        number = int(name) if name.isdecimal() and len(name) < 9 else names.get(name, len(groups))
        text: str = reference[1] or (groups[number] if number < len(groups) else "") or ""
        check_text(length := length + len(text))
        return text

    return _GROUP_REFERENCE.sub(group, replacement)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "chomp": _chomp, "indent": _indent, "join": _join, "lower": _lower, "regex_replace": _regex_replace,
    "replace": _replace, "split": _split, "strlen": _strlen, "strrev": strrev, "substr": _substr, "title": _title,
    "trim": _trim, "trimprefix": _trimprefix, "trimspace": _trimspace, "trimsuffix": _trimsuffix, "upper": _upper,
}  # fmt: skip
