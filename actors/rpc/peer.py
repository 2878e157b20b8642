"""The link across machines: an actor that stands in for the one at the other end of a WebSocket.

What it is sent goes over the socket, and an ask is answered from there. Each WebSocket message is a msgpack list of
frames. This is not Nomad's RPC protocol.

The other end may be newer, so an ask that cannot be read fails, and anything else that cannot be is skipped. It may
also be the first release, which hangs up on what it does not know: `docs/architecture.md` says what that allows.
"""

import contextlib
import logging
from functools import partial
from itertools import count
from typing import Any, NamedTuple, get_args

from aiohttp import ClientWebSocketResponse, WSMsgType, web
from msgspec import DecodeError, msgpack

from yurt.actors.rpc import link, plugin_calls, requests
from yurt.actors.rpc.link import Assign
from yurt.actors.rpc.requests import UnknownAllocation
from yurt.model.errors import Forbidden, Invalid, NotFound
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.errors import Unavailable, Unsupported, YurtError
from yurt.runtime.messages import Ask, Message, Reply
from yurt.state.codec import decode_allocations, encode_allocations

log = logging.getLogger("yurt")

Socket = ClientWebSocketResponse | web.WebSocketResponse

PATH = "/yurt/link/v1"
ACL_HEADER = "X-Yurt-ACL"
LEADER_HEADER = "X-Yurt-Leader"
PING_SECONDS = 30
MAX_MESSAGE_BYTES = 2**30

_MOST_UNSENT_BYTES = 256 * 2**20
_MESSAGES: dict[str, type[Message]] = {
    name: kind
    for module in (link, plugin_calls, requests)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
}
_ERRORS = {kind.__name__: kind for kind in (UnknownAllocation, NotFound, Forbidden, Invalid, Unavailable)}


class _Frame(NamedTuple):
    kind: str
    """`tell`, `ask`, `answer`, `error` or `abandon`."""
    number: int
    name: str = ""
    payload: bytes = b""


_FRAMES = msgpack.Decoder(list[_Frame])
_ASSIGNMENT = msgpack.Decoder(tuple[bytes, list[str], bool])


class Opened(Message, frozen=True):
    socket: Socket


class Closed(Message, frozen=True):
    socket: Socket


class _Received(Message, frozen=True):
    socket: Socket
    data: bytes


class _Sent(Message, frozen=True):
    socket: Socket


class _Outgoing(Message, frozen=True):
    socket: Socket | None
    frame: _Frame


async def listen(socket: Socket, peer: Ref) -> None:
    """Feed a peer from its socket until that closes."""
    peer.tell(Opened(socket))
    try:
        async for message in socket:
            if message.type == WSMsgType.BINARY:
                peer.tell(_Received(socket, message.data))
    finally:
        peer.tell(Closed(socket))


class Peer(Actor):
    def __init__(self) -> None:
        self.socket: Socket | None = None
        self._numbers = count(1)
        self._asked: dict[int, tuple[Reply[Any], Any]] = {}
        self._answering: dict[int, Reply[Any]] = {}
        self._unsent: list[_Frame] = []
        self._unsent_bytes = 0
        self._is_sending = self._has_warned = False

    def deliver(self, message: Message, reply: Reply[Any] | None) -> None:
        """Pass on a message from the other end."""
        raise NotImplementedError

    def on_close(self) -> None:
        raise NotImplementedError

    def receive(self, message: Message) -> None:
        match message:
            case Opened(socket):
                self.socket, self._is_sending, self._has_warned = socket, False, False
            case _Received(socket, data) if socket is self.socket:
                self._take(data)
            case _Outgoing(socket, frame) if socket is self.socket:
                self._asked.pop(frame.number, None) if frame.kind == "abandon" else self._answering.pop(
                    frame.number, None
                )
                self._queue(frame)
            case _Sent(socket) if socket is self.socket:
                self._is_sending = False
            case Closed(socket) if socket is self.socket:
                self.close()
            case _ if type(message).__name__ in _MESSAGES:
                self.send(message, self.defer() if isinstance(message, Ask) else None)

    def drained(self) -> None:
        if self._unsent_bytes > _MOST_UNSENT_BYTES:
            self.close()
        elif self._unsent and self.socket is not None and not self._is_sending:
            data, self._unsent, self._unsent_bytes, self._is_sending = msgpack.encode(self._unsent), [], 0, True
            self.beside(partial(_send, self.socket, data))

    def send(self, message: Message, reply: Reply[Any] | None) -> None:
        if self.socket is None:
            if reply:
                reply.send(Unavailable("the link between the server and the node is down"))
            return
        number = next(self._numbers)
        if reply:
            self._asked[number] = reply, get_args(type(message).__orig_bases__[0])[0]  # type: ignore[attr-defined]
            reply.on_abandon = partial(self.me.tell, _Outgoing(self.socket, _Frame("abandon", number)))
        self._queue(_Frame("ask" if reply else "tell", number, type(message).__name__, _encode(message)))

    def close(self) -> None:
        if (socket := self.socket) is None:
            return
        self.socket, self._unsent, self._unsent_bytes = None, [], 0
        while self._asked:
            self._asked.popitem()[1][0].send(Unavailable("the link between the server and the node was lost"))
        while self._answering:
            self._answering.popitem()[1].abandon()
        self.beside(partial(_hang_up, socket))
        self.on_close()

    def _queue(self, frame: _Frame) -> None:
        self._unsent.append(frame)
        self._unsent_bytes += len(frame.payload)

    def _take(self, data: bytes) -> None:
        try:
            for frame in _FRAMES.decode(data):
                self._take_frame(frame)
        except (DecodeError, Forbidden) as error:
            log.warning("%s: closing the link after a bad message: %r", self.me.name, error)
            self.close()

    def _take_frame(self, frame: _Frame) -> None:
        match frame.kind:
            case "tell":
                self._take_message(frame, None)
            case "ask":
                self._answering[frame.number] = Reply(partial(_answer, self.me, self.socket, frame.number))
                self._take_message(frame, self._answering[frame.number])
            case "abandon":
                if abandoned := self._answering.pop(frame.number, None):
                    abandoned.abandon()
            case "answer" | "error":
                if asked := self._asked.pop(frame.number, None):
                    asked[0].send(_decode_answer(frame, asked[1]))
            case _:
                self._skip(frame.kind, None)

    def _take_message(self, frame: _Frame, reply: Reply[Any] | None) -> None:
        try:
            message = self._decode(frame)
        except (DecodeError, LookupError):
            self._skip(frame.name, reply)
        else:
            self.deliver(message, reply)

    def _skip(self, name: str, reply: Reply[Any] | None) -> None:
        words = f"cannot read the message {name!r:.100}, which may be from a newer Yurt"
        if reply:
            reply.send(Unsupported(f"the agent at the other end {words}"))
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s", self.me.name, words)

    def _decode(self, frame: _Frame) -> Message:
        if frame.name == Assign.__name__:
            allocs, removed, is_complete = _ASSIGNMENT.decode(frame.payload)
            return Assign(decode_allocations(allocs), removed, is_complete)
        # An address at the other end is reached through this actor.
        return msgpack.decode(frame.payload, type=_MESSAGES[frame.name], dec_hook=lambda *_: self.me)


def _encode(message: Message) -> bytes:
    if isinstance(message, Assign):
        return msgpack.encode((encode_allocations(message.allocs), message.removed, message.is_complete))
    return msgpack.encode(message, enc_hook=lambda _: None)


def _decode_answer(frame: _Frame, kind: Any) -> object:
    if frame.kind == "error":
        return _ERRORS.get(frame.name, Unavailable)(frame.payload.decode(errors="replace"))
    try:
        return msgpack.decode(frame.payload, type=kind)
    except DecodeError as error:
        return Unavailable(f"the answer cannot be read, and may be from a newer Yurt: {error}")


def _answer(peer: Ref, socket: Socket | None, number: int, answer: object) -> None:
    if isinstance(answer, YurtError):
        name = next((name for name, kind in _ERRORS.items() if isinstance(answer, kind)), Unavailable.__name__)
        peer.tell(_Outgoing(socket, _Frame("error", number, name, str(answer).encode(errors="replace"))))
    else:
        peer.tell(_Outgoing(socket, _Frame("answer", number, payload=msgpack.encode(answer))))


async def _send(socket: Socket, data: bytes) -> Message:
    try:
        await socket.send_bytes(data)
    except ConnectionError:
        return Closed(socket)
    return _Sent(socket)


async def _hang_up(socket: Socket) -> None:
    with contextlib.suppress(ConnectionError):
        await socket.close()
