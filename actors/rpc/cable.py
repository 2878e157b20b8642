"""The link between a node and a server in one process, as an actor, so that it can be cut and mended."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from yurt.actors.rpc.link import FROM_A_NODE, Join, Left, LinkLost
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import Unavailable
from yurt.runtime.messages import Ask, Message, Reply


class Plug(Message, frozen=True):
    """Into a server's links, or with None into nothing. Whatever was under way is lost."""

    links: Ref | None


class Delay(Message, frozen=True):
    """From now on each message takes up to this long, though none overtakes another."""

    most_ns: int


class _Carry(Message, frozen=True):
    plugging: int
    deliver: Callable[[], object]


class _Arrived(Message, frozen=True):
    pass


class Cable(Actor):
    """Each end takes it for the other. As over a socket, a join waits for a connection, and anything else fails."""

    answers = (Ask,)

    def __init__(self, links: Ref | None) -> None:
        self._links, self._plugging = links, 0
        self._node: Ref | None = None
        self._node_id = ""
        self._joining: tuple[Join, Reply[int]] | None = None
        self._open: dict[Reply[Any], Reply[Any]] = {}
        self._delay_ns = 0
        self._in_transit: deque[Callable[[], object]] | None = None

    def receive(self, message: Message) -> None:
        match message:
            case _Carry(plugging, deliver):
                if plugging == self._plugging:
                    self._carry(deliver)
            case _ if isinstance(message, FROM_A_NODE):
                self._send(self._links, message, self.defer())
            case Join(node, _, address):
                if self._joining:
                    self._joining[1].send(Unavailable("a newer request to join has replaced this one"))
                self._node, self._node_id = address, node.id
                self._joining = replace(message, address=self.me), self.defer()
            case Plug(links):
                self._plug(links)
            case Delay(most_ns):
                self._delay_ns = most_ns
            case _Arrived():
                self._arrive()
            case _:
                self._send(self._links and self._node, message, self.defer() if isinstance(message, Ask) else None)
        if self._joining and self._links:
            self._send(self._links, *self._joining)
            self._joining = None

    def _plug(self, links: Ref | None) -> None:
        if self._links:
            self._links.tell(Left(self._node_id, self.me))
            if self._node:
                self._node.tell(LinkLost())
        self._links, self._plugging, self._in_transit = links, self._plugging + 1, None
        self.cancel_timer("transit")
        while self._open:
            asker, onward = self._open.popitem()
            asker.send(Unavailable("the link between the server and the node was lost"))
            onward.abandon()

    def _send(self, end: Ref | None, message: Message, reply: Reply[Any] | None) -> None:
        if end is None:
            if reply:
                reply.send(Unavailable("the link between the server and the node is down"))
            return
        onward = None
        if reply:
            back, me, plugging = partial(self._answer, reply), self.me, self._plugging
            onward = self._open[reply] = Reply(lambda answer: me.tell(_Carry(plugging, partial(back, answer))))
            reply.on_abandon = lambda: me.tell(_Carry(plugging, partial(self._abandon, reply)))
        self._carry(partial(end.tell, message, onward))

    def _answer(self, reply: Reply[Any], answer: object) -> None:
        self._open.pop(reply, None)
        reply.send(answer)

    def _abandon(self, reply: Reply[Any]) -> None:
        if onward := self._open.pop(reply, None):
            onward.abandon()

    def _carry(self, deliver: Callable[[], object]) -> None:
        if self._in_transit:
            self._in_transit.append(deliver)
        elif self._delay_ns:
            self._in_transit = deque([deliver])
            self.set_timer("transit", self.runtime.entropy.below(self._delay_ns), _Arrived())
        else:
            deliver()

    def _arrive(self) -> None:
        arrivals, self._in_transit = self._in_transit or (), None
        for deliver in arrivals:
            deliver()
