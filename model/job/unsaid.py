"""Defaults that can be told from the same value, written out.

What a job file leaves out depends on the job's type, and on the blocks around it. A typed block has a value in every
field, so those that nobody gave are marked. No complete job holds one.
"""

from typing import TypeVar, cast

T = TypeVar("T", bool, int, str)


class _Number(int):
    pass


class _Text(str):
    pass


class _Switch(int):  # bool has no subclasses
    def __repr__(self) -> str:
        return repr(bool(self))


def unless_said(value: T) -> T:
    return cast(T, {bool: _Switch, int: _Number, str: _Text}[type(value)](value))


def is_unsaid(value: object) -> bool:
    return isinstance(value, _Number | _Text | _Switch)


def said(value: object) -> object:
    """The same value, without the mark."""
    return {_Switch: bool, _Number: int, _Text: str}[type(value)](value)
