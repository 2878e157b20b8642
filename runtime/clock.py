"""The cluster's clock: the time of day, and one heap of deadlines.

Deadlines are kept in elapsed time, so setting the host's date neither fires nor delays them.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable

from yurt.runtime.units import SECOND

VIRTUAL_EPOCH_NS = 1_767_225_600 * SECOND  # 2026-01-01T00:00:00Z
_SMALLEST_SWEEP = 1024


class Timer:
    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Clock:
    """Real time. However many timers there are, the event loop holds one."""

    def __init__(self) -> None:
        self._deadlines: list[tuple[int, int, Timer]] = []
        self._order = itertools.count()
        self._sweep_at = _SMALLEST_SWEEP
        self._alarm: asyncio.TimerHandle | None = None

    def now_ns(self) -> int:
        return time.time_ns()

    def after(self, delay_ns: int, action: Callable[[], None]) -> Timer:
        if len(self._deadlines) >= self._sweep_at:
            self._sweep()
        timer = Timer(action)
        heapq.heappush(self._deadlines, (self._elapsed_ns() + max(delay_ns, 0), next(self._order), timer))
        if self._deadlines[0][2] is timer:
            self._set_alarm()
        return timer

    def close(self) -> None:
        self._deadlines.clear()
        self._set_alarm()

    def _elapsed_ns(self) -> int:
        return time.monotonic_ns()

    def _sweep(self) -> None:
        """Drop cancelled timers, which would otherwise pile up until their deadlines."""
        self._deadlines = [entry for entry in self._deadlines if entry[2].action]
        heapq.heapify(self._deadlines)
        self._sweep_at = max(_SMALLEST_SWEEP, 2 * len(self._deadlines))

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if self._deadlines:
            delay_ns = self._deadlines[0][0] - self._elapsed_ns()
            self._alarm = asyncio.get_running_loop().call_later(delay_ns / SECOND, self._fire_due)

    def _fire_due(self) -> None:
        elapsed_ns = self._elapsed_ns()
        while self._deadlines and self._deadlines[0][0] <= elapsed_ns:
            if action := heapq.heappop(self._deadlines)[2].action:
                action()
        self._set_alarm()


class VirtualClock(Clock):
    """Time that moves only when it is told to. The event loop's own timers are untouched."""

    def __init__(self) -> None:
        super().__init__()
        self._now_ns = VIRTUAL_EPOCH_NS

    def now_ns(self) -> int:
        return self._now_ns

    def step(self, limit_ns: int) -> bool:
        """Jump to the next deadline and fire it. With none up to `limit_ns`, jump there and return False."""
        due = bool(self._deadlines) and self._deadlines[0][0] <= limit_ns
        self._now_ns = self._deadlines[0][0] if due else limit_ns
        self._fire_due()
        return due

    def _elapsed_ns(self) -> int:
        return self._now_ns

    def _set_alarm(self) -> None:
        """There is no alarm: `step` fires the timers."""
