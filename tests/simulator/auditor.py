"""What must hold of the server's state at every moment. The auditor reads the journal, and keeps its own ledger."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

from msgspec import Raw, msgpack

from yurt.state import codec

from support import assert_not_overcommitted, comparable

_COUNTERS = {"pending": "starting"} | {name: name for name in ("running", "unknown", "complete", "failed", "lost")}


def work_of(alloc):
    """What is to be done once."""
    place = alloc.node_id if alloc.job.runs_on_every_node else alloc.slot
    return alloc.job.id, alloc.job.job_modify_index, alloc.group_name, place


class Backup(NamedTuple):
    entries: list[bytes]
    index: int
    finished: dict
    ended: Counter


class Auditor:
    def __init__(self):
        self.findings = []
        """Raising one inside an actor would only restart that actor."""
        self.stored_marks, self.acknowledged_marks = set(), set()
        self.orphans, self.revived = set(), set()
        """Allocations that an older state does not know, and those whose end it does not know."""
        self.was_wound_back = False
        self._unwanted, self._collected = set(), set()
        self._awaited = None
        self.begin(Backup([], 0, {}, Counter()))

    def begin(self, backup):
        self.state = codec.load(backup.entries)
        self._replayer = codec.Replayer(self.state)
        self.finished, self._ended = dict(backup.finished), backup.ended.copy()

    def back_up(self):
        return Backup(list(codec.snapshot(self.state)), self.state.index, dict(self.finished), self._ended.copy())

    def wind_back(self, backup, *, through_an_empty_server):
        older = codec.load(backup.entries)
        self.was_wound_back |= backup.index != self.state.index
        self.orphans |= {each.id for each in self.state.allocs if each.id not in older.allocs}
        self.revived |= {
            each.id for each in older.allocs if each.id in self._unwanted and each != self.state.allocs.get(each.id)
        }
        self.begin(Backup([], 0, {}, Counter()) if through_an_empty_server else backup)
        self._awaited = (backup, older.cluster_ids[0]) if through_an_empty_server else None

    def is_unwanted(self, alloc_id, state):
        """`state` is the server's own, which is a step ahead of its journal."""
        if alloc_id in self._unwanted:
            return True
        return bool(self._is_ours(state) and ((alloc := state.allocs.get(alloc_id)) is None or alloc.is_terminal))

    def is_collected(self, alloc_id, state):
        is_missing = self._is_ours(state) and alloc_id not in state.allocs and alloc_id not in self.orphans
        return is_missing or alloc_id in self._collected

    def read(self, entry):
        for stored in msgpack.decode(entry, type=list[Raw]):  # one at a time, so that each state is checked
            (commit,) = self._replayer.replay(codec.encode_entry([bytes(stored)]))
            if self._awaited:
                if self._is_ours(self.state):
                    backup, self._awaited = self._awaited[0], None
                    self.finished, self._ended = dict(backup.finished), backup.ended.copy()
                continue
            self.stored_marks |= {job.meta["mark"] for _, job in commit.of(self.state.jobs) if job}
            if changes := commit.of(self.state.allocs):
                self.check(self._follow_allocations, changes)
                self.check(assert_not_overcommitted, self.state)
            self.check(self._check_services, commit.of(self.state.services))
            self.check(self._check_children, commit.of(self.state.jobs))
            self.check(self._check_claims)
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

    def _is_ours(self, state):
        return not self._awaited or self._awaited[1] in state.cluster_ids

    def _follow_allocations(self, changes):
        for old, alloc in changes:
            if not alloc or alloc.is_terminal:
                self._unwanted.add((alloc or old).id)
            if not alloc:
                self._collected.add(old.id)
                continue
            if alloc.has_ended and not (old and old.has_ended):
                self._ended[alloc.job.create_index, alloc.job.id, alloc.group_name, alloc.client_status] += 1
            if old and old.has_ended:
                assert alloc.client_status == old.client_status, f"{old} came back as {alloc}"
            if not old:
                assert not (first := self.finished.get(work_of(alloc))), f"{alloc} repeats the work of {first}"
                self._check_stand_in(alloc)
            if alloc.job.runs_to_completion and alloc.finished_its_work:
                self.finished[work_of(alloc)] = alloc
            elif old and self.finished.get(work_of(alloc)) == old:  # it was lost, and a helper turns out to have failed
                del self.finished[work_of(alloc)]

    def _check_stand_in(self, new):
        for each in self.state.live_allocs_by_job[new.job_key]:
            is_silent = each.client_status == "unknown" and each.desired_status == "run" and not each.transition.migrate
            if is_silent and work_of(each) == work_of(new) and each.is_canary == new.is_canary:
                assert each.node_id != new.node_id, f"{new} is a second copy of {each} on its own node"
                assert each.group.reschedule.enabled, f"{new} stands in for {each}, though rescheduling is off"
                assert not each.is_irreplaceable, f"{new} stands in for {each}, which is not to be replaced"

    def _check_services(self, changes):
        for old in (old for old, new in changes if old and not new):
            alloc = self.state.allocs.get(old.alloc_id)
            is_heard = alloc and alloc.node_id in self.state.nodes and self.state.nodes[alloc.node_id].status == "ready"
            if is_heard and alloc.id not in self._unwanted and not alloc.group.stop_on_client_after_ns:
                states = [alloc.task_states[task.name] for task in alloc.group.tasks if task.name in ("main", "side")]
                is_well = all(each.state == "running" and each.events[-1].type == "Started" for each in states)
                assert not is_well, f"the service of {alloc} was withdrawn while it ran"

    def _check_children(self, changes):
        for child in (new for old, new in changes if new and not old and new.parent_id):
            parent = self.state.jobs[child.namespace, child.parent_id]
            others = [each for each in self.state.jobs if each.parent_id == parent.id and each is not child]
            if parent.periodic and parent.periodic.prohibit_overlap:
                assert all(each.status == "dead" for each in others), f"{child.id} overlaps with another launch"
            assert "." not in child.id, f"{child.id} is a second launch for one tick"
            token = child.dispatch_idempotency_token
            assert not token or token not in [each.dispatch_idempotency_token for each in others], "dispatched twice"

    def _check_claims(self):
        for one, other in combinations((each for each in self.state.claims if each.external_node_id), 2):
            assert one.storage != other.storage or not one.excludes(other), f"{one.id} and {other.id} share a volume"

    def _check_summaries(self):
        for job in self.state.jobs:
            allocs = self.state.allocs_of(job)
            live = Counter((each.group_name, each.client_status) for each in allocs if not each.has_ended)
            for group, counts in self.state.summaries[job.key].summary.items():
                for status, counter in _COUNTERS.items():
                    expected = live[group, status] + self._ended[job.create_index, job.id, group, status]
                    assert getattr(counts, counter) == expected, f"{job.id}.{group} has {expected} {status}: {counts}"
