"""The base of every record, and how its field names become Nomad's."""

from datetime import UTC, datetime, timedelta

import msgspec

_ACRONYMS = {word.lower(): word for word in ("CPU", "DNS", "GRPC", "HTTP", "ID", "IDs", "IP", "MB", "TG", "TLS")}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def wire_name(field: str) -> str:
    """`job_id` is `JobID`, and `delay_ns` is `Delay`."""
    return "".join(_ACRONYMS.get(word) or word.capitalize() for word in field.removesuffix("_ns").split("_"))


class Record(msgspec.Struct, frozen=True, rename=wire_name, gc=False):
    """Immutable, and so free of cycles: Python's collector need not track it.

    The wire names are also the stored names. Renaming one, or changing a default, changes the data format.
    """


def moment(time_ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_ns // 1000)


def nanoseconds(when: datetime) -> int:
    return (when - _EPOCH) // _MICROSECOND * 1000
