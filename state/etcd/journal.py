"""The journal in etcd. `docs/storage.md` describes its keys.

Every write is a transaction on the condition that its term still lasts, and doing one twice changes nothing. So a write
whose answer is lost is sent again. If its outcome stays unknown, the term ends: that keeps it from landing later, and
the next leader reads whether it did.

An entry is stored in pieces that each fit a request, and counts once its last piece is there.
"""

import contextlib
import logging
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import anyio
import anyio.to_thread
import msgspec
import tenacity

from yurt.model.wire.decode import Json
from yurt.state.codec import FORMAT_VERSION
from yurt.state.etcd.election import LEADER_KEY
from yurt.state.etcd.gateway import Compacted, Denied, EtcdSettings, Gateway, Item, Span, Unreachable, under
from yurt.state.journal import InDoubt, StorageError, Stored

R = TypeVar("R")

log = logging.getLogger("yurt")

KEYS_VERSION = 1

_PIECE_BYTES = 2**19  # a third of what etcd takes in one request
_TIMEOUT_SECONDS = 3
_PATIENCE_SECONDS = 10
_LOG = under("log")


class Behind(StorageError):
    """The log does not go on from where its reader is, who must open the journal again."""


class Term:
    """One server's time as the leader."""

    def __init__(self, number: int) -> None:
        self.number, self.ended, self.why = number, anyio.Event(), ""

    def end(self, why: str) -> None:
        self.why = self.why or why
        self.ended.set()


class _Format(msgspec.Struct, frozen=True):
    keys: int
    entries: int


class _Base(msgspec.Struct, frozen=True):
    """The snapshot that the log goes on from."""

    index: int = 1
    folder: str = "snapshot/0"
    parts: int = 0
    size_bytes: int = 0


class EtcdJournal:
    def __init__(self, settings: EtcdSettings) -> None:
        self._etcd, self._compacts = Gateway(settings, _TIMEOUT_SECONDS), settings.compacts
        self.term = Term(0)
        """Under which it writes."""
        self._start_from(_Base())

    def _start_from(self, base: _Base) -> None:
        self.base, self.index = base, base.index
        self._revision = 0  # up to which the log has been read
        self._last_key = ""
        self._pieces: dict[str, list[bytes]] = {}
        self._sizes: dict[int, int] = {}  # of the entries since the base, by index

    @property
    def log_bytes(self) -> int:
        return sum(self._sizes.values())

    async def close(self) -> None:
        await self._etcd.aclose()

    # Reading, which any server does.

    async def open(self) -> Stored:
        base, revision = await self._read_base()
        items = await _insist(partial(self._etcd.read, under(base.folder), revision))
        self._start_from(base)
        snapshot = [part for item in items if (part := self._assemble(item)) is not None]
        if len(snapshot) != base.parts:
            raise StorageError(f'the snapshot "{base.folder}" in etcd has {len(snapshot)} of its {base.parts} parts')
        return Stored(revision, snapshot, await self._read_log(revision))

    async def catch_up(self) -> list[bytes]:
        """Every entry that was stored before this call, and has not been read yet."""
        base, revision = await self._read_base()
        if base.index != self.index:
            last = self._last_key and (await _insist(partial(self._etcd.get, self._last_key, revision)))[0]
            if base.index > self.index or not last:
                raise Behind("etcd no longer has the entry that this server read last")
        if base != self.base:
            self.base, self._sizes = base, {index: size for index, size in self._sizes.items() if index > base.index}
        return await self._read_log(revision)

    async def follow(self) -> AsyncGenerator[list[bytes], None]:
        """Entries as they are stored. It may end at any time, and then `catch_up` finds out why."""
        with contextlib.suppress(Unreachable):
            async with contextlib.aclosing(self._etcd.watch(_LOG, self._revision)) as changes:
                async for items in changes:
                    yield self._entries(items)

    async def _read_base(self) -> tuple[_Base, int]:
        await self._check_format()
        item, revision = await _insist(partial(self._etcd.get, "base"))
        return _decode(item, _Base) if item else _Base(), revision

    async def _check_format(self) -> None:
        etcd, own = self._etcd, _Format(KEYS_VERSION, FORMAT_VERSION)
        while not (item := (await _insist(partial(etcd.get, "format")))[0]):
            await _insist(partial(etcd.transact, [etcd.is_at("format", 0)], etcd.put("format", _encode(own))))
        if (found := _decode(item, _Format)).keys > own.keys or found.entries > own.entries:
            raise StorageError(
                f"the data in etcd is in format {item.value.decode()}, from a newer Yurt; "
                f"this one reads {_encode(own).decode()}"
            )

    async def _read_log(self, revision: int) -> list[bytes]:
        items = await _insist(partial(self._etcd.read, Span(_log_from(self.index + 1), _LOG.end), revision))
        self._revision, self._pieces = revision, {}
        return self._entries(items)

    def _entries(self, items: Iterable[Item]) -> list[bytes]:
        entries = []
        for item in items:
            try:
                index, after = map(int, item.key.split("/")[1:3])
            except ValueError:
                raise Behind(f'the key "{item.key}" in etcd is not part of the log') from None
            if index > self.index and (entry := self._assemble(item)) is not None:
                if after != self.index:
                    raise Behind(f"the log in etcd lacks what came between the indexes {self.index} and {after}")
                self.index, self._last_key, self._sizes[index] = index, item.key, len(entry)
                entries.append(entry)
        return entries

    def _assemble(self, item: Item) -> bytes | None:
        """The whole, if this piece completes it. What a leader left unfinished never is completed."""
        folder, _, name = item.key.rpartition("/")
        pieces = self._pieces.setdefault(folder, [])
        pieces.append(item.value)
        try:
            if len(pieces) < int(name.partition("-of-")[2]):
                return None
            return b"".join(map(zlib.decompress, self._pieces.pop(folder)))
        except (ValueError, zlib.error) as error:
            raise Behind(f'the key "{item.key}" in etcd is damaged: {error}') from error

    # Writing, which only the leader does.

    async def append(self, index: int, entry: bytes, *, after: int) -> None:
        """Nothing lies past `after`, since a term does not outlast a failed append."""
        with self._or_end_term() as term:
            await self._put_pieces(term, f"{_log_from(index)}/{after}/{term.number}", entry)

    async def compact(self, index: int, snapshot: Iterable[bytes]) -> None:
        etcd, parts = self._etcd, iter(snapshot)
        with self._or_end_term() as term:
            old, _ = await _insist(partial(etcd.get, "base"))
            folder, count, size_bytes = f"snapshot/{index:020}-{term.number:020}", 0, 0
            unfinished = Span(under((_decode(old, _Base) if old else _Base()).folder).end, folder)
            await self._write(term, [], etcd.delete(unfinished))
            while (part := await anyio.to_thread.run_sync(next, parts, None)) is not None:
                await self._put_pieces(term, f"{folder}/{count:08}", part)
                count, size_bytes = count + 1, size_bytes + len(part)
            await self._write(
                term,
                [etcd.is_at("base", old.revision if old else 0)],
                etcd.put("base", _encode(_Base(index, folder, count, size_bytes))),
                etcd.delete(Span(_LOG.start, _log_from(index + 1))),
                etcd.delete(Span(under("snapshot").start, folder)),
            )
        if old and self._compacts:
            # Only up to the snapshot before, so that a server in the middle of reading that one can finish.
            await self._drop_history(old.revision)

    async def _drop_history(self, revision: int) -> None:
        try:
            with contextlib.suppress(Compacted):
                await _insist(partial(self._etcd.compact, revision))
        except Denied as error:
            log.warning(
                "etcd's history was not compacted, and will fill its quota (%s). Give the user etcd's root role, "
                "or set compact = false and run etcd with --auto-compaction-retention.",
                error,
            )

    async def _put_pieces(self, term: Term, folder: str, data: bytes) -> None:
        starts = range(0, len(data), _PIECE_BYTES)
        for number, start in enumerate(starts, 1):
            key, piece = f"{folder}/{number:06}-of-{len(starts)}", zlib.compress(data[start : start + _PIECE_BYTES], 1)
            await self._write(term, [self._etcd.is_at(key, 0)], self._etcd.put(key, piece))

    async def _write(self, term: Term, is_not_done: list[Json], *changes: Json) -> None:
        still_leads = self._etcd.is_at(LEADER_KEY, term.number)
        if await _insist(partial(self._etcd.transact, [still_leads, *is_not_done], *changes)):
            return
        # While the term lasts no other server writes, so it was an earlier try of this one that did it.
        if not await _insist(partial(self._etcd.transact, [still_leads])):
            raise StorageError("its term has ended")

    @contextlib.contextmanager
    def _or_end_term(self) -> Iterator[Term]:
        term = self.term
        try:
            if term.ended.is_set() or not term.number:
                raise StorageError(term.why or "it does not lead")
            yield term
        except StorageError as error:
            term.end(str(error))
            raise InDoubt(f"the leader stepped down, and the change may or may not have been made: {error}") from error
        except BaseException:
            term.end("a write was interrupted")
            raise


async def _insist(call: Callable[[], Awaitable[R]]) -> R:
    """Tries are counted as well as time, which a stall of this process may have used up."""
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Unreachable),
        wait=tenacity.wait_exponential(multiplier=0.01, max=0.2),
        stop=tenacity.stop_after_delay(_PATIENCE_SECONDS) & tenacity.stop_after_attempt(3),
        reraise=True,
    )
    return await retrying(call)


def _log_from(index: int) -> str:
    return f"log/{index:020}"


def _encode(value: _Format | _Base) -> bytes:
    return msgspec.json.encode(value)


def _decode(item: Item, kind: type[R]) -> R:
    try:
        return msgspec.json.decode(item.value, type=kind)
    except msgspec.DecodeError as error:
        raise StorageError(f'the key "{item.key}" in etcd is damaged, or not Yurt\'s: {error}') from error
