import asyncio

import anyio
import pytest

from yurt.actors.server import writer
from yurt.actors.server.commands.command import Command
from yurt.actors.server.commands.jobs import RegisterJob
from yurt.runtime.errors import Crashed
from yurt.state import codec
from yurt.state.journal import InDoubt, MemoryJournal, StorageError
from yurt.state.table import Topic

from support import KEY, comparable, counts, job, mock, open_lab

pytestmark = pytest.mark.anyio


class Disk(MemoryJournal):
    def __init__(self):
        super().__init__()
        self.is_full, self.appends = False, 0
        self.gate = anyio.Event()
        self.gate.set()

    async def append(self, index, entry, *, after):
        await self.gate.wait()
        self.appends += 1
        if self.is_full:
            raise StorageError("the disk is full")
        await super().append(index, entry, after=after)

    async def stored(self):
        _, snapshot, log = await self.open()
        return codec.load(snapshot + log)


async def test_nothing_leaves_the_server_before_it_is_durable():
    disk = Disk()
    async with open_lab("a", journal=disk) as lab:
        await lab.advance("0s")
        disk.gate, events = anyio.Event(), lab.server.events(lab.state.index)
        leaving = [
            asyncio.ensure_future(lab.server.write(RegisterJob(job=job("batch")))),
            asyncio.ensure_future(anext(events)),
        ]
        await lab.server.watch([Topic(lab.state.allocs)], lab.state.index)  # the worker went on all the same
        leaving.append(asyncio.ensure_future(lab.server.read(lambda state: state.jobs[KEY])))
        await anyio.wait_all_tasks_blocked()
        assert not any(each.done() for each in leaving) and lab.live()[0].task_states == {}
        assert not [ref for ref in lab.node("a")._children if ref.name.startswith("allocation")]
        disk.gate.set()
        await asyncio.gather(*leaving)
        await lab.advance("10ms")
        assert counts(lab.state) == {"running": 1}


async def test_the_scheduler_gets_only_so_far_ahead_of_a_slow_journal(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_LEAD_BYTES", 1)
    disk = Disk()
    async with open_lab("a", journal=disk) as lab:
        await lab.advance("0s")
        disk.gate = anyio.Event()
        writes = asyncio.gather(*(lab.server.write(RegisterJob(job=job("service", ID=name))) for name in "abc"))
        await lab.server.watch([Topic(lab.state.allocs)], lab.state.index)
        await anyio.wait_all_tasks_blocked()
        held_up = len(lab.state.jobs), len(lab.state.allocs)
        disk.gate.set()
        await writes
        await lab.advance("0s")
        assert (held_up, len(lab.state.allocs)) == ((3, 1), 3)


async def test_commits_that_wait_together_share_an_append():
    disk = Disk()
    async with open_lab(journal=disk) as lab:
        await asyncio.gather(
            *(lab.server.write(RegisterJob(job=job("batch", ID=str(n), ParameterizedJob={}))) for n in range(200))
        )
        assert len((await disk.stored()).jobs) == 200 and disk.appends <= 3


@pytest.mark.logs_errors
async def test_an_append_in_doubt_is_not_reported_as_not_made():
    class Unsure(MemoryJournal):
        async def append(self, index, entry, *, after):
            raise InDoubt("it may have been stored")

    async with open_lab(journal=Unsure()) as lab:
        with pytest.raises(InDoubt, match=r"^it may have been stored$"):
            await lab.submit("batch")


@pytest.mark.logs_errors
async def test_a_failed_append_is_undone_and_the_cluster_goes_on_when_there_is_room_again():
    disk = Disk()
    async with open_lab("a", journal=disk) as lab:
        await lab.submit("batch", mock("10s"))
        await lab.advance("10ms")
        disk.is_full = True
        with pytest.raises(StorageError, match="disk is full"):
            await lab.submit("service", ID="refused")
        await lab.advance("1m")
        assert await lab.server.read(lambda state: [each.id for each in state.jobs]) == ["job"]
        assert counts(lab.state) == {"running": 1}
        disk.is_full = False
        await lab.advance("5s")
        await lab.submit("service", ID="accepted")
        assert (counts(lab.state), lab.nodes_of("accepted"), lab.allocs("refused")) == ({"complete": 1}, "a", [])
        assert comparable(await disk.stored()) == comparable(lab.state)


@pytest.mark.logs_errors
async def test_a_bug_in_a_command_changes_nothing():
    class Buggy(Command, frozen=True):
        def apply(self, tx):
            RegisterJob(job=job("batch")).apply(tx)
            raise KeyError

    async with open_lab() as lab:
        for _ in range(10):
            with pytest.raises(Crashed):
                await lab.do(Buggy())
        assert (len(lab.state.jobs), len(lab.state.evals)) == (0, 0)


async def test_snapshots_bound_the_log(monkeypatch):
    monkeypatch.setattr(writer, "_SMALLEST_LOG_BYTES", 20_000)
    disk = Disk()
    async with open_lab("a", journal=disk) as lab:
        for version in range(100):
            await lab.submit("batch", mock("0s"), Meta={"version": str(version)})
            await lab.server.collect_garbage()
        await lab.advance("0s")
        assert sum(map(len, (await disk.open()).log)) < 30_000
        assert comparable(await disk.stored()) == comparable(lab.state)


async def test_a_blocking_query_wakes_only_for_what_it_watches():
    async with open_lab("a") as lab:
        await lab.submit("service")
        waiting = asyncio.ensure_future(lab.server.watch([Topic(lab.state.allocs_by_job, KEY)], lab.state.index))
        await anyio.wait_all_tasks_blocked()
        await lab.submit("service", ID="other")
        await lab.advance("1s")
        assert not waiting.done()
        await lab.submit("service", count=2)
        await waiting
