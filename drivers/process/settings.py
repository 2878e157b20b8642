"""What each driver takes in the `config` of its `plugin` block, in the agent's config."""

import re

from yurt.model.config_block import Block, Fallback

_GUARDS = ("denied_host_uids", "denied_host_gids", "denied_envvars")


class ProcessSettings(Block, kw_only=True):
    """A guard is None if it could not be read."""

    IS_OPEN = True
    FALLBACKS = dict.fromkeys(_GUARDS, Fallback(None, "the driver runs no task"))
    denied_host_uids: str | None = ""
    denied_host_gids: str | None = ""
    denied_envvars: list[str] | None = []

    @property
    def unreadable(self) -> list[str]:
        return [name for name in _GUARDS if getattr(self, name) is None]


class RawExecSettings(ProcessSettings, kw_only=True):
    """They hold for `subprocess` too."""

    MEANINGLESS = "no_cgroups"  # the keeper needs none to find a task's processes
    FALLBACKS = {**ProcessSettings.FALLBACKS, "enabled": Fallback(False, "the driver is off")}
    enabled: bool | None = None


class ExecSettings(ProcessSettings, kw_only=True):
    FIXED = {"allow_caps": [], "default_pid_mode": "private", "default_ipc_mode": "private", "no_pivot_root": False}


def parse_ids(text: str) -> list[range] | None:
    """`0,100-199`, or None if it is not of that form."""
    spans = [re.fullmatch(r"([0-9]{1,20})(?:\s*-\s*([0-9]{1,20}))?", each.strip()) for each in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    return [] if not text.strip() else ranges if all(ranges) else None
