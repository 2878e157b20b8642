"""A recursive-descent parser for HCL, straight from the text.

Job files are HCL 2. Agent config is HCL 1, which is the `legacy` mode: keys may be quoted, items may share a line
or end in a comma, and `${` means nothing. JSON is also a legacy expression.
"""

import re
from functools import partial
from itertools import groupby

from yurt.jobspec import syntax
from yurt.jobspec.limits import TooLarge, located
from yurt.jobspec.number import parse_number
from yurt.jobspec.scanner import CURLY_QUOTES, Scanner
from yurt.jobspec.source import Place, Source
from yurt.jobspec.syntax import Attribute, Block, Body, Expression, Literal
from yurt.jobspec.templates import Mark, Piece, assemble
from yurt.model.errors import did_you_mean

_NAME = re.compile(r"[^\W\d][\w-]*")
_LEGACY_NAME = re.compile(r"[^\W\d][\w.-]*")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+|\.(?=[eE][-+]?[0-9]))?([eE][-+]?[0-9]+)?")
_DIGITS = re.compile(r"[0-9]{1,18}")
_DOT = re.compile(r"\.(?!\.)")
_FULL_SPLAT = re.compile(r"\[\s*\*\s*\]")
_FOR, _IN, _IF = (re.compile(rf"{word}(?![\w-])") for word in ("for", "in", "if"))
_HEREDOC = re.compile(r"<<(-?)([^\W\d][\w-]*)[ \t]*\n")
# Atomic groups, since `(...)++` matches too much before Python 3.11.5 (CPython issue 106052).
_QUOTED_TEXT = re.compile(r'(?>(?:[^"\\\n$%]+|\$(?!\$?\{)|%(?!%?\{))+)|[$%]')
_HEREDOC_TEXT = re.compile(r"(?>(?:[^\n$%]+|\$(?!\$?\{)|%(?!%?\{))+)\n?|[\n$%]")
_ESCAPE = re.compile(r'\\(?:([nrt"\\])|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))')
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|[<>+*/%-]")
_LOOSEST_FIRST = (("||",), ("&&",), ("==", "!="), ("<", "<=", ">", ">="), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {operator: level for level, operators in enumerate(_LOOSEST_FIRST) for operator in operators}
_KEYWORDS = {"true": True, "false": False, "null": None}
_DIRECTIVES = ("if", "else", "endif", "for", "endfor")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}


def parse(source: Source, *, legacy: bool = False) -> Body:
    return _Parser(source, legacy).body(opened=None)


def parse_expression(source: Source, *, legacy: bool = False) -> Expression:
    parser = _Parser(source, legacy)
    return parser.enclosed(parser.expression, "")


class _Parser(Scanner):
    def __init__(self, source: Source, legacy: bool) -> None:
        super().__init__(source, skips_lines=legacy)
        self._legacy = legacy

    # Structure.

    def body(self, opened: Place | None) -> Body:
        items: Body = []
        seen: dict[str, Place] = {}
        while self.skip(lines=True):
            if opened and self.take("}"):
                return items
            items.append(item := self._item())
            if self._legacy:
                self.take(",")
            elif isinstance(item, Attribute) and seen.setdefault(item.name, item.place) != item.place:
                raise item.place.error(f'"{item.name}" was already set, at {seen[item.name]}')
            elif self.peek() not in ("\n", ""):
                raise self.unexpected("a new line")
        if opened:
            raise opened.error('this block is never closed with "}"')
        return items

    def _item(self) -> Attribute | Block:
        self.count()
        place = self.place()
        if self.peek() == '"' and not self._legacy:
            raise place.error('a name cannot be quoted here; for such keys write a map, as in meta = { "a.b" = 1 }')
        name = self._label("an argument or a block")
        if self.take("="):
            return Attribute(place, name, self.expression())
        labels: list[str] = []
        while not self.take("{"):
            self.count()
            labels.append(self._label(f'"=" or "{{" after "{name}"' if not labels else '"{"'))
        is_one_line = not self._legacy and self.peek() not in ("\n", "")
        return Block(place, name, labels, self.nested(self._one_line if is_one_line else lambda: self.body(place)))

    def _one_line(self) -> Body:
        if self.take("}"):
            return []
        item = self._item()
        if isinstance(item, Block) or not self.take("}"):
            if self.peek() in tuple(CURLY_QUOTES):
                raise self.wrong_quote()
            raise item.place.error('a block on one line holds one argument and its "}"; start a new line after "{"')
        return [item]

    def _label(self, wanted: str) -> str:
        if self.peek() == '"':
            label = self._quoted()
            if not isinstance(label, Literal):
                raise label.place.error("a label cannot contain ${...}; a dynamic block can compute its labels")
            return str(label.value)
        return self._name(wanted, _LEGACY_NAME if self._legacy else _NAME)

    def _name(self, wanted: str = "a name", pattern: re.Pattern[str] = _NAME) -> str:
        if found := self.match(pattern):
            return found[0]
        raise self.unexpected(wanted)

    # Expressions.

    def expression(self) -> Expression:
        condition = self.nested(self._binary)
        if not self.take("?"):
            return condition
        if_true = self.nested(self.expression)
        self.expect(":")
        return syntax.Operation(condition.place, "?", [condition, if_true, self.nested(self.expression)])

    def _binary(self, lowest: int = 0) -> Expression:
        left = self._unary()
        while self.peek() and (found := _OPERATOR.match(self.text, self.at)) and _PRECEDENCE[found[0]] >= lowest:
            place, self.at = self.here(), found.end()
            left = syntax.Operation(place, found[0], [left, self._binary(_PRECEDENCE[found[0]] + 1)])
        return left

    def _unary(self) -> Expression:
        self.count()
        if (sign := self.peek()) in ("-", "!"):
            place = self.here()
            self.at += 1
            return syntax.Operation(place, sign, [self.nested(self._unary)])
        return self._primary() if self._legacy else self._members(self._primary())

    def _members(self, value: Expression) -> Expression:
        while self.peek() in ("[", "."):
            self.count()
            place = self.here()
            item = syntax.Name(place, syntax.SPLAT_ITEM)
            if self.match(_FULL_SPLAT):
                return syntax.Splat(value.place, value, self.nested(partial(self._members, item)))
            if self.take("["):
                value = syntax.Member(value.place, value, self.enclosed(self.expression, "]"), self.at)
            elif not self.match(_DOT):
                break
            elif self.take("*"):  # the older splat takes in only dots: an index after it applies to the result
                each: Expression = item
                while self.match(_DOT):
                    each = self._attribute(each, self.here())
                value = syntax.Splat(value.place, value, each)
            else:
                value = self._attribute(value, place)
        return value

    def _attribute(self, owner: Expression, place: Place) -> Expression:
        self.count()
        key = Literal(place, int(found[0]) if (found := self.match(_DIGITS)) else self._name())
        return syntax.Member(owner.place, owner, key, self.at)

    def _primary(self) -> Expression:
        place = self.place()
        if self.peek() == '"':
            return self._quoted()
        if found := self.match(_NUMBER):
            try:
                return Literal(place, parse_number(found[0]))
            except TooLarge as error:
                raise located(error, place) from None
        if found := self.match(_NAME):
            if not self._legacy and self.take("("):
                return syntax.Call(place, found[0], *self.enclosed(self._arguments, ")"))
            return Literal(place, _KEYWORDS[found[0]]) if found[0] in _KEYWORDS else syntax.Name(place, found[0])
        if found := self.match(_HEREDOC):
            return self._heredoc(place, found[2], indented=bool(found[1]))
        if self.take("("):
            return syntax.Parenthesized(place, self.enclosed(self.expression, ")"))
        if self.take("["):
            if self._starts_for():
                return self.enclosed(lambda: self._for(place, has_keys=False), "]")
            return syntax.Sequence(place, self.enclosed(self._items, "]"))
        if self.take("{"):
            if self._starts_for():
                return self.enclosed(lambda: self._for(place, has_keys=True), "}")
            return syntax.Mapping(place, self.enclosed(self._pairs, "}", skips_lines=self._legacy))
        raise self.unexpected("a value")

    def _arguments(self) -> tuple[list[Expression], bool]:
        arguments = []
        while self.peek() != ")":
            arguments.append(self.expression())
            if self.take("..."):
                return arguments, True
            if not self.take(",") and self.peek() != ")":
                raise self.unexpected('"," or ")"')
        return arguments, False

    def _items(self) -> list[Expression]:
        items = []
        while self.peek() != "]":
            items.append(self.expression())
            if not self.take(",") and self.peek() != "]":
                raise self.unexpected('"," or "]"')
        return items

    def _pairs(self) -> list[tuple[Expression, Expression]]:
        pairs = []
        while self.skip(lines=True) != "}":
            key = self._key()
            if not self.take("=") and not self.take(":"):
                raise self.unexpected('"="')
            pairs.append((key, self.expression()))
            if not self.take(",") and not self._legacy and self.peek() not in ("\n", "}"):
                raise self.unexpected('",", a new line or "}"')
        return pairs

    def _key(self) -> Expression:
        match key := self.expression():
            case syntax.Name(place, name):
                return Literal(place, name)
            case Literal(place, None):
                return Literal(place, "null")
            case syntax.Member(place, key=Literal()):
                raise place.error("put this key in quotes if it is text, or in parentheses if it is a reference")
        return key

    def _starts_for(self) -> bool:
        self.skip(lines=True)
        return not self._legacy and bool(self.match(_FOR))

    def _for(self, place: Place, *, has_keys: bool) -> Expression:
        loop = self._loop()
        self.expect(":")
        key = self.expression() if has_keys else None
        if has_keys:
            self.expect("=>")
        value, is_grouped = self.expression(), has_keys and self.take("...")
        return syntax.For(place, loop, key, value, self.expression() if self.match(_IF) else None, is_grouped)

    def _loop(self) -> syntax.Loop:
        first = self._name()
        key, value = (first, self._name()) if self.take(",") else (None, first)
        self._name('"in"', _IN)
        return syntax.Loop(key, value, self.expression())

    # Strings.

    def _quoted(self) -> Expression:
        place, pieces = self.place(), list[Piece]()
        self.at += 1
        while (char := self.text[self.at : self.at + 1]) != '"':
            if char in ("", "\n"):
                if (curly := max(self.text.rfind(quote, place.offset, self.at) for quote in CURLY_QUOTES)) >= 0:
                    self.at = curly
                    raise self.wrong_quote()
                raise place.error("this string is not closed on its line; for several lines, use a <<EOF heredoc")
            pieces.append(self._escape() if char == "\\" else self._piece(_QUOTED_TEXT))
        self.at += 1
        return assemble(place, _with_texts_joined(pieces))

    def _escape(self) -> str:
        self.count()
        if self._legacy and self.text.startswith("\\/", self.at):
            self.at += 2
            return "/"
        found = _ESCAPE.match(self.text, self.at)
        number = int(found[2] or found[3] or "0", 16) if found else 0
        if not found or number > 0x10FFFF or 0xD800 <= number <= 0xDFFF:
            raise self.here().error("this is not a valid escape; for a backslash itself, write \\\\")
        self.at = found.end()
        return _ESCAPED[found[1]] if found[1] else chr(number)

    def _heredoc(self, place: Place, marker: str, *, indented: bool) -> Expression:
        end, pieces = re.compile(rf"[^\S\n]*+{re.escape(marker)}[^\S\n]*+(?=\n|\Z)"), list[Piece]()
        while not (found := end.match(self.text, self.at)):
            line: list[Piece] = []
            while not line or not (isinstance(line[-1], str) and line[-1].endswith("\n")):
                if self.at >= len(self.text):
                    raise place.error(f"this heredoc is never closed with {marker}")
                line.append(self._piece(_HEREDOC_TEXT))
            pieces += _with_texts_joined(line)
        self.at = found.end()
        return assemble(place, pieces, indented=indented)

    def _piece(self, plain_text: re.Pattern[str]) -> Piece:
        self.count()
        if not self._legacy:
            if self.text.startswith(("$${", "%%{"), self.at):
                self.at += 3
                return self.text[self.at - 2 : self.at]
            if self.text.startswith(("${", "%{"), self.at):
                return self.enclosed(self._mark, "}")
        found = plain_text.match(self.text, self.at)
        assert found
        self.at = found.end()
        return found[0]

    def _mark(self) -> Mark:
        place, is_directive = self.here(), self.text[self.at] == "%"
        strips_before = self.text.startswith("~", self.at + 2)
        self.at += 2 + strips_before
        keyword = ""
        if is_directive and (keyword := found[0] if (found := self.match(_NAME)) else "") not in _DIRECTIVES:
            hint = did_you_mean(keyword, _DIRECTIVES) or "; for the text %{, write %%{"
            raise place.error(f'there is no directive "{keyword}"{hint}')
        content = self._loop() if keyword == "for" else self.expression() if keyword in ("", "if") else None
        if not is_directive and self.peek() == ":":
            raise place.error("this is not an HCL expression; to pass ${...} on to a shell, write $${...}")
        return Mark(place, keyword, content, strips_before, self.take("~"))


def _with_texts_joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for is_text, alike in groupby(pieces, lambda piece: isinstance(piece, str)):
        run = list(alike)
        joined += ["".join(map(str, run))] if is_text else run
    return joined
