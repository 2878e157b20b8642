"""A client's end of the link: it dials the servers in turn, for as long as it takes."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import aiohttp
import tenacity

from yurt.actors.link import Join, LinkLost
from yurt.actors.peer import HTTP_PORT_HEADER, MAX_MESSAGE_BYTES, PATH, PING_SECONDS, Peer, listen
from yurt.runtime.actor import Ref
from yurt.runtime.errors import Unavailable
from yurt.runtime.messages import Ask, Message, Reply

log = logging.getLogger("yurt")

_BACKOFF = tenacity.wait_random_exponential(multiplier=0.05, min=0.02, max=2)


class WhereIsTheApi(Ask[str], frozen=True):
    """Answered with the URL of the HTTP API of the server at the other end."""


class _Reached(Message, frozen=True):
    api_url: str


class Uplink(Peer):
    def __init__(self, servers: Sequence[str]) -> None:
        super().__init__()
        self._servers = servers
        self._node: Ref | None = None
        self._joining: tuple[Join, Reply[int]] | None = None
        self._api_url = ""

    def started(self) -> None:
        self.beside(partial(_stay_connected, self._servers, self.me), endless=True)

    def receive(self, message: Message) -> Any:
        match message:
            case Join(address=node):
                if self._joining:
                    self._joining[1].send(Unavailable("a newer request to join has replaced this one"))
                self._node, self._joining = node, (message, self.defer())
            case _Reached(api_url):
                self._api_url = api_url
            case WhereIsTheApi():
                if self.socket is None:
                    raise Unavailable("this client is not connected to a server")
                return self._api_url
            case _:
                super().receive(message)
        if self._joining and self.socket is not None:
            self.send(*self._joining)
            self._joining = None
        return None

    def deliver(self, message: Message, reply: Reply[Any] | None) -> None:
        if self._node:
            self._node.tell(message, reply)

    def on_close(self) -> None:
        if self._node:
            self._node.tell(LinkLost())


async def _stay_connected(servers: Sequence[str], uplink: Ref) -> None:
    api_ports: list[str] = []

    async def note_api_port(_: object, __: object, ended: aiohttp.TraceRequestEndParams) -> None:
        api_ports[:] = [ended.response.headers.get(HTTP_PORT_HEADER, "")]

    tracing = aiohttp.TraceConfig()
    tracing.on_request_end.append(note_api_port)
    timeout = aiohttp.ClientTimeout(total=10, sock_connect=5)
    async with aiohttp.ClientSession(timeout=timeout, trace_configs=[tracing]) as session:
        while True:
            retrying = tenacity.AsyncRetrying(
                wait=_BACKOFF, retry=tenacity.retry_if_exception_type((aiohttp.ClientError, OSError))
            )
            async for attempt in retrying:
                with attempt:
                    address = servers[(attempt.retry_state.attempt_number - 1) % len(servers)]
                    socket = await _dial(session, address, is_first=attempt.retry_state.attempt_number <= len(servers))
            async with socket:
                uplink.tell(_Reached(f"http://{address.rpartition(':')[0]}:{api_ports[0]}"))
                await listen(socket, uplink)
            log.warning("lost the connection to the server at %s", address)


async def _dial(session: aiohttp.ClientSession, address: str, *, is_first: bool) -> aiohttp.ClientWebSocketResponse:
    try:
        return await session.ws_connect(
            f"http://{address}{PATH}", heartbeat=PING_SECONDS, max_msg_size=MAX_MESSAGE_BYTES
        )
    except (aiohttp.ClientError, OSError) as error:
        if is_first:
            is_other = isinstance(error, aiohttp.ClientResponseError | aiohttp.ServerDisconnectedError)
            reason = "it is not the rpc port of a Yurt server" if is_other else error
            log.warning("cannot reach the server at %s, and will keep trying: %s", address, reason)
        raise
