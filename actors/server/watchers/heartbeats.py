"""The heartbeat actor: notices nodes that have fallen silent."""

from yurt.actors.rpc.link import Heartbeat
from yurt.actors.server.commands.nodes import MarkSilent
from yurt.actors.server.context import Durable, ServerContext
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message
from yurt.runtime.units import SECOND
from yurt.state.transaction import Commit

_STALL_NS = SECOND


class _Silent(Message, frozen=True):
    node_id: str
    due_ns: int
    heard_ns: int


class Heartbeats(Actor):
    """`expected` is kept by the caller. When a write fails this actor starts afresh, and must not forget who is due."""

    answers = (Heartbeat,)

    def __init__(self, context: ServerContext, expected: dict[str, _Silent]) -> None:
        self._state, self._config, self._writer = context.state, context.config, context.writer
        self._expected = expected

    def started(self) -> None:
        earlier = self._expected.copy()
        self._expected.clear()
        for node in self._state.nodes:
            if node.status == "ready" and (known := earlier.get(node.id)):  # its join may have been refused just now
                self._expect(
                    node.id, max(known.due_ns - self.now_ns(), self._config.heartbeat_grace_ns), known.heard_ns
                )
            elif node.status == "ready" and not node.is_passive:  # it gets longer to find a server that was down
                self._expect(node.id, self._config.failover_heartbeat_ttl_ns, heard_ns=0)
            elif node.status == "disconnected":
                self._writer.tell(MarkSilent(node.id, only_if_disconnected=True))

    def receive(self, message: Message) -> int | None:
        match message:
            case Heartbeat(node_id) if (node := self._state.nodes.get(node_id)) and node.status == "ready":
                # The more nodes there are, the less often each is heard. Jitter keeps them out of step.
                config = self._config
                least_ns = max(
                    config.min_heartbeat_ttl_ns, int(len(self._state.nodes) / config.max_heartbeats_per_second * SECOND)
                )
                interval_ns = least_ns + self.runtime.entropy.below(least_ns)
                self._expect(node_id, interval_ns + config.heartbeat_grace_ns, self.now_ns())
                return interval_ns
            case _Silent(node_id, due_ns, heard_ns) if self.now_ns() > due_ns + _STALL_NS:
                self._expect(node_id, self._config.heartbeat_grace_ns, heard_ns)  # it was this process that stood still
            case _Silent(node_id, _, heard_ns):
                self._writer.tell(MarkSilent(node_id, last_heard_ns=heard_ns))
            case Durable(commits):
                self._give_up_on_emptied(commits)
                for old in (old for each in commits for old, new in each.of(self._state.nodes) if old and not new):
                    self._expected.pop(old.id, None)
        return None

    def _expect(self, node_id: str, within_ns: int, heard_ns: int) -> None:
        silent = self._expected[node_id] = _Silent(node_id, self.now_ns() + within_ns, heard_ns)
        self.set_timer(node_id, within_ns, silent)

    def _give_up_on_emptied(self, commits: list[Commit]) -> None:
        """A disconnected node is down once nothing on it waits for its return."""
        lost = (
            new for commit in commits for _, new in commit.of(self._state.allocs) if new and new.client_status == "lost"
        )
        for node_id in dict.fromkeys(alloc.node_id for alloc in lost):
            self._writer.tell(MarkSilent(node_id, only_if_disconnected=True))
