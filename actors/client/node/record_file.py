"""A node's record in SQLite. `docs/storage.md` describes the format. Everything here blocks."""

import contextlib
import hashlib
import logging
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from yurt.actors.client.node.record import Holding, NodeRecord
from yurt.model.errors import Invalid
from yurt.model.job.spec import Job
from yurt.model.metrics import Metrics
from yurt.runtime.errors import Unavailable
from yurt.runtime.files import write_whole

log = logging.getLogger("yurt")

FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE node (id TEXT PRIMARY KEY, cluster TEXT NOT NULL, contact_due_ns INTEGER NOT NULL);
    CREATE TABLE job (digest BLOB PRIMARY KEY, job BLOB NOT NULL);
    CREATE TABLE allocation (id TEXT PRIMARY KEY, digest BLOB NOT NULL, holding BLOB NOT NULL);
    CREATE INDEX allocations_of_job ON allocation (digest);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_NO_JOB, _NO_METRICS = Job(), Metrics()


class RecordFile:
    def __init__(self, path: Path, node_id: str) -> None:
        self._path, self._node_id = path, node_id
        self._connection: sqlite3.Connection | None = None
        self._in_use = threading.Lock()  # the last write may still be under way when the agent stops

    def read(self) -> NodeRecord | None:
        """None if this node has stored none, or it is damaged. The server and the keeper then give it all back."""
        try:
            return self._read(self._connect()) if self._path.exists() else None
        except (sqlite3.Error, DecodeError, LookupError) as error:
            log.warning("%s cannot be read, so no task is looked after until a server answers: %s", self._path, error)
            self.close()
            for name in (self._path.name, f"{self._path.name}-wal"):
                with contextlib.suppress(FileNotFoundError):
                    self._path.with_name(name).replace(self._path.with_name(f"damaged-{name}"))
            return None

    def write(self, cluster: str, contact_due_ns: int, changes: Mapping[str, Holding | None], *, whole: bool) -> None:
        """All of it or none. With `whole`, there is nothing but these."""
        kept = {alloc_id: each for alloc_id, each in changes.items() if each}
        jobs = {id(each.alloc.job): each.alloc.job for each in kept.values()}  # siblings share theirs
        encoded = {key: msgpack.encode(job) for key, job in jobs.items()}
        digests = {key: hashlib.sha256(job).digest() for key, job in encoded.items()}
        rows = [(alloc_id, digests[id(each.alloc.job)], _encode(each)) for alloc_id, each in kept.items()]
        try:
            with self._in_use, self._connect() as db:
                for table in ("node", "allocation") if whole else ():
                    db.execute(f"DELETE FROM {table}")
                db.execute("REPLACE INTO node VALUES (?, ?, ?)", (self._node_id, cluster, contact_due_ns))
                db.executemany("INSERT OR IGNORE INTO job VALUES (?, ?)", [(digests[k], encoded[k]) for k in jobs])
                db.executemany("REPLACE INTO allocation VALUES (?, ?, ?)", rows)
                db.executemany("DELETE FROM allocation WHERE id = ?", [(each,) for each in changes if each not in kept])
                db.execute("DELETE FROM job WHERE NOT EXISTS (SELECT 1 FROM allocation WHERE digest = job.digest)")
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot write to {self._path}: {error}") from error

    def close(self) -> None:
        with self._in_use:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection:
            return self._connection
        if not self._path.exists():
            write_whole(self._path, b"")  # for its owner alone, since jobs often hold secrets
        db = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(db.close)
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise Invalid(f"{self._path} is in format {version}, from a newer Yurt; this reads {FORMAT_VERSION}")
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 100")
            if not version:
                db.executescript(_SCHEMA)
            on_failure.pop_all()
        self._connection = db
        return db

    def _read(self, db: sqlite3.Connection) -> NodeRecord | None:
        query = "SELECT cluster, contact_due_ns FROM node WHERE id = ?"
        if not (found := db.execute(query, (self._node_id,)).fetchone()):
            return None
        record = NodeRecord(*found)
        jobs = {digest: msgpack.decode(job, type=Job) for digest, job in db.execute("SELECT digest, job FROM job")}
        for alloc_id, digest, encoded in db.execute("SELECT id, digest, holding FROM allocation"):
            holding = record.holdings[alloc_id] = msgpack.decode(encoded, type=Holding)
            holding.alloc = replace(holding.alloc, job=jobs[digest])
        return record


def _encode(holding: Holding) -> bytes:
    return msgpack.encode(replace(holding, alloc=replace(holding.alloc, job=_NO_JOB, metrics=_NO_METRICS)))
