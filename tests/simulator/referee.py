"""What must hold on the nodes at every moment: which tasks may start, which may be ended, and what must stay."""

from pathlib import Path

from yurt.model.job.retries import may_end
from yurt.runtime.units import SECOND

_NOTICED_WITHIN_NS = 30 * SECOND
_STOPPED_WITHIN_NS = 75 * SECOND
"""A heartbeat's interval, the delays that a job can ask for, and a slow disk."""


class Referee:
    def __init__(self, auditor, server, say):
        self._auditor, self._server, self._say = auditor, server, say
        self._succeeded, self._told = set(), set()
        self.disturbed = set()
        """Allocations whose tasks an operator has restarted, or whose checks were made to fail."""

    def on_start(self, launch, driver):
        self._say(f"  start {launch.task.name} of {launch.alloc}, attempt {launch.attempt}")
        for rule in (self._check_once, self._check_room, self._check_order, self._check_inputs):
            self._auditor.check(rule, launch, driver)

    def on_end(self, launch, code):
        self._say(f"  exit {code} from {launch.task.name} of {launch.alloc}")
        if code == 0 and may_end(launch.task, launch.alloc.job) and (launch.task_id, launch.attempt) not in self._told:
            self._succeeded.add(launch.task_id)

    def on_signal(self, launch, driver):
        self._told.add((launch.task_id, launch.attempt))
        self._auditor.check(self._check_reason, launch, driver)

    def check_nodes(self, nodes):
        now_ns = self._server.runtime.clock.now_ns()
        for node in nodes:
            self._check_folders(node)
            if not (node.is_killed or node.file.has_failed) and now_ns - node.started_ns > _NOTICED_WITHIN_NS:
                self._check_supervised(node, now_ns)

    def _check_once(self, launch, _):
        """A node forgets an ending once its server has that, and so cannot know better than an older state."""
        is_new = launch.task_id not in self._succeeded or launch.alloc.id in self._auditor.revived
        assert is_new, f"{launch.task.name} of {launch.alloc} ran after it had succeeded"

    def _check_room(self, launch, driver):
        """Those that the server has given up hold no room (S2). One that it never knew of does."""
        state, others = self._server.state, {each.alloc.id: each.alloc for each in driver.running()}
        known = (
            state.allocs.get(name, each if name in self._auditor.orphans else None) for name, each in others.items()
        )
        holding = [
            launch.alloc,
            *(each for each in known if each and each.id != launch.alloc.id and not each.has_ended),
        ]
        if launch.alloc.id in self._auditor.revived or launch.alloc.id in others:
            return
        if (alloc := state.allocs.get(launch.alloc.id)) and not alloc.has_ended and not launch.attempt:
            capacity = state.nodes[alloc.node_id].resources.memory_mb
            assert sum(each.size.memory_mb for each in holding) <= capacity, f"too much runs at once: {holding}"
            ports = [port.value for each in holding for port in each.ports]
            assert len(ports) == len(set(ports)), f"a port is used twice: {holding}"

    def _check_order(self, launch, driver):
        running = {each.task.name for each in driver.running() if each.alloc.id == launch.alloc.id}
        if launch.task.hook == "poststop":
            assert not running, f"the poststop task of {launch.alloc} started beside {running}"
        elif launch.task.hook == "main":
            assert "init" not in running, f"the main task of {launch.alloc} started before its prestart task ended"

    def _check_inputs(self, launch, _):
        for template in launch.task.templates:
            assert Path(launch.folder, template.destination).exists(), f"{launch.alloc} started without its template"
        state = self._server.state
        if launch.alloc.group.volumes and (alloc := state.allocs.get(launch.alloc.id)) and not alloc.is_terminal:
            is_published = any(claim.path for claim in state.claims_by_alloc[alloc.id])
            assert is_published or self._auditor.was_wound_back, f"{alloc} started without its volume"

    def _check_reason(self, launch, driver):
        alloc, group = launch.alloc, launch.alloc.group
        prefix = launch.task_id.removesuffix(launch.task.name)
        has_lost_a_sibling = any(each != launch.task_id and each.startswith(prefix) for each in driver.ended_ns)
        assert (
            self._auditor.is_unwanted(alloc.id, self._server.state)
            or alloc.id in self.disturbed
            or group.stop_on_client_after_ns
            or has_lost_a_sibling
            or any(each.change_mode == "restart" for each in launch.task.templates)
        ), f"{launch.task.name} of {alloc} was ended for no reason"

    def _check_folders(self, node):
        for launch in node.driver.launches.values() if node.context.make_inputs else ():
            is_collected = self._auditor.is_collected(launch.alloc.id, self._server.state)
            assert is_collected or Path(launch.folder).exists(), f"the files of {launch.alloc} were deleted"

    def _check_supervised(self, node, now_ns):
        """With a server or without."""
        for task_id, ended_ns in node.driver.ended_ns.items():
            launch = node.driver.launches[task_id]
            holding = node.context.record.holdings.get(launch.alloc.id)
            is_due = now_ns - ended_ns > _NOTICED_WITHIN_NS and launch.alloc.id not in self._auditor.revived
            if holding and holding.report and is_due:
                state = holding.report.task_states[launch.task.name]
                assert (state.state, state.restarts) != ("running", launch.attempt), f"nobody saw {task_id} end"
        for launch in node.driver.running() if node.cut_off_ns else ():
            holding = node.context.record.holdings.get(launch.alloc.id)
            if holding and launch.task.hook != "poststop" and (limit_ns := holding.alloc.group.stop_on_client_after_ns):
                is_overdue = now_ns > node.cut_off_ns + limit_ns + _STOPPED_WITHIN_NS
                assert not is_overdue, f"{launch.alloc} runs on, though its node has long been cut off"
