"""The tree that the parser builds."""

from __future__ import annotations

from dataclasses import dataclass

from yurt.jobspec.source import Place


@dataclass(slots=True)
class Expression:
    place: Place


@dataclass(slots=True)
class Literal(Expression):
    value: str | int | float | bool | None


@dataclass(slots=True)
class Template(Expression):
    """A string with `${...}` in it."""

    parts: list[str | Expression]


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
