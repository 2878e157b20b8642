"""The tree that the parser builds."""

from __future__ import annotations

from dataclasses import dataclass

from yurt.jobspec.number import Number
from yurt.jobspec.source import Place


@dataclass(slots=True)
class Expression:
    place: Place


@dataclass(slots=True)
class Literal(Expression):
    value: str | Number | bool | None


@dataclass(slots=True)
class Template(Expression):
    """A string with `${...}` or `%{...}` in it. An `if` directive is a `?` of two templates."""

    parts: list[str | Expression]


@dataclass(slots=True)
class Loop:
    """`for key, value in collection`."""

    key: str | None
    value: str
    collection: Expression


@dataclass(slots=True)
class For(Expression):
    """It makes a map if it has a key, and otherwise a list."""

    loop: Loop
    key: Expression | None
    value: Expression
    condition: Expression | None
    is_grouped: bool


@dataclass(slots=True)
class Repetition(Expression):
    """A `for` directive."""

    loop: Loop
    body: Template


@dataclass(slots=True)
class Call(Expression):
    name: str
    arguments: list[Expression]
    spreads_last: bool


@dataclass(slots=True)
class Splat(Expression):
    """`owner[*].a.b`, where `each` is `.a.b` applied to the name `SPLAT_ITEM`."""

    owner: Expression
    each: Expression


SPLAT_ITEM = "*"


@dataclass(slots=True)
class Parenthesized(Expression):
    inner: Expression


@dataclass(slots=True)
class Sequence(Expression):
    items: list[Expression]


@dataclass(slots=True)
class Mapping(Expression):
    items: list[tuple[Expression, Expression]]


@dataclass(slots=True)
class Name(Expression):
    name: str


@dataclass(slots=True)
class Member(Expression):
    """`owner.key` or `owner[key]`."""

    owner: Expression
    key: Expression
    end: int
    """The offset after it. A reference to something that only the node knows is kept as it was written."""


@dataclass(slots=True)
class Operation(Expression):
    """With one operand, two, or for `?`, three."""

    operator: str
    operands: list[Expression]


@dataclass(slots=True)
class Attribute:
    place: Place
    name: str
    value: Expression


@dataclass(slots=True)
class Block:
    place: Place
    name: str
    labels: list[str]
    body: Body


Body = list[Attribute | Block]
