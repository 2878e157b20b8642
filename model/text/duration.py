"""Durations as Go writes them: `1h30m`, `250ms`."""

import re
from decimal import Decimal

from yurt.runtime.units import HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND

_UNITS = {"ns": 1, "us": MICROSECOND, "µs": MICROSECOND, "ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR}
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"


def parse_duration(text: str) -> int:
    if len(text) > 100 or not re.fullmatch(rf"[-+]?(0|({_PART})+)", text):
        raise ValueError(f'"{text[:100]}" is not a duration, such as "30s" or "1h15m"')
    total_ns = int(sum(Decimal(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))
    if total_ns >= 2**63:
        raise ValueError(f'the duration "{text}" is too long')
    return -total_ns if text.startswith("-") else total_ns


def format_duration(duration_ns: int) -> str:
    if duration_ns <= 0:
        return "-" + format_duration(-duration_ns) if duration_ns else "0s"
    if duration_ns < SECOND:
        unit = next(unit for unit in ("ms", "µs", "ns") if duration_ns >= _UNITS[unit])
        return _count(duration_ns, unit)
    hours, minutes = divmod(duration_ns // MINUTE, 60)
    return (
        (f"{hours}h" if hours else "") + (f"{minutes}m" if hours or minutes else "") + _count(duration_ns % MINUTE, "s")
    )


def _count(duration_ns: int, unit: str) -> str:
    whole, rest = divmod(duration_ns, _UNITS[unit])
    return f"{Decimal(duration_ns) / _UNITS[unit]:f}{unit}" if rest else f"{whole}{unit}"
