"""The `options` map of the client block."""

from collections.abc import Mapping

from yurt.drivers.process import raw_exec

_OLD_NAMES = {"allowlist": "whitelist", "denylist": "blacklist"}
_LISTS = ("driver.allowlist", "driver.denylist", "env.denylist", "user.denylist", "user.checked_drivers")
_FINGERPRINTS = {"arch", "cgroup", "cpu", "host", "memory", "network", "nomad", "signal", "storage"}
"""Of Nomad's, those whose facts a node always gathers."""


def listed(options: Mapping[str, str], name: str) -> list[str] | None:
    """The items under this name and its older spelling. None if neither is there."""
    texts = [options[each] for each in _spellings(name) if each in options]
    return [item.strip() for text in texts for item in text.split(",") if item.strip()] if texts else None


def objection(name: str, value: str) -> str:
    """What a warning has to say of an option, after its name. Empty if it is honoured, or cannot matter."""
    items = set(listed({name: value}, name) or ())
    if name == raw_exec.SWITCH:
        return (
            ""
            if value in (*raw_exec.ON, "false", "0")
            else f'must be true or false, not "{value}", so it counts as false'
        )
    if name in _spellings("fingerprint.denylist"):
        unwanted = _FINGERPRINTS & items
    elif name in _spellings("fingerprint.allowlist"):
        unwanted = _FINGERPRINTS - items if items else set()
    else:
        return "" if any(name in _spellings(each) for each in _LISTS) else "is not supported, and has no effect"
    return f"cannot switch off {', '.join(sorted(unwanted))}" if unwanted else ""


def _spellings(name: str) -> list[str]:
    subject, _, kind = name.rpartition(".")
    return [name, f"{subject}.{_OLD_NAMES[kind]}"] if kind in _OLD_NAMES else [name]
