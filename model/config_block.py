"""A block of the agent's config. Its fields are the settings that Yurt honours, and its tables say what of the rest."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct


class Fallback(NamedTuple):
    """What stands in for a value that cannot be read. For a guard, it is the closed position."""

    value: Any
    effect: str = "it has no effect"


class Rule(NamedTuple):
    test: Callable[[Any], object]
    words: str
    """What the error says, after the setting's name."""


class Block(Struct, kw_only=True):
    MEANINGLESS: ClassVar[str] = ""
    """These cannot matter, whatever their value, and pass without a word."""
    FIXED: ClassVar[Mapping[str, object]] = {}
    """Yurt always acts as if these had this value. Any other gets a warning."""
    UNSUPPORTED: ClassVar[str] = ""
    """These get a warning."""
    IS_OPEN: ClassVar[bool] = False
    """Any other name gets a warning too, and is not an error."""
    FALLBACKS: ClassVar[Mapping[str, Fallback]] = {}
    """For these, a bad value gets a warning, and is not an error."""
    RULES: ClassVar[Mapping[str, Rule]] = {}
    """What a value must meet, beyond its type."""
