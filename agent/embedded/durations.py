"""Durations as the embedded API takes them."""

import math
from datetime import timedelta

from yurt.model.errors import Invalid
from yurt.model.text.duration import parse_duration
from yurt.runtime.units import SECOND

Duration = str | float | timedelta
"""As in a job file, or in seconds."""


def duration_ns(duration: Duration) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, int | float) and math.isfinite(seconds):
        return round(seconds * SECOND)
    try:
        return parse_duration(str(duration))
    except ValueError as error:
        raise Invalid(f"{error}; a number of seconds or a timedelta will do too") from None
