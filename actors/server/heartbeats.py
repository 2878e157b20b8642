"""The heartbeat actor: notices nodes that have fallen silent."""

from yurt.actors.link import Heartbeat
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
    answers = (Heartbeat,)

    def __init__(self, context: ServerContext) -> None:
        self._state, self._config, self._writer = context.state, context.config, context.writer

    def started(self) -> None:
        """Nodes could not reach a server that was down, so they get longer to find this one."""
        for node in self._state.nodes:
            if node.status == "ready" and not node.is_passive:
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
        return None

    def _expect(self, node_id: str, within_ns: int, heard_ns: int) -> None:
        self.set_timer(node_id, within_ns, _Silent(node_id, self.now_ns() + within_ns, heard_ns))

    def _give_up_on_emptied(self, commits: list[Commit]) -> None:
        """A disconnected node is down once nothing on it waits for its return."""
        lost = (
            new for commit in commits for _, new in commit.of(self._state.allocs) if new and new.client_status == "lost"
        )
        for node_id in dict.fromkeys(alloc.node_id for alloc in lost):
            self._writer.tell(MarkSilent(node_id, only_if_disconnected=True))
