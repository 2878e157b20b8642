"""The recorder: keeps a durable node's record on its disk. Changes that come during one write gather for the next."""

import copy
import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING

import anyio

from yurt.actors.client.node.record import NodeRecord
from yurt.runtime.actor import Actor
from yurt.runtime.errors import Unavailable
from yurt.runtime.messages import Ask, Message, Reply
from yurt.runtime.units import SECOND

if TYPE_CHECKING:
    from yurt.actors.client.node.record_file import RecordFile

log = logging.getLogger("yurt")


class Save(Ask[None], frozen=True):
    """These allocations have changed or gone. If it fails, the recorder goes on trying by itself."""

    alloc_ids: Collection[str] = ()
    insists: bool = False
    """It is answered only once it has succeeded."""


class _Written(Message, frozen=True):
    replies: dict[Reply[None], bool]
    error: Unavailable | None


class _Again(Message, frozen=True):
    pass


class Recorder(Actor):
    answers = (Save,)

    def __init__(self, record: NodeRecord, file: "RecordFile", thread: anyio.CapacityLimiter) -> None:
        """`thread` has room for one, so that no write can overtake that of a recorder which has crashed."""
        self._record, self._file, self._thread = record, file, thread
        self._changed: set[str] = set()
        self._waiting: dict[Reply[None], bool] = {}  # True for those that insist
        self._insisting: dict[Reply[None], bool] = {}
        self._is_writing = self._is_in_step = self._is_failing = False

    def receive(self, message: Message) -> None:
        match message:
            case Save(alloc_ids, insists):
                self._changed.update(alloc_ids)
                self._waiting[self.defer()] = insists
            case _Written(replies, error):
                if error and not self._is_failing:
                    log.warning("%s; after a restart, this node may need a server to look after its tasks", error)
                self._is_writing, self._is_in_step, self._is_failing = False, not error, bool(error)
                self._insisting = {reply: True for reply, insists in replies.items() if insists and error}
                for reply in (each for each in replies if each not in self._insisting):
                    reply.send(error)
                if error:
                    self.set_timer("again", SECOND, _Again())
            case _Again():
                self._waiting[Reply(lambda _: None)] = False

    def drained(self) -> None:
        if not self._waiting or self._is_writing:
            return
        record = self._record
        holdings = {
            each: record.holdings.get(each) for each in (self._changed if self._is_in_step else record.holdings)
        }
        changes = {name: copy.copy(each) if each and not each.is_settled else None for name, each in holdings.items()}
        write = partial(
            self._file.write, record.cluster or "", record.contact_due_ns, changes, whole=not self._is_in_step
        )
        self.beside(partial(self._write, write, self._insisting | self._waiting))
        self._changed, self._waiting, self._is_writing = set(), {}, True

    async def _write(self, write: Callable[[], None], replies: dict[Reply[None], bool]) -> _Written:
        try:
            await self.runtime.in_thread(write, self._thread)
        except Unavailable as error:
            return _Written(replies, error)
        return _Written(replies, None)
