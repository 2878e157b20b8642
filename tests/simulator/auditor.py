"""What must hold at every moment. The auditor reads the journal and watches the drivers, and keeps its own ledger."""

from collections import Counter

from msgspec import Raw, msgpack

from yurt.drivers.simulated import SimulatedDriver
from yurt.state import codec
from yurt.state.store import State

from support import assert_not_overcommitted, comparable

_COUNTERS = {"pending": "starting"} | {name: name for name in ("running", "unknown", "complete", "failed", "lost")}


def work_of(alloc):
    """What is to be done once."""
    place = alloc.node_id if alloc.job.runs_on_every_node else alloc.slot
    return alloc.job.id, alloc.job.job_modify_index, alloc.group_name, place


class Auditor:
    def __init__(self):
        self.state = State()
        self._replayer = codec.Replayer(self.state)
        self.findings = []
        """Raising one inside an actor would only restart that actor."""
        self.stored_marks, self.acknowledged_marks = set(), set()
        self.finished = {}
        self._ended = Counter()
        self._succeeded = set()

    def read(self, entry):
        for stored in msgpack.decode(entry, type=list[Raw]):  # one at a time, so that each state is checked
            (commit,) = self._replayer.replay(codec.encode_entry([bytes(stored)]))
            self.stored_marks |= {job.meta["mark"] for _, job in commit.of(self.state.jobs) if job}
            if changes := commit.of(self.state.allocs):
                self.check(self._follow_allocations, changes)
                self.check(assert_not_overcommitted, self.state)
            self.check(self._check_summaries)

    def check(self, rule, *arguments):
        try:
            rule(*arguments)
        except AssertionError as error:
            error.add_note(f"at index {self.state.index}")
            self.findings.append(error)

    def check_restored(self, state):
        assert comparable(state) == comparable(self.state), "the server's state is not what its journal holds"
        assert not (lost := self.acknowledged_marks - self.stored_marks), f"acknowledged, and then lost: {lost}"

    def check_start(self, launch, running, server_state):
        """`running` is what the node's driver runs now. Those that the server has given up hold no room (S2)."""
        assert launch.task_id not in self._succeeded, f"{launch.alloc} ran again after it had succeeded"
        known = (server_state.allocs.get(alloc.id) for alloc in running if alloc.id != launch.alloc.id)
        holding = [launch.alloc, *{each.id: each for each in known if each and not each.has_ended}.values()]
        if (alloc := server_state.allocs.get(launch.alloc.id)) and not alloc.has_ended:
            capacity = server_state.nodes[alloc.node_id].resources.memory_mb
            assert sum(each.size.memory_mb for each in holding) <= capacity, f"too much runs at once: {holding}"
            ports = [port.value for each in holding for port in each.ports]
            assert len(ports) == len(set(ports)), f"a port is used twice: {holding}"

    def note_success(self, task_id):
        self._succeeded.add(task_id)

    def _follow_allocations(self, changes):
        for old, alloc in (change for change in changes if change[1]):
            if alloc.has_ended and not (old and old.has_ended):
                self._ended[alloc.job.create_index, alloc.job.id, alloc.group_name, alloc.client_status] += 1
            if old and old.has_ended:
                assert alloc.client_status == old.client_status, f"{old} came back as {alloc}"
            if not old:
                assert not (first := self.finished.get(work_of(alloc))), f"{alloc} repeats the work of {first}"
            if alloc.job.runs_to_completion and alloc.finished_its_work:
                self.finished[work_of(alloc)] = alloc

    def _check_summaries(self):
        for job in self.state.jobs:
            allocs = self.state.allocs_of(job)
            live = Counter((each.group_name, each.client_status) for each in allocs if not each.has_ended)
            for group, counts in self.state.summaries[job.key].summary.items():
                for status, counter in _COUNTERS.items():
                    expected = live[group, status] + self._ended[job.create_index, job.id, group, status]
                    assert getattr(counts, counter) == expected, f"{job.id}.{group} has {expected} {status}: {counts}"


class WatchedDriver(SimulatedDriver):
    """Its tasks take a while to stop, as real ones do."""

    def __init__(self, clock, script, random, auditor, server):
        super().__init__(clock, script)
        self._random, self._auditor, self._server, self._launches = random, auditor, server, {}

    def running(self):
        return [launch.alloc for task_id, launch in self._launches.items() if self.is_running(task_id)]

    def signal(self, task_id, number):
        run, signal = self._runs.get(task_id), super().signal
        delay_ns = self._random.choice([0, 0, 10**8, 3 * 10**9]) if number != 9 else 0
        self._clock.after(delay_ns, lambda: self._runs.get(task_id) is run and signal(task_id, number))

    def end(self, task_id, how):
        launch = self._launches[task_id]
        if self.is_running(task_id) and how.code == 0 and launch.alloc.job.runs_to_completion:
            self._auditor.note_success(task_id)
        super().end(task_id, how)

    def _start_anew(self, launch, listener):
        self._auditor.check(self._auditor.check_start, launch, self.running(), self._server.state)
        self._launches[launch.task_id] = launch
        super()._start_anew(launch, listener)
