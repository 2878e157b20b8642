"""The drainer: while a node is draining, has the next step taken after each change, and at the deadline."""

from yurt.actors.server.commands.nodes import AdvanceDrains
from yurt.actors.server.context import Durable, ServerContext
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message
from yurt.runtime.units import MILLISECOND
from yurt.scheduler.reconcile.drain import deadlines


class _Deadline(Message, frozen=True):
    pass


class Drainer(Actor):
    def __init__(self, context: ServerContext) -> None:
        self._state, self._writer = context.state, context.writer
        self._has_news = True

    def receive(self, message: Message) -> None:
        watched = {self._state.allocs, self._state.nodes, self._state.jobs, self._state.claims}
        if not isinstance(message, Durable) or any(watched & commit.changes.keys() for commit in message.commits):
            self._has_news = True

    def drained(self) -> None:
        if self._has_news and self._state.draining_nodes[True]:
            self._writer.tell(AdvanceDrains())
            if ahead := [each - self.now_ns() for each in deadlines(self._state) if each > self.now_ns()]:
                self.set_timer("deadline", min(ahead) + MILLISECOND, _Deadline())
        self._has_news = False
