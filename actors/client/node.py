"""The node actor: keeps a runner for each allocation that the server gives it, and routes requests to them.

It stores nothing itself. The server has each task's last acknowledged state and the keeper has whatever happened
since, so after a restart the two together give back every task.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from yurt.actors.client import disks
from yurt.actors.client.alloc_runner import AllocChanged, AllocRunner, Proceed, failed_states
from yurt.actors.client.context import NodeContext
from yurt.actors.client.host import FILE_REQUESTS, Host
from yurt.actors.client.janitor import ALLOC_ID, Janitor, KeepOnly, Occupied, Vacated
from yurt.actors.client.liaison import AwaitJoined, Deliver, Delivered, InTouch, Introduce, Liaison
from yurt.actors.client.meta import Metadata
from yurt.actors.client.plugins import Caller
from yurt.actors.client.simulated import SimulatedHost
from yurt.actors.client.task_runner import Update
from yurt.actors.link import AllocReport, Assign, AwaitTurn, LinkLost
from yurt.actors.plugin_calls import PluginCall, Unpublish
from yurt.actors.requests import (
    AllocRequest,
    AllocStats,
    AwaitOutput,
    ChangeMeta,
    CollectFolder,
    CollectFolders,
    ExportDisk,
    HostStats,
    ListChecks,
    SeekLog,
    UnknownAllocation,
)
from yurt.model.allocation import Allocation
from yurt.model.errors import Invalid, NotFound, did_you_mean
from yurt.model.task_state import all_dead
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import Unavailable, YurtError
from yurt.runtime.messages import Message, Reply
from yurt.runtime.units import SECOND


class _AskTurn(Message, frozen=True):
    alloc_id: str


class _Turn(Message, frozen=True):
    alloc_id: str
    error: YurtError | None


class _CutOff(Message, frozen=True):
    alloc_id: str


class NodeActor(Actor):
    answers = (AllocRequest, PluginCall, HostStats, CollectFolders, ChangeMeta, AwaitJoined)

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._meta = Metadata(context.node.meta, context.meta_file)
        self._node = replace(context.node, meta=self._meta.effective)
        self._allocs: dict[str, Allocation] = {}
        self._runners: dict[str, Ref] = {}
        self._reports: dict[str, AllocReport] = {}
        self._forgotten: set[str] = set()  # by the server, though they may still be stopping here
        self._heirs: dict[str, bool] = {}  # they wait for their turn, some of them on the server's word too
        self._cut_off: set[str] = set()  # stopped here, because the server has been out of reach
        self._impatient: dict[str, None] = {}  # those that would be
        self._heartbeat_ns = 0
        self._caller: Ref | None = None
        self._exports: dict[str, list[Reply[bytes]]] = {}

    def started(self) -> None:
        context, name = self._context, self._node.name
        self._liaison = self.spawn(f"liaison {name}", lambda: Liaison(context, self._node, self.me))
        if context.simulator:
            self._janitor = self._host = self.spawn(f"host {name}", partial(SimulatedHost, context, context.simulator))
            return
        self._janitor = self.spawn(f"janitor {name}", partial(Janitor, context.alloc_root, context.limits))
        self._host = self.spawn(f"host {name}", partial(Host, context))

    def receive(self, message: Message) -> object:
        match message:
            case AllocChanged(report) if report.id in self._runners:
                self._on_report(report)
            case Delivered(reports):
                for report in reports:
                    self._release_exits(report)
            case Assign():
                self._on_assign(message)
            case _AskTurn(alloc_id) if alloc_id in self._heirs:
                self.request(self._context.server, AwaitTurn(self._node.id, alloc_id), partial(_Turn, alloc_id))
            case _Turn(alloc_id, None) if alloc_id in self._heirs:
                self._heirs[alloc_id] = False
            case _Turn(alloc_id):
                self.set_timer(alloc_id, SECOND, _AskTurn(alloc_id))
            case InTouch(interval_ns):
                self._heartbeat_ns = interval_ns
                for alloc_id in self._impatient:
                    self._expect_contact(self._allocs[alloc_id])
            case _CutOff(alloc_id) if runner := self._runners.get(alloc_id):
                self._cut_off.add(alloc_id)
                runner.tell(Update(self._current(alloc_id), self._node))
            case LinkLost() | AwaitJoined():
                self.forward(self._liaison, message)
            case AllocRequest():
                return self._route(message)
            case Unpublish(claim=claim) if claim.alloc_id in self._runners:
                raise Unavailable("the allocation's tasks have yet to end")  # though it has failed, or was lost
            case PluginCall():
                self._caller = self._caller or self.spawn(
                    f"plugin caller {self._node.name}", partial(Caller, self._context)
                )
                self.forward(self._caller, message)
            case HostStats():
                self.forward(self._host, message)
            case CollectFolders():
                self.forward(self._janitor, message)
            case ChangeMeta(changes):
                return self._change_meta(changes)
        return None

    def drained(self) -> None:
        for alloc_id, awaits_server in list(self._heirs.items()):
            if not awaits_server and not self._is_held_up(self._allocs[alloc_id]):
                del self._heirs[alloc_id]
                self._runners[alloc_id].tell(Proceed())

    def child_failed(self, child: Ref, error: Exception) -> None:
        """One allocation that cannot be run must not take the node down."""
        alloc = next((self._allocs[alloc_id] for alloc_id, runner in self._runners.items() if runner is child), None)
        if alloc is None:
            super().child_failed(child, error)
            return
        states = failed_states(alloc, self._current(alloc.id).task_states, f"internal error: {error!r}", self.now_ns())
        self._on_report(AllocReport(id=alloc.id, client_status="failed", task_states=states))

    # What the server wants.

    def _on_assign(self, assign: Assign) -> None:
        self._allocs |= {alloc.id: alloc for alloc in assign.allocs}
        arrivals = []
        for alloc in assign.allocs:
            self._forgotten.discard(alloc.id)
            report = self._reports.get(alloc.id)
            if runner := self._runners.get(alloc.id):
                runner.tell(Update(self._current(alloc.id), self._node))
            elif report is None and not all_dead(alloc.task_states):
                arrivals.append(alloc)
            elif report is None and assign.is_complete:
                self._janitor.tell(Vacated(alloc.id))
            if report and assign.is_complete:
                self._liaison.tell(Deliver(report))  # the server may have missed it, or been restored
        for alloc in arrivals:
            self._janitor.tell(Occupied(alloc.id))
            self._runners[alloc.id] = self.spawn(f"allocation {alloc.id[:8]}", partial(self._make_runner, alloc.id))
        for alloc in (each for each in assign.allocs if each.id in self._runners):
            self._expect_contact(alloc)
        assigned = {alloc.id for alloc in assign.allocs}
        for alloc_id in (
            [each for each in self._allocs if each not in assigned] if assign.is_complete else assign.removed
        ):
            self._forget(alloc_id)
        if assign.is_complete:
            self._clear_leftovers()

    def _expect_contact(self, alloc: Allocation) -> None:
        if patience_ns := alloc.group.stop_on_client_after_ns:
            self._impatient[alloc.id] = None
            self.set_timer(("contact", alloc.id), self._heartbeat_ns + patience_ns, _CutOff(alloc.id))
        else:
            self.cancel_timer(("contact", alloc.id))

    def _make_runner(self, alloc_id: str) -> AllocRunner:
        alloc = self._current(alloc_id)
        has_begun = any(state.started_at for state in alloc.task_states.values())
        awaits_server = bool(alloc.previous_allocation) and alloc.previous_allocation not in self._allocs
        self._heirs.pop(alloc_id, None)
        if not has_begun and (awaits_server or self._is_held_up(alloc)):
            self._heirs[alloc_id] = awaits_server
            if awaits_server:
                self.me.tell(_AskTurn(alloc_id))
        return AllocRunner(self._context, Update(alloc, self._node), self.me, must_wait=alloc_id in self._heirs)

    def _is_held_up(self, heir: Allocation) -> bool:
        """By an allocation here whose room it was given (S2). That has not ended until its last task has."""
        ids = (heir.previous_allocation, *heir.preempted_allocations)
        before = (self._current(each) for each in ids if each in self._allocs)
        return any(each.is_terminal if each.id in self._runners else each.holds_up(heir) for each in before)

    def _current(self, alloc_id: str) -> Allocation:
        """The server's copy lags behind on what the tasks have done."""
        alloc, report = self._allocs[alloc_id], self._reports.get(alloc_id)
        if alloc_id in self._cut_off:
            alloc = replace(alloc, desired_status="stop")
        if not report:
            return alloc
        return replace(
            alloc, task_states=report.task_states, client_status=report.client_status, began_at_ns=report.began_at_ns
        )

    def _forget(self, alloc_id: str) -> None:
        if runner := self._runners.get(alloc_id):
            self._forgotten.add(alloc_id)
            self._allocs[alloc_id] = replace(self._allocs[alloc_id], desired_status="stop")
            runner.tell(Update(self._current(alloc_id), self._node))
        elif self._allocs.pop(alloc_id, None):
            self._reports.pop(alloc_id, None)
            self._forgotten.discard(alloc_id)
            self._cut_off.discard(alloc_id)
            self._janitor.tell(CollectFolder(alloc_id))

    def _clear_leftovers(self) -> None:
        """Tasks and folders from before a restart, of allocations that the server no longer has."""
        unsettled = [self._allocs[alloc_id] for alloc_id in self._runners.keys() | self._reports.keys()]
        context = self._context
        kept = {context.task_id(alloc.id, task.name) for alloc in unsettled for task in alloc.group.tasks}
        for driver in [context.simulator] if context.simulator else context.drivers.values():
            driver.forget_others(f"{self._node.id}/", kept)
        self._janitor.tell(KeepOnly(set(self._allocs)))

    # What the tasks do.

    def _on_report(self, report: AllocReport) -> None:
        if report.id in self._cut_off and report.client_status == "complete":
            report = replace(report, client_status="lost")  # its work is still to be done
        self._reports[report.id] = report
        # A short task then costs the server one commit, and not two.
        may_end_soon = report.client_status == "running" and self._allocs[report.id].job.runs_to_completion
        self._liaison.tell(Deliver(report, may_linger=may_end_soon and not self._context.simulator))
        if not all_dead(report.task_states):
            return
        self._runners.pop(report.id).stop()
        disk = self._allocs[report.id].group.ephemeral_disk
        self._janitor.tell(Vacated(report.id, may_be_inherited=disk.sticky or disk.migrate))
        self._heirs.pop(report.id, None)
        self._impatient.pop(report.id, None)
        for reply in self._exports.pop(report.id, ()):
            self.me.tell(ExportDisk(report.id, 0), reply)
        if report.id in self._forgotten:
            self._release_exits(report)
            self._forget(report.id)

    def _release_exits(self, report: AllocReport) -> None:
        """Until the server has an allocation's end, the drivers keep its exits, so that none of it runs twice."""
        if all_dead(report.task_states) and (alloc := self._allocs.get(report.id)):
            for task in alloc.group.tasks:
                if driver := self._context.driver(task.driver):
                    driver.forget(self._context.task_id(alloc.id, task.name))

    # What operators ask.

    def _route(self, request: AllocRequest[Any]) -> object:
        alloc, runner = self._allocs.get(request.alloc_id), self._runners.get(request.alloc_id)
        task = getattr(request, "task", "")
        if alloc is None:
            # Files can be served even before the server has been reached.
            has_folder = ALLOC_ID.fullmatch(request.alloc_id) and self._context.folder(request.alloc_id).is_dir()
            if not (has_folder and isinstance(request, FILE_REQUESTS)):
                raise UnknownAllocation(f'allocation "{request.alloc_id}" not found on node {self._node.name}')
        elif task and not alloc.group.task(task):
            raise Invalid(
                f'the allocation has no task "{task}"{did_you_mean(task, [each.name for each in alloc.group.tasks])}'
            )
        elif isinstance(request, SeekLog) and (logged := alloc.group.task(task)) and logged.logs.disabled:
            raise NotFound(f'the logs of task "{task}" are disabled')
        match request:
            case _ if isinstance(request, FILE_REQUESTS):
                self.forward(self._host, request)
            case CollectFolder() if runner:
                raise Invalid("the allocation has not ended, so its folder is still needed")
            case CollectFolder():
                self.forward(self._janitor, request)
            case ExportDisk() if runner:
                self._exports.setdefault(request.alloc_id, []).append(self.defer())
            case ExportDisk(offset=offset) if alloc:
                self.answer_with(
                    partial(
                        self.runtime.in_thread, partial(disks.export, self._context.folder(alloc.id), alloc, offset)
                    )
                )
            case _ if runner:
                self.forward(runner, request)
            case AwaitOutput():
                return None
            case ListChecks():
                return {}
            case AllocStats():
                from yurt.actors.client.stats import TaskMeter

                return TaskMeter(0).measure({}, self.now_ns())
            case _:
                raise Invalid("the allocation has ended")
        return None

    def _change_meta(self, changes: dict[str, str | None]) -> object:
        if not changes:
            return self._meta.describe()
        self._meta.change(changes)
        self._node = replace(self._node, meta=self._meta.effective)
        for alloc_id, runner in self._runners.items():
            runner.tell(Update(self._current(alloc_id), self._node))
        reply, answer = self.defer(), self._meta.describe()
        self._liaison.tell(Introduce(self._node), Reply(lambda error: reply.send(error or answer)))
        return None
