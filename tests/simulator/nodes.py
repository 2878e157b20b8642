"""The simulator's nodes. Each stores its record in a real file, and reads it again when its agent restarts.

In one run they are all simulated, with checks and CSI plugins that pretend, or they all have folders and templates.
"""

from dataclasses import replace
from functools import partial

import anyio.lowlevel

from yurt.actors.client.context import Limits
from yurt.actors.client.node.record import NodeRecord
from yurt.actors.client.node.record_file import RecordFile
from yurt.agent.local_nodes import LocalNode
from yurt.agent.machine import REAL_PARTS, simulated_context
from yurt.drivers.fake.simulated import SimulatedDriver
from yurt.runtime.errors import Unavailable
from yurt.runtime.kernel import Runtime

from simulator.journal import FULL

_ROOMY = Limits(gc_max_allocs=10**6, gc_disk_usage_threshold=100, gc_inode_usage_threshold=100)


class Threadless(Runtime):
    """A thread would finish whenever it liked. Here a disk takes virtual time."""

    slowest_disk_ns = 0

    async def in_thread(self, work, threads=None):
        await self._dawdle()
        result = work()
        await self._dawdle()
        return result

    async def _dawdle(self):
        await anyio.lowlevel.checkpoint()
        if self.slowest_disk_ns:
            await self.sleep(self.entropy.below(self.slowest_disk_ns) / 1e9)


class ShakyRecordFile(RecordFile):
    is_full = has_failed = False

    def write(self, *arguments, **options):
        if self.is_full:
            self.has_failed = True
            raise Unavailable(FULL)
        super().write(*arguments, **options)


class WatchedNode(LocalNode):
    def __init__(self, server, node, driver, folder, *, has_folders):
        folder.mkdir()
        self.driver, self.file = driver, ShakyRecordFile(folder / "record.db", node.id)
        self._now_ns, self._folder = server.runtime.clock.now_ns, folder if has_folders else None
        self.started_ns, self.cut_off_ns = self._now_ns(), None
        super().__init__(server.runtime, server, partial(self._make_context, node), node.name)

    def kill(self):
        self.driver.power_off()
        super().kill()

    def restart(self):
        self.started_ns = self._now_ns()
        self.context = replace(self.context, record=self.file.read() or NodeRecord(""))
        super().restart()

    def replug(self):
        self.cut_off_ns = None if self._links() else self.cut_off_ns or self._now_ns()
        super().replug()

    def _make_context(self, node, link):
        context = simulated_context(node, "global", "secret", self.driver, link)
        context = replace(context, record=NodeRecord(""), record_file=self.file, is_alone=True, limits=_ROOMY)
        if self._folder:
            return replace(context, **REAL_PARTS, alloc_root=self._folder / "alloc")
        return context


class WatchedDriver(SimulatedDriver):
    """Its tasks take a while to stop, as real ones do."""

    def __init__(self, runtime, script, random, referee):
        super().__init__(runtime, script)
        self._random, self._referee = random, referee
        self.launches, self.ended_ns = {}, {}

    def running(self):
        return [launch for task_id, launch in self.launches.items() if self.is_running(task_id)]

    def signal(self, task_id, number):
        run, signal = self._runs.get(task_id), super().signal
        if self.is_running(task_id):
            self._referee.on_signal(self.launches[task_id], self)
        delay_ns = self._random.choice([0, 0, 10**8, 3 * 10**9]) if number != 9 else 0
        self._clock.after(delay_ns, lambda: self._runs.get(task_id) is run and signal(task_id, number))

    def forget(self, task_id):
        if self.is_running(task_id):
            self._referee.on_signal(self.launches[task_id], self)
        super().forget(task_id)

    def end(self, task_id, how):
        launch = self.launches[task_id]
        if self.is_running(task_id):
            self.ended_ns[task_id] = self._clock.now_ns()
            self._referee.on_end(launch, how.code)
        super().end(task_id, how)

    def _start_anew(self, launch, listener):
        self._referee.on_start(launch, self)
        self.launches[launch.task_id] = launch
        self.ended_ns.pop(launch.task_id, None)
        super()._start_anew(launch, listener)
