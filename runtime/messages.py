"""What actors send each other."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from yurt.runtime.errors import YurtError

R = TypeVar("R")


class Message(msgspec.Struct, frozen=True, tag=True):
    """Tagged with its class's name, so that it can also cross a socket."""


class Ask(Message, Generic[R], frozen=True):
    """A message whose answer is an `R`."""


class Reply(Generic[R]):
    """The way back to an asker. Only the first answer counts."""

    __slots__ = ("_deliver", "on_abandon", "owed_by")

    def __init__(self, deliver: Callable[[R | YurtError], None]) -> None:
        self._deliver: Callable[[R | YurtError], None] | None = deliver
        self.owed_by: dict[Reply[R], None] | None = None
        self.on_abandon: Callable[[], None] | None = None

    @property
    def is_open(self) -> bool:
        return self._deliver is not None

    def send(self, answer: R | YurtError) -> None:
        if deliver := self._close():
            deliver(answer)

    def abandon(self) -> None:
        """The asker no longer waits."""
        on_abandon = self.on_abandon
        if self._close() and on_abandon:
            on_abandon()

    def _close(self) -> Callable[[R | YurtError], None] | None:
        if self.owed_by is not None:
            self.owed_by.pop(self, None)
        deliver, self._deliver, self.owed_by, self.on_abandon = self._deliver, None, None, None
        return deliver
