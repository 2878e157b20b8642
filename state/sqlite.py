"""The journal in one SQLite file. Each statement is a transaction of its own, so an append is one call and one fsync.

Every further call would have to win the interpreter's lock back from the event loop.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio.lowlevel

from yurt.runtime.files import make_folder
from yurt.state.codec import FORMAT_VERSION
from yurt.state.journal import StorageError, Stored

R = TypeVar("R")

_DELETED_AT_ONCE_BYTES = 2**20
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE meta (boots INTEGER NOT NULL, snapshot_index INTEGER NOT NULL);
    CREATE TABLE snapshot (part INTEGER PRIMARY KEY, up_to INTEGER NOT NULL, entry BLOB NOT NULL);
    CREATE TABLE log (up_to INTEGER PRIMARY KEY, entry BLOB NOT NULL);
    INSERT INTO meta VALUES (0, 0);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SqliteJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread: ThreadPoolExecutor | None = None
        """Work reaches it at once. anyio would take some turns of the event loop, while the disk stood idle."""
        self._connection: sqlite3.Connection | None = None
        self._last_index: int | None = None
        """Of the log's last entry, if that is known for sure."""

    async def open(self) -> Stored:
        return await self._in_thread(self._open)

    async def append(self, index: int, entry: bytes, *, after: int) -> None:
        def write(db: sqlite3.Connection) -> None:
            last, self._last_index = self._last_index, None
            if last != after:
                db.execute("DELETE FROM log WHERE up_to > ?", (after,))
            db.execute("INSERT INTO log VALUES (?, ?)", (index, entry))
            self._last_index = index

        await self._in_thread(write)

    async def compact(self, index: int, snapshot: Iterable[bytes]) -> None:
        """It works bit by bit, so that appends get their turns. Parts count only once `meta` names them."""

        def write_part(parts: Iterable[bytes], db: sqlite3.Connection) -> bool:
            for part in parts:
                db.execute("INSERT INTO snapshot (up_to, entry) VALUES (?, ?)", (index, part))
                return True
            return False

        await self._drop_unused()
        write_next = partial(write_part, iter(snapshot))
        while await self._in_thread(write_next):
            pass
        await self._in_thread(lambda db: db.execute("UPDATE meta SET snapshot_index = ?", (index,)).rowcount)
        await self._drop_unused()

    async def close(self) -> None:
        if self._thread:
            await asyncio.wrap_future(self._thread.submit(self._disconnect))
            self._thread.shutdown()
            self._thread = None

    async def _drop_unused(self) -> None:
        for table, is_unused in (("log", "<="), ("snapshot", "!=")):
            rows = f"FROM {table} WHERE up_to {is_unused} (SELECT snapshot_index FROM meta)"
            while await self._in_thread(partial(_drop_some, rows)):
                pass

    def _connect(self) -> sqlite3.Connection:
        make_folder(self._path.parent, 0o700)  # jobs often hold secrets
        db = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(db.close)
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise StorageError(
                    f"{self._path} is in format {version}, from a newer Yurt; this one reads {FORMAT_VERSION}"
                )
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            if not version:
                db.executescript(_SCHEMA)
            on_failure.pop_all()
        return db

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._last_index = None

    def _open(self, db: sqlite3.Connection) -> Stored:
        db.execute("UPDATE meta SET boots = boots + 1")
        boots, index = db.execute("SELECT boots, snapshot_index FROM meta").fetchone()
        snapshot = [
            entry for (entry,) in db.execute("SELECT entry FROM snapshot WHERE up_to = ? ORDER BY part", (index,))
        ]
        log = [entry for (entry,) in db.execute("SELECT entry FROM log WHERE up_to > ? ORDER BY up_to", (index,))]
        return Stored(boots, snapshot, log)

    async def _in_thread(self, work: Callable[[sqlite3.Connection], R]) -> R:
        def run() -> R:
            try:
                self._connection = self._connection or self._connect()
                return work(self._connection)
            except (sqlite3.Error, OSError) as error:
                raise StorageError(f"cannot use {self._path}: {error}") from error

        await anyio.lowlevel.checkpoint_if_cancelled()
        self._thread = self._thread or ThreadPoolExecutor(1, "yurt journal")
        return await asyncio.wrap_future(self._thread.submit(run))


def _drop_some(rows: str, db: sqlite3.Connection) -> bool:
    last, size = None, 0
    # The deletion is not committed while this is open.
    with contextlib.closing(db.execute(f"SELECT rowid, length(entry) {rows} ORDER BY rowid")) as lengths:
        for last, length in lengths:  # noqa: B007
            if (size := size + length) > _DELETED_AT_ONCE_BYTES:
                break
    return db.execute(f"DELETE {rows} AND rowid <= ?", (last,)).rowcount > 0
