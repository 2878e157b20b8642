"""Functions on RFC 3339 timestamps."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from yurt.jobspec.binding import as_duration
from yurt.jobspec.limits import check_items
from yurt.jobspec.values import describe

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)", re.ASCII)
_TOKEN = re.compile(r"''|'(?>((?:[^']+|'')*))(')?|([A-Za-z])\3*")
# Not from the locale: a job file means the same everywhere.
_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
)  # fmt: skip
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _parse(timestamp: str) -> datetime:
    if not _TIMESTAMP.fullmatch(timestamp):
        raise ValueError(f'{describe(timestamp)} is not a timestamp such as "2024-02-29T07:05:00Z"')
    return datetime.fromisoformat(timestamp)


def timestamp_text(when: datetime) -> str:
    return when.isoformat(timespec="seconds").replace("+00:00", "Z")


def _timeadd(timestamp: str, duration: str) -> str:
    return timestamp_text(_parse(timestamp) + timedelta(microseconds=as_duration(duration) // 1000))


def _parts(when: datetime) -> dict[str, str]:
    month, weekday, half = _MONTHS[when.month - 1], _WEEKDAYS[when.weekday()], "AM" if when.hour < 12 else "PM"
    offset = when.isoformat()[-6:]
    compact, is_utc = offset.replace(":", ""), not when.utcoffset()
    numbers = {
        "M": when.month, "D": when.day, "h": when.hour, "H": when.hour % 12 or 12, "m": when.minute, "s": when.second,
    }  # fmt: skip
    return {letter * width: str(number).zfill(width) for letter, number in numbers.items() for width in (1, 2)} | {
        "YYYY": f"{when.year:04}", "YY": f"{when.year % 100:02}", "MMMM": month, "MMM": month[:3], "EEEE": weekday,
        "EEE": weekday[:3], "AA": half, "aa": half.lower(), "ZZZZZ": offset, "ZZZZ": compact,
        "ZZZ": "UTC" if is_utc else compact, "Z": "Z" if is_utc else offset, "''": "'",
    }  # fmt: skip


def _formatdate(spec: str, timestamp: str) -> str:
    parts = _parts(_parse(timestamp))

    def replacement(token: re.Match[str]) -> str:
        if token[0] in parts:
            return parts[token[0]]
        if not token[2]:
            raise ValueError(f"{describe(token[0])} is no part of a date; put plain letters between single quotes")
        return token[1].replace("''", "'")

    check_items(len(spec))
    return _TOKEN.sub(replacement, spec)


FUNCTIONS: dict[str, Callable[..., Any]] = {"formatdate": _formatdate, "timeadd": _timeadd}
