"""The server's end of one node's WebSocket."""

from typing import Any

from yurt.actors.rpc.link import FROM_A_NODE, Join, Left, LinkLost
from yurt.actors.rpc.peer import Closed, Peer
from yurt.actors.rpc.requests import NodeRequest
from yurt.model.errors import Forbidden
from yurt.runtime.actor import Ref
from yurt.runtime.errors import Unavailable, YurtError
from yurt.runtime.messages import Message, Reply


class _Accepted(Message, frozen=True):
    node_id: str


class Connection(Peer):
    """It may only speak for the node whose secret it has shown."""

    answers = (NodeRequest,)

    def __init__(self, links: Ref) -> None:
        super().__init__()
        self._links = links
        self._claimed = self._proven = ""

    def receive(self, message: Message) -> None:
        match message:
            case _Accepted(node_id):
                self._proven = node_id
            case LinkLost():
                self.close()
            case Closed():
                self.close()
                self.me.stop()
            case _:
                super().receive(message)

    def deliver(self, message: Message, reply: Reply[Any] | None) -> None:
        match message:
            case Join(node) if reply and self._claimed in ("", node.id):
                self._claimed = node.id

                def answered(answer: object) -> None:
                    if not isinstance(answer, YurtError):
                        self.me.tell(_Accepted(node.id))
                    reply.send(answer)

                self._links.tell(message, Reply(answered))
            case _ if isinstance(message, FROM_A_NODE) and reply and not self._proven:
                reply.send(Unavailable("the node has not joined yet"))  # a retry can overtake the join
            case _ if isinstance(message, FROM_A_NODE) and self._proven and message.node_id == self._proven:
                self._links.tell(message, reply)
            case _:
                raise Forbidden(f"this connection may not send {type(message).__name__} for that node")

    def on_close(self) -> None:
        self._links.tell(Left(self._claimed, self.me))
