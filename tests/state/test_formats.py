"""`formats/` has one state as each format stored it, in a journal and in a snapshot. Those files never change."""

import gzip
import zlib
from pathlib import Path

import pytest
from msgspec import msgpack

from yurt.state import archive, codec
from yurt.state.sqlite import SqliteJournal

from support import comparable

FORMATS = Path(__file__).with_name("formats")

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("version", range(1, codec.FORMAT_VERSION + 1))]


def survives(old, new):
    """New fields may have come."""
    if isinstance(old, dict):
        return all(key in new and survives(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(survives, old, new))
    return old == new


def stored_records(entries):
    return {name: rows for entry in entries for name, rows in msgpack.decode(entry)[0].get("puts", {}).items()}


async def test_a_snapshot_keeps_every_value(version):
    saved = (FORMATS / f"{version}.snap").read_bytes()
    before = stored_records(map(zlib.decompress, msgpack.decode(saved[archive._HEADER_BYTES :])))
    after = stored_records(codec.snapshot(archive.unpack(saved)))
    assert {"job", "allocation", "evaluation", "node", "deployment"} <= before.keys()
    assert [name for name in before if not survives(before[name], after[name])] == []


async def test_a_journal_opens_whole(version, tmp_path):
    (tmp_path / "journal.db").write_bytes(gzip.decompress((FORMATS / f"{version}.db.gz").read_bytes()))
    journal = SqliteJournal(tmp_path / "journal.db")
    stored = await journal.open()
    await journal.close()
    expected = archive.unpack((FORMATS / f"{version}.snap").read_bytes())
    assert stored.snapshot and stored.log
    assert comparable(codec.load(stored.snapshot + stored.log)) == comparable(expected)
