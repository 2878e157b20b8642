"""The guards that a `plugin` block can set on processes."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from yurt.model.config_block import Block, Fallback, Rule

_GUARDS = ("denied_host_uids", "denied_host_gids", "denied_envvars")


def parse_ids(text: str) -> list[range] | None:
    """`0,100-199`, or None if it is not of that form."""
    spans = [re.fullmatch(r"([0-9]{1,20})(?:\s*-\s*([0-9]{1,20}))?", each.strip()) for each in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    return [] if not text.strip() else ranges if all(ranges) else None


def without(env: Mapping[str, str], patterns: Collection[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not any(fnmatchcase(name, each) for each in patterns)}


class ProcessSettings(Block, kw_only=True):
    """A guard is None if it could not be read."""

    FALLBACKS = dict.fromkeys(_GUARDS, Fallback(None, "the driver runs no task"))
    RULES = dict.fromkeys(
        _GUARDS[:2], Rule(lambda text: parse_ids(text) is not None, 'must be IDs and ranges, such as "0,100-199"')
    )
    denied_host_uids: str | None = ""
    denied_host_gids: str | None = ""
    denied_envvars: list[str] | None = []

    @property
    def unreadable(self) -> list[str]:
        return [name for name in _GUARDS if getattr(self, name) is None]
