"""What a driver says to the keeper link."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from yurt.runtime.messages import Message

if TYPE_CHECKING:
    from yurt.runtime.actor import Ref


class Request(Message, frozen=True):
    """One of the keeper's requests. A `listener` gets the task's events from then on."""

    name: str
    arguments: dict[str, Any]
    listener: "Ref | None" = None


class Subscribe(Message, frozen=True):
    """`tell` gets why no task can start or stop, or an empty text: now, and whenever that changes."""

    key: Hashable
    tell: Callable[[str], None]
