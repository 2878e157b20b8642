"""IDs, times, sizes and counts, as people read them."""

import time
from datetime import UTC, datetime

from yurt.runtime.units import SECOND

MIB = 2**20
_SPANS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def short(identifier: str | None, verbose: bool) -> str:
    return (identifier or "")[: None if verbose else 8]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def moment(when: str | int | None) -> datetime | None:
    """From RFC 3339 or from nanoseconds. Go writes a time that is not set as the year 1."""
    if not when:
        return None
    found = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when // SECOND, UTC)
    return found if found.year > 1 else None


def date(when: str | int | None, otherwise: str = "N/A") -> str:
    found = moment(when)
    return found.astimezone().isoformat(timespec="seconds").replace("+00:00", "Z") if found else otherwise


def span(seconds: float) -> str:
    """In its two largest units."""
    parts: list[str] = []
    left = int(seconds)
    for unit, length in _SPANS:
        count, left = divmod(left, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def age(when: str | int | None, verbose: bool = False) -> str:
    if verbose or not (found := moment(when)):
        return date(when)
    seconds = time.time() - found.timestamp()
    return f"{span(seconds)} ago" if seconds > -1 else f"{span(-seconds)} from now"


def size(byte_count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if byte_count < 1024 or unit == "TiB":
            break
        byte_count /= 1024
    return f"{byte_count:.{1 if byte_count < 9.95 and unit != 'B' else 0}f} {unit}"
