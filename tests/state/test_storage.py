import contextlib
import sqlite3
import threading

import anyio
import pytest

from yurt.actors.server.commands.cluster import Restore
from yurt.actors.server.commands.evaluations import ApplyPlan
from yurt.actors.server.commands.jobs import RegisterJob, StopJob
from yurt.model.errors import Invalid
from yurt.state import archive, codec
from yurt.state.journal import MemoryJournal, StorageError
from yurt.state.sqlite import SqliteJournal

from support import KEY, World, comparable, contents, job, mock

pytestmark = pytest.mark.anyio


@pytest.fixture
def world():
    """It has allocations of a current, a past and a purged version."""
    world = World("a", "b")
    world.submit("service", count=3, group={"Networks": [{"DynamicPorts": [{"Label": "http"}]}], "Update": {}})
    world.report(world.live()[0], "running", healthy=True)
    world.submit("service", mock(memory=50), count=3)
    world.submit("batch", ID="gone")
    world.do(StopJob(key=("default", "gone"), purge=True))
    return world


@pytest.fixture(params=["memory", "sqlite"])
async def journal(request, tmp_path):
    made = MemoryJournal() if request.param == "memory" else SqliteJournal(tmp_path / "journal.db")
    await made.open()
    yield made
    await made.close()


def test_the_log_and_a_snapshot_each_give_back_the_state(world):
    for loaded in (codec.load(world.log), codec.load(codec.snapshot(world.state))):
        assert comparable(loaded) == comparable(world.state)
        assert (loaded.index, loaded.fleet.used) == (world.state.index, world.state.fleet.used)


@pytest.mark.parametrize("is_renewed", [False, True])
def test_a_replayer_keeps_a_state_up_with_the_log_and_tells_what_changed(world, is_renewed):
    world.report(world.allocs("gone")[0], "complete")  # its job is in no table by now
    replayer = codec.Replayer(state := codec.load([]))
    for entry in world.log:
        [commit] = (codec.Replayer(state) if is_renewed else replayer).replay(entry)
    assert (comparable(state), state.durable_index) == (comparable(world.state), world.state.index)
    [(old, new)] = commit.of(state.allocs)
    assert (old.client_status, new.client_status) == ("pending", "complete")


def test_siblings_still_share_their_job_after_loading(world):
    siblings = codec.load(world.log).live_allocs_by_job[KEY]
    assert len(siblings) == 3 and len({(id(each.job), id(each.metrics), id(each.size)) for each in siblings}) == 1


def test_undoing_a_commit_restores_records_indexes_and_usage(world):
    before, used = contents(world.state), [column[:] for column in world.state.fleet.used]
    world.report(world.live()[0], "failed")
    world.last_commit.undo(world.state)
    assert (contents(world.state), world.state.fleet.used, len(world.state.live_allocs_by_job[KEY])) == (
        before,
        used,
        3,
    )


def test_undoing_a_plan_takes_back_all_that_it_placed(world):
    world.run()
    evaluation = world.state.evals[world.do(RegisterJob(job=job("service", count=2, ID="new"))).eval_id]
    before, used = contents(world.state), [column[:] for column in world.state.fleet.used]
    world.do(ApplyPlan(world.plan(evaluation)))
    assert len(world.state.live_allocs_by_job["default", "new"]) == 2
    world.last_commit.undo(world.state)
    assert (contents(world.state), world.state.fleet.used) == (before, used)
    assert ("default", "new") not in world.state.allocs_by_job


def test_a_restored_snapshot_can_be_read_back_from_the_log(world):
    other = World("z")
    other.submit("batch", ID="other")
    other.do(Restore(archive.unpack(archive.pack(codec.snapshot(world.state)))))
    assert comparable(codec.load(other.log)) == comparable(other.state)
    assert comparable(other.state) | {"lineage": None} == comparable(world.state) | {"lineage": None}
    assert other.state.cluster_ids == world.state.cluster_ids
    assert other.state.index > world.state.index


def test_a_snapshot_with_any_byte_changed_is_refused(world):
    saved = archive.pack(codec.snapshot(world.state))
    for position in range(0, len(saved), 11):
        with pytest.raises(Invalid):
            archive.unpack(saved[:position] + bytes([saved[position] ^ 0x40]) + saved[position + 1 :])


async def test_a_journal_gives_back_its_snapshot_and_what_followed(journal):
    for index in (2, 3, 4):
        await journal.append(index, b"%d" % index, after=index - 1)
    await journal.compact(2, [b"older"])
    await journal.compact(3, [b"one", b"two"])
    await journal.close()
    assert await journal.open() == (2, [b"one", b"two"], [b"4"])


async def test_an_append_that_was_reported_as_failed_is_dropped_by_the_next(journal):
    await journal.append(2, b"kept", after=1)
    await journal.append(3, b"in doubt", after=2)
    await journal.append(4, b"next", after=2)
    assert (await journal.open()).log == [b"kept", b"next"]


async def test_a_compaction_that_breaks_off_changes_nothing(journal):
    def broken():
        yield b"half"
        raise StorageError("the disk is full")

    await journal.append(2, b"kept", after=1)
    with pytest.raises(StorageError):
        await journal.compact(2, broken())
    assert (await journal.open())[1:] == ([], [b"kept"])


async def test_a_journal_from_a_newer_release_or_a_foreign_file_is_refused_untouched(tmp_path):
    db = sqlite3.connect(tmp_path / "newer.db")
    db.execute("PRAGMA user_version = 99")
    db.close()
    (tmp_path / "foreign.db").write_bytes(b"not a database" * 100)
    for name, message in (("newer.db", "format 99"), ("foreign.db", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StorageError, match=message):
            await SqliteJournal(tmp_path / name).open()
        assert (tmp_path / name).read_bytes() == before


async def test_a_crash_before_the_old_log_is_deleted_replays_none_of_it(tmp_path):
    journal = SqliteJournal(tmp_path / "journal.db")
    await journal.open()
    for index in range(2, 8):
        await journal.append(index, bytes([index]) * 2**19, after=index - 1)
    await journal.compact(6, [b"snapshot"])
    await journal.close()
    with contextlib.closing(sqlite3.connect(tmp_path / "journal.db")) as db, db:
        assert db.execute("SELECT up_to FROM log").fetchall() == [(7,)]
        db.execute("INSERT INTO log VALUES (6, x'06')")
    assert await journal.open() == (2, [b"snapshot"], [b"\x07" * 2**19])
    await journal.close()


async def test_work_that_was_cancelled_does_not_open_a_closed_journal_again(tmp_path):
    journal, successor = SqliteJournal(tmp_path / "journal.db"), SqliteJournal(tmp_path / "journal.db")
    await journal.open()
    await journal.close()
    threads = threading.active_count()
    with anyio.CancelScope() as scope:
        scope.cancel()
        await journal.append(2, b"late", after=1)
    assert threading.active_count() <= threads
    assert (await successor.open()).log == []
    await successor.close()
