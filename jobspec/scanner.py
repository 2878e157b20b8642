"""A position in HCL text, and the ways to move it past white space, comments and tokens."""

import re
from collections.abc import Callable
from typing import TypeVar

from yurt.jobspec.limits import MAX_DEPTH, MAX_EXPRESSIONS, MAX_TEXT
from yurt.jobspec.source import Place, Source
from yurt.model.errors import Invalid

T = TypeVar("T")

CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"

_COMMENT = r"(?:#|//)[^\n]*|/\*.*?\*/"
_SPACE = re.compile(rf"(?>(?:[ \t\r]+|{_COMMENT})*)", re.DOTALL)
_SPACE_AND_LINES = re.compile(rf"(?>(?:[ \t\r\n]+|{_COMMENT})*)", re.DOTALL)
_MAY_BE_SKIPPED = frozenset(" \t\r\n#/")
_WRONG_QUOTES = dict.fromkeys(CURLY_QUOTES, "a curly quote") | {"'": "a single quote"}


class Scanner:
    def __init__(self, source: Source, *, skips_lines: bool) -> None:
        self.source, self.text, self.at = source, source.text, 0
        self.skips_lines = skips_lines
        """True inside brackets, where the end of a line means nothing."""
        self._depth = self._count = 0
        if len(self.text) > MAX_TEXT:
            raise self.here().error(f"the file is longer than the limit of {MAX_TEXT // 2**20} MiB")

    def count(self) -> None:
        self._count += 1
        if self._count > MAX_EXPRESSIONS:
            raise self.here().error(f"the file has more than the limit of {MAX_EXPRESSIONS:,} expressions")

    def nested(self, parse: Callable[[], T]) -> T:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.place().error(f"this is nested more than {MAX_DEPTH} deep")
        result = parse()
        self._depth -= 1
        return result

    def enclosed(self, parse: Callable[[], T], closer: str, *, skips_lines: bool = True) -> T:
        """Up to and past `closer`. An empty one is the end of the text."""
        outer, self.skips_lines = self.skips_lines, skips_lines
        result = parse()
        self.skip(lines=True)
        if not (self.take(closer) if closer else self.at == len(self.text)):
            raise self.unexpected(f'"{closer}"' if closer else "the end")
        self.skips_lines = outer
        return result

    def skip(self, *, lines: bool) -> str:
        """Returns the next character."""
        if (char := self.text[self.at : self.at + 1]) not in _MAY_BE_SKIPPED:
            return char
        found = (_SPACE_AND_LINES if lines else _SPACE).match(self.text, self.at)
        assert found
        self.at = found.end()
        if self.text.startswith("/*", self.at):
            raise self.here().error("this comment is never closed with */")
        return self.text[self.at : self.at + 1]

    def peek(self) -> str:
        return self.skip(lines=self.skips_lines)

    def here(self) -> Place:
        return Place(self.source, self.at)

    def place(self) -> Place:
        """Of the next token."""
        self.peek()
        return self.here()

    def take(self, token: str) -> bool:
        self.peek()
        if found := self.text.startswith(token, self.at):
            self.at += len(token)
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(f'"{token}"')

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def unexpected(self, wanted: str) -> Invalid:
        char = self.peek()
        if char in _WRONG_QUOTES:
            return self.wrong_quote()
        found = {"": "the end of the file", "\n": "the end of the line"}.get(char) or (
            f'"{char}"' if char.isprintable() else f"the character U+{ord(char):04X}"
        )
        return self.here().error(f"expected {wanted}, but found {found}")

    def wrong_quote(self) -> Invalid:
        char = self.text[self.at]
        return self.here().error(f'{char} is {_WRONG_QUOTES[char]}; strings need the plain double quote "')
