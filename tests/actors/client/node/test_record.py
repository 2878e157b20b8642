"""A node's record on disk. `formats/` has one as each format stored it, and those files never change."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from yurt.actors.client.node.record import Holding, Published
from yurt.actors.client.node.record_file import FORMAT_VERSION, RecordFile
from yurt.actors.rpc.link import AllocReport
from yurt.model.errors import Invalid
from yurt.model.metrics import Metrics

from support import World


@pytest.fixture
def path(tmp_path):
    return tmp_path / "record.db"


def holdings():
    world = World("a")
    world.submit("service", count=2)
    first, second = (replace(each, metrics=Metrics()) for each in world.live())
    report = AllocReport(id=first.id, client_status="running", task_states=world.report(first, "running").task_states)
    return {first.id: Holding(first, report, Published("boot", {"data": "/mnt"})), second.id: Holding(second)}


def read(path, node_id="a"):
    with closing(RecordFile(path, node_id)) as file:
        return file.read()


def test_it_gives_back_what_is_left_and_only_to_its_own_node(path):
    (kept, one), (dropped, _) = (both := holdings()).items()
    with closing(RecordFile(path, "a")) as file:
        file.write("cluster", 1, both, whole=True)
        file.write("cluster", 2, {dropped: None}, whole=False)
    record = read(path)
    assert (record.cluster, record.contact_due_ns, record.holdings) == ("cluster", 2, {kept: one})
    assert (read(path, "another"), path.stat().st_mode & 0o077) == (None, 0)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_opens_whole(path, version):
    path.write_bytes(gzip.decompress((Path(__file__).with_name("formats") / f"record-{version}.db.gz").read_bytes()))
    first, second = sorted(read(path).holdings.values(), key=lambda each: each.alloc.slot)
    assert (first.current.client_status, first.volumes.paths, second.report) == ("running", {"data": "/mnt"}, None)
    assert first.alloc.group.tasks[0].config == {"run_for": "1000h"}


def test_a_damaged_one_is_set_aside_and_a_newer_one_is_refused(path, caplog):
    path.write_bytes(b"not a database" * 100)
    assert read(path) is None and "cannot be read" in caplog.text
    assert path.with_name("damaged-record.db").read_bytes().startswith(b"not a database")
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(Invalid, match="newer Yurt"):
        read(path)
