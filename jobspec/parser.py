"""A recursive-descent parser for HCL, straight from the text.

Job files are HCL 2. Agent config is HCL 1, which is the `legacy` mode: keys may be quoted, items may share a line
or end in a comma, and `${` means nothing. JSON is also a legacy expression.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from yurt.jobspec import syntax
from yurt.jobspec.source import Place, Source
from yurt.jobspec.syntax import Attribute, Block, Body, Expression, Literal
from yurt.model.errors import Invalid

T = TypeVar("T")

MAX_DEPTH = 64

_COMMENT = r"(?:#|//)[^\n]*|/\*.*?\*/"
_SPACE = re.compile(rf"(?:[ \t\r]+|{_COMMENT})*", re.DOTALL)
_SPACE_AND_LINES = re.compile(rf"(?:[ \t\r\n]+|{_COMMENT})*", re.DOTALL)
_NAME = re.compile(r"[^\W\d][\w-]*")
_LEGACY_NAME = re.compile(r"[^\W\d][\w.-]*")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DIGITS = re.compile(r"[0-9]{1,18}")
_HEREDOC = re.compile(r"<<(-?)([^\W\d][\w-]*)[ \t]*\n")
_PLAIN_TEXT = re.compile(r'[^"\\\n$%]+')
_ESCAPE = re.compile(r'\\(?:([nrt"\\])|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))')
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|[<>+*/%-]")
_PRECEDENCE = {
    "||": 1,
    "&&": 2,
    "==": 3,
    "!=": 3,
    "<": 4,
    "<=": 4,
    ">": 4,
    ">=": 4,
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "%": 6,
}
_KEYWORDS = {"true": True, "false": False, "null": None}
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_WRONG_QUOTES = dict.fromkeys("\u201c\u201d\u201e\u2018\u2019", "a curly quote") | {"'": "a single quote"}


def parse(source: Source, *, legacy: bool = False) -> Body:
    return _Parser(source, legacy).body(opened=None)


def parse_expression(source: Source, *, legacy: bool = False) -> Expression:
    parser = _Parser(source, legacy)
    return parser.enclosed(parser.expression, "")


class _Parser:
    def __init__(self, source: Source, legacy: bool) -> None:
        self._source, self._text, self._legacy = source, source.text, legacy
        self._at = self._depth = 0
        self._skips_lines = legacy  # as inside brackets

    # Structure.

    def body(self, opened: Place | None) -> Body:
        items: Body = []
        seen: dict[str, Place] = {}
        while True:
            self._skip(lines=True)
            if self._at == len(self._text):
                if opened:
                    raise opened.error('this block is never closed with "}"')
                return items
            if opened and self._take("}"):
                return items
            items.append(item := self._item())
            if (
                isinstance(item, Attribute)
                and not self._legacy
                and seen.setdefault(item.name, item.place) != item.place
            ):
                raise item.place.error(f'"{item.name}" was already set, at {seen[item.name]}')
            if self._legacy:
                self._take(",")
            elif self._peek() not in ("\n", "}", ""):
                raise self._unexpected("a new line")

    def _item(self) -> Attribute | Block:
        place = self._place()
        if self._peek() == '"' and not self._legacy:
            raise place.error('a name cannot be quoted here; for such keys write a map, as in meta = { "a.b" = 1 }')
        name = self._label("an argument or a block")
        if self._take("="):
            return Attribute(place, name, self.expression())
        labels: list[str] = []
        while not self._take("{"):
            labels.append(self._label(f'"=" or "{{" after "{name}"' if not labels else '"{"'))
        return Block(place, name, labels, self._nested(lambda: self.body(place)))

    def _label(self, wanted: str) -> str:
        if self._peek() == '"':
            label = self._quoted()
            if not isinstance(label, Literal):
                raise label.place.error("a label cannot contain ${...}")
            return str(label.value)
        if found := self._match(_LEGACY_NAME if self._legacy else _NAME):
            return found[0]
        raise self._unexpected(wanted)

    # Expressions.

    def expression(self) -> Expression:
        condition = self._nested(lambda: self._binary(1))
        if not self._take("?"):
            return condition
        if_true = self._nested(self.expression)
        self._expect(":")
        return syntax.Operation(condition.place, "?", [condition, if_true, self._nested(self.expression)])

    def enclosed(self, parse: Callable[[], T], closer: str, *, skips_lines: bool = True) -> T:
        outer, self._skips_lines = self._skips_lines, skips_lines
        result = parse()
        self._skip(lines=True)
        if not (self._take(closer) if closer else self._at == len(self._text)):
            raise self._unexpected(f'"{closer}"' if closer else "the end")
        self._skips_lines = outer
        return result

    def _binary(self, lowest: int) -> Expression:
        left = self._unary()
        while self._peek() and (found := _OPERATOR.match(self._text, self._at)) and _PRECEDENCE[found[0]] >= lowest:
            place, self._at = self._place(), found.end()
            left = syntax.Operation(place, found[0], [left, self._binary(_PRECEDENCE[found[0]] + 1)])
        return left

    def _unary(self) -> Expression:
        if (sign := self._peek()) in ("-", "!"):
            place = self._place()
            self._at += 1
            return syntax.Operation(place, sign, [self._nested(self._unary)])
        value = self._primary()
        while not self._legacy:
            place = self._place()
            if self._text.startswith((".*", "[*"), self._at):
                raise place.error("splat expressions are not supported")
            if self._take("["):
                key = self.enclosed(self.expression, "]")
            elif self._take("."):
                if not (found := self._match(_NAME) or self._match(_DIGITS)):
                    raise self._unexpected("a name")
                key = Literal(place, found[0])
            else:
                break
            value = syntax.Member(value.place, value, key, self._at)
        return value

    def _primary(self) -> Expression:
        place = self._place()
        if self._peek() == '"':
            return self._quoted()
        if found := self._match(_HEREDOC):
            return self._heredoc(place, found[2], indented=bool(found[1]))
        if found := self._match(_NUMBER):
            if len(found[0]) > 40 or abs(float(found[0])) > 1e300:
                raise place.error("this number is too large")
            return Literal(place, float(found[0]) if found[1] or found[2] else int(found[0]))
        if found := self._match(_NAME):
            if self._text.startswith("(", self._at):
                raise place.error(f'functions such as "{found[0]}" are not supported')
            return Literal(place, _KEYWORDS[found[0]]) if found[0] in _KEYWORDS else syntax.Name(place, found[0])
        if self._take("("):
            return self.enclosed(self.expression, ")")
        if self._take("["):
            return syntax.Sequence(place, self.enclosed(self._items, "]"))
        if self._take("{"):
            return syntax.Mapping(place, self.enclosed(self._pairs, "}", skips_lines=self._legacy))
        raise self._unexpected("a value")

    def _items(self) -> list[Expression]:
        self._refuse_for()
        items = []
        while self._peek() != "]":
            items.append(self.expression())
            if not self._take(",") and self._peek() != "]":
                raise self._unexpected('"," or "]"')
        return items

    def _pairs(self) -> list[tuple[Expression, Expression]]:
        self._refuse_for()
        pairs = []
        while self._skip(lines=True) != "}":
            is_bare, key = self._peek() != "(", self.expression()
            if not self._take("=") and not self._take(":"):
                raise self._unexpected('"="')
            pairs.append(
                (Literal(key.place, key.name) if is_bare and isinstance(key, syntax.Name) else key, self.expression())
            )
            if not self._take(",") and not self._legacy and self._peek() not in ("\n", "}"):
                raise self._unexpected('",", a new line or "}"')
        return pairs

    def _refuse_for(self) -> None:
        self._skip(lines=True)
        if re.compile(r"for\s+\w").match(self._text, self._at):
            raise self._place().error("for expressions are not supported")

    # Strings.

    def _quoted(self) -> Expression:
        place, parts = self._place(), list[str | Expression]()
        self._at += 1
        while (char := self._text[self._at : self._at + 1]) != '"':
            if char in ("", "\n"):
                raise place.error("this string is not closed on its line; for several lines, use a <<EOF heredoc")
            parts.append(self._escape() if char == "\\" else self._template_piece())
        self._at += 1
        return _joined(place, parts)

    def _escape(self) -> str:
        if self._legacy and self._text.startswith("\\/", self._at):
            self._at += 2
            return "/"
        found = _ESCAPE.match(self._text, self._at)
        number = int(found[2] or found[3] or "0", 16) if found else 0
        if not found or number > 0x10FFFF or 0xD800 <= number <= 0xDFFF:
            raise Place(self._source, self._at).error("this is not a valid escape; for a backslash itself, write \\\\")
        self._at = found.end()
        return _ESCAPED[found[1]] if found[1] else chr(number)

    def _template_piece(self) -> str | Expression:
        start = self._at
        if not self._legacy:
            if self._text.startswith(("$${", "%%{"), start):
                self._at += 3
                return self._text[start + 1 : self._at]
            if self._text.startswith("%{", start):
                raise Place(self._source, start).error(
                    "template directives are not supported; for the text %{, write %%{"
                )
            if self._text.startswith("${", start):
                self._at += 2
                return self.enclosed(self.expression, "}")
        found = _PLAIN_TEXT.match(self._text, start)
        self._at = found.end() if found else start + 1
        return self._text[start : self._at]

    def _heredoc(self, place: Place, marker: str, *, indented: bool) -> Expression:
        end, lines = re.compile(rf"[ \t]*{re.escape(marker)}[ \t]*(?=\n|\Z)"), list[list[str | Expression]]()
        while not (found := end.match(self._text, self._at)):
            lines.append(line := list[str | Expression]())
            while not line or line[-1] != "\n":
                if self._at >= len(self._text):
                    raise place.error(f"this heredoc is never closed with {marker}")
                line.append(self._template_piece())
        self._at = found.end()
        if indented:
            _dedent(lines)
        return _joined(place, [part for line in lines for part in line])

    # Characters.

    def _nested(self, parse: Callable[[], T]) -> T:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._place().error(f"this is nested more than {MAX_DEPTH} deep")
        result = parse()
        self._depth -= 1
        return result

    def _skip(self, *, lines: bool) -> str:
        """Returns the next character."""
        found = (_SPACE_AND_LINES if lines else _SPACE).match(self._text, self._at)
        assert found
        self._at = found.end()
        if self._text.startswith("/*", self._at):
            raise Place(self._source, self._at).error("this comment is never closed with */")
        return self._text[self._at : self._at + 1]

    def _peek(self) -> str:
        return self._skip(lines=self._skips_lines)

    def _place(self) -> Place:
        self._peek()
        return Place(self._source, self._at)

    def _take(self, char: str) -> bool:
        found = self._peek() == char
        self._at += found
        return found

    def _expect(self, char: str) -> None:
        if not self._take(char):
            raise self._unexpected(f'"{char}"')

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._peek()
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _unexpected(self, wanted: str) -> Invalid:
        char = self._peek()
        if char in _WRONG_QUOTES:
            return self._place().error(f'{char} is {_WRONG_QUOTES[char]}; strings need the plain double quote "')
        found = {"": "the end of the file", "\n": "the end of the line"}.get(char) or (
            f'"{char}"' if char.isprintable() else f"the character U+{ord(char):04X}"
        )
        return self._place().error(f"expected {wanted}, but found {found}")


def _dedent(lines: list[list[str | Expression]]) -> None:
    written = [line for line in lines if not all(isinstance(part, str) and part.isspace() for part in line)]
    starts = [line[0] if isinstance(line[0], str) else "" for line in written]
    indent = min((len(start) - len(start.lstrip(" \t")) for start in starts), default=0)
    for line, start in zip(written, starts, strict=True):
        if indent:
            line[0] = start[indent:]


def _joined(place: Place, parts: list[str | Expression]) -> Expression:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return Literal(place, "".join(texts))
    # A string that is nothing but one `${...}` has that value, whatever its type.
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Expression) else syntax.Template(place, parts)
