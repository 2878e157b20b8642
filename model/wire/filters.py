"""Filter expressions, which choose from a list: `Status == "running" and "web" in Meta.tags`.

An expression is compiled to a function of a scope: the fields of one item, by their names on the wire.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import msgspec

from yurt.model.errors import Invalid, did_you_mean
from yurt.model.job.operators import compile_pattern

Scope = Mapping[str, Any]
Test = Callable[[Scope], bool]
_Selector = tuple[str, ...]

MAX_DEPTH = 64

_TOKEN = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|`[^`]*`|==|!=|[(){}\[\],]|-?[\w./-]+|\S)""", re.DOTALL)
_WORD = re.compile(r"-?[\w./-]+")
_BOOLEANS = {**dict.fromkeys(("true", "t", "1"), True), **dict.fromkeys(("false", "f", "0"), False)}


class Filter(NamedTuple):
    test: Test
    """Raises `Invalid` when it meets a field that the item does not have."""
    fields: set[str]


def compile_filter(text: str) -> Filter:
    return _Parser(text).whole()


def fields_of(record: object) -> Scope:
    if isinstance(record, msgspec.Struct):
        values = ((wire, getattr(record, name)) for wire, name in _names(type(record)).items())
        return {wire: None if value is msgspec.UNSET else value for wire, value in values}
    return record if isinstance(record, Mapping) else {}


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [(found[1], found.start(1)) for found in _TOKEN.finditer(text.rstrip())] + [("", len(text))]
        self._at = self._depth = 0
        self._fields: set[str] = set()

    def whole(self) -> Filter:
        test = self._either()
        self._expect("", '"and", "or" or the end')
        return Filter(test, self._fields)

    def _either(self) -> Test:
        return self._chain("or", any, lambda: self._chain("and", all, self._term))

    def _chain(self, word: str, combine: Callable[[Any], bool], parse: Callable[[], Test]) -> Test:
        tests = [parse()]
        while self._take(word):
            tests.append(parse())
        return tests[0] if len(tests) == 1 else lambda scope: combine(test(scope) for test in tests)

    def _term(self) -> Test:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._error(f"no more than {MAX_DEPTH} levels of nesting")
        if self._take("not"):
            test = _negated(self._term())
        elif self._take("("):
            test = self._either()
            self._expect(")")
        elif word := self._take("any", "all"):
            test = self._quantified(any if word == "any" else all)
        else:
            test = self._match()
        self._depth -= 1
        return test

    def _quantified(self, combine: Callable[[Any], bool]) -> Test:
        selector = self._selector(self._operand())
        self._expect("as")
        names = [self._operand(), *([self._operand()] if self._take(",") else [])]
        self._expect("{")
        self._depth += MAX_DEPTH // 4  # loops multiply, so few of them may nest
        inner = self._either()
        self._depth -= MAX_DEPTH // 4
        self._expect("}")

        def test(scope: Scope) -> bool:
            found = _select(scope, selector)
            if isinstance(found, Mapping):
                rows: Any = found.items()
            else:
                items = found if isinstance(found, list | tuple) else ()
                rows = enumerate(items) if len(names) == 2 else zip(items, strict=True)
            return combine(inner({**scope, **dict(zip(names, row, strict=False))}) for row in rows)

        return test

    def _match(self) -> Test:
        first = self._operand()
        if [each for each, _ in self._tokens[self._at : self._at + 2]] == ["not", "in"] or self._peek() == "in":
            is_negated, _ = self._take("not"), self._take("in")
            selector, check = self._selector(self._operand()), _containing(_unquote(first))
        else:
            selector = self._selector(first)
            is_negated, check = self._comparison()

        def test(scope: Scope) -> bool:
            return check(_select(scope, selector)) != bool(is_negated)

        return test

    def _comparison(self) -> tuple[str, Callable[[Any], bool]]:
        if sign := self._take("==", "!="):
            text = _unquote(self._operand())
            return sign.strip("="), lambda value: _equals(value, text)
        if self._take("is"):
            is_negated = self._take("not")
            if self._take("nil"):
                return is_negated, lambda value: value is None
            self._expect("empty", '"empty" or "nil"')
            return is_negated, lambda value: value is None or value in ("", [], (), {})
        is_negated = self._take("not")
        if self._take("contains"):
            return is_negated, _containing(_unquote(self._operand()))
        self._expect("matches", '"==", "!=", "is", "in", "contains" or "matches"')
        try:
            pattern = compile_pattern(_unquote(self._operand()))
        except ValueError as error:
            raise Invalid(f"bad filter expression: bad regular expression: {error}") from None
        return is_negated, lambda value: isinstance(value, str) and pattern.search(value) is not None

    def _selector(self, first: str) -> _Selector:
        if first.startswith('"/'):  # a JSON pointer
            steps = [each.replace("~1", "/").replace("~0", "~") for each in _unquote(first).split("/")[1:]]
        else:
            steps = first.split(".")
        self._fields.add(steps[0])
        while self._take("["):
            steps.append(_unquote(self._operand()))
            self._expect("]")
            if self._peek().startswith("."):
                steps += self._operand().split(".")[1:]
        return tuple(steps)

    def _operand(self) -> str:
        token = self._peek()
        if not _WORD.fullmatch(token) and not (len(token) > 1 and token[0] in '"`'):
            raise self._error("a field or a value")
        self._at += 1
        return token

    def _peek(self) -> str:
        return self._tokens[self._at][0]

    def _take(self, *words: str) -> str:
        if (token := self._peek()) not in words:
            return ""
        self._at += 1
        return token

    def _expect(self, word: str, described: str = "") -> None:
        if self._peek() != word:
            raise self._error(described or f'"{word}"')
        self._at += 1

    def _error(self, expected: str) -> Invalid:
        token, column = self._tokens[self._at]
        return Invalid(f"bad filter expression at column {column + 1}: expected {expected}, not {token or 'the end'}")


def _negated(test: Test) -> Test:
    return lambda scope: not test(scope)


def _unquote(token: str) -> str:
    if not token.startswith('"'):
        return token.strip("`")
    try:
        return msgspec.json.decode(token, type=str)
    except (msgspec.DecodeError, UnicodeError):
        raise Invalid(f"bad filter expression: the string {token!a} has a bad escape") from None


@cache
def _names(kind: type[msgspec.Struct]) -> dict[str, str]:
    return dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))


def _select(scope: Scope, selector: _Selector) -> Any:
    """A key that a map lacks gives None. A field that does not exist is a mistake."""
    value: Any = scope
    for step in selector:
        if value is scope or isinstance(value, msgspec.Struct):
            if step not in (fields := fields_of(value)):
                raise Invalid(f'bad filter expression: there is no field "{step}"{did_you_mean(step, fields)}')
            value = fields[step]
        elif isinstance(value, list | tuple):
            value = next((item for position, item in enumerate(value) if str(position) == step), None)
        else:
            value = fields_of(value).get(step)
    return value


def _equals(value: Any, text: str) -> bool:
    try:
        if isinstance(value, bool):
            return value is _BOOLEANS[text.lower()]
        if isinstance(value, int | float):
            return bool(value == type(value)(text))
    except (KeyError, ValueError):
        kind = "true or false" if isinstance(value, bool) else "a number"
        raise Invalid(f'bad filter expression: "{text}" is compared with {kind}') from None
    return bool(value == text)


def _containing(text: str) -> Callable[[Any], bool]:
    def check(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(_equals(each, text) for each in value)
        return isinstance(value, str | Mapping) and text in value

    return check
