"""A client answers for its own node, and relays every other request to its server."""

import contextlib
from typing import TypeVar

import aiohttp
import anyio
from aiohttp import hdrs, web
from aiohttp.typedefs import Middleware
from yarl import URL

from yurt.actors.client.uplink import WhereIsTheApi
from yurt.actors.peer import Socket
from yurt.actors.requests import AllocRequest, NodeRequest, UnknownAllocation
from yurt.api.conventions import Handler
from yurt.model.errors import NotFound
from yurt.runtime.actor import Ref
from yurt.runtime.errors import Unavailable

R = TypeVar("R")

_FOR_ONE_HOP = {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "origin", "expect"}


class _Elsewhere(NotFound):
    pass


class OwnNode:
    def __init__(self, node_id: str, node: Ref) -> None:
        self._node_id, self._node = node_id, node

    async def ask_alloc(self, request: AllocRequest[R]) -> R:
        return await self._node.ask(request)

    async def ask_node(self, node_id: str, request: NodeRequest[R]) -> R:
        if node_id != self._node_id:
            raise _Elsewhere(node_id)
        return await self._node.ask(request)


def relay(uplink: Ref) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_own_route = request.match_info.http_exception is None
        if is_own_route:
            with contextlib.suppress(UnknownAllocation, _Elsewhere):
                return await handler(request)
        url = URL(await uplink.ask(WhereIsTheApi()) + request.raw_path, encoded=True)
        try:
            async with aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(sock_connect=5), auto_decompress=False
            ) as session:
                if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
                    return await _relay_socket(request, session, url)
                return await _relay_request(
                    request, session, url, await request.read() if is_own_route else request.content
                )
        except aiohttp.ClientError as error:
            raise Unavailable(f"this client cannot reach its server's HTTP API at {url.origin()}: {error}") from error

    return middleware


async def _relay_request(
    request: web.Request, session: aiohttp.ClientSession, url: URL, body: object
) -> web.StreamResponse:
    headers = {name: value for name, value in request.headers.items() if name.lower() not in _FOR_ONE_HOP}
    async with session.request(
        request.method, url, headers=headers, data=body if request.body_exists else None
    ) as answer:
        passed = {name: value for name, value in answer.headers.items() if name.lower() not in _FOR_ONE_HOP}
        response = web.StreamResponse(status=answer.status, headers=passed)
        await response.prepare(request)
        try:
            async for data in answer.content.iter_any():
                await response.write(data)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.close()
        return response


async def _relay_socket(request: web.Request, session: aiohttp.ClientSession, url: URL) -> web.StreamResponse:
    async def copy(source: Socket, sink: Socket) -> None:
        with contextlib.suppress(ConnectionError):
            async for message in source:
                if message.type == aiohttp.WSMsgType.TEXT:
                    await sink.send_str(message.data)
        await sink.close(
            code=aiohttp.WSCloseCode.OK
            if source.close_code == aiohttp.WSCloseCode.OK
            else aiohttp.WSCloseCode.INTERNAL_ERROR
        )

    async with session.ws_connect(url) as theirs:
        ours = web.WebSocketResponse()
        await ours.prepare(request)
        async with anyio.create_task_group() as both:
            both.start_soon(copy, ours, theirs)
            both.start_soon(copy, theirs, ours)
    return ours
