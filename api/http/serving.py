"""What one port serves, and a request's way through its middlewares to a route.

This stands on aiohttp's low-level server. `web.Application` would take over a third of the time of a small read.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aiohttp import HttpVersion11, hdrs, web

from yurt.api.http.answer import Answer
from yurt.api.http.routing import Route, Router
from yurt.model.wire.views import Encodings

if TYPE_CHECKING:
    from yurt.actors.rpc.streams import Nodes
    from yurt.actors.server.server import Server
    from yurt.api.routes.sim import Controls
    from yurt.model.members import Membership
    from yurt.runtime.actor import Ref

MAX_BODY_BYTES = 32 * 2**20


@dataclass(frozen=True, kw_only=True)
class About:
    """What an agent says of itself."""

    name: str
    region: str
    datacenter: str
    version: str
    rpc_host: str = "127.0.0.1"
    rpc_port: int = 0
    serf_port: int = 0
    node_ids: Sequence[str] = ()
    """Of the nodes in its own process."""
    watched_nodes: Sequence[Ref] = ()
    """Those whose health is the agent's."""
    acl_enabled: bool = False
    serves_page: bool = True
    serves_prometheus: bool = True
    bootstrap_reset_file: Path | None = None


class Request(web.BaseRequest):
    app: App
    route: Route | None
    params: Mapping[str, str]
    """The values of the route's parameters."""

    @property
    def server(self) -> Server:
        """For the routes that only a server has."""
        assert self.app.server
        return self.app.server


Response = Answer | web.StreamResponse
Handler = Callable[[Request], Awaitable[Response]]
Middleware = Callable[[Handler, Request], Awaitable[Response]]


@dataclass(kw_only=True)
class App:
    about: About
    nodes: Nodes
    middlewares: list[Middleware]
    """The first is the outermost."""
    router: Router = field(default_factory=Router)
    encodings: Encodings = field(default_factory=Encodings)
    server: Server | None = None
    uplink: Ref | None = None
    """Set on an agent that is only a client."""
    controls: Controls | None = None
    membership: Callable[[], Membership] | None = None
    """Set where there are several servers."""
    authorize: Callable[[Request], Awaitable[None]] | None = None
    """Set where ACLs are on. A request that lasts calls it again, in case its token has lost its rights."""

    def web_server(self) -> web.Server:
        loop = asyncio.get_running_loop()
        handler: Handler = _call_route
        for middleware in reversed(self.middlewares):
            handler = partial(middleware, handler)

        def make_request(message: Any, payload: Any, protocol: Any, writer: Any, task: Any) -> Request:
            request = Request(message, payload, protocol, writer, task, loop, client_max_size=MAX_BODY_BYTES)
            request.app = self
            request.route, request.params = self.router.find(message.method, request.rel_url.path_safe)
            return request

        def handle(request: Any) -> Awaitable[Any]:
            return _invite_body(handler, request) if hdrs.EXPECT in request.headers else handler(request)

        return web.Server(handle, request_factory=make_request, handler_cancellation=True, access_log=None)


def _call_route(request: Request) -> Awaitable[Response]:
    return request.route.handler(request) if request.route else _no_route(request)


async def _no_route(request: Request) -> Response:
    if allowed := ", ".join(request.app.router.methods_for(request.rel_url.path_safe)):
        text = f"{request.path} takes {allowed}, and not {request.method}"
        return web.Response(status=405, text=text, headers={hdrs.ALLOW: allowed})
    return web.Response(status=404, text=f"Yurt has no route {request.method} {request.path}")


async def _invite_body(handler: Handler, request: Request) -> Response:
    """curl, for one, waits for this before it sends a large body."""
    if request.version == HttpVersion11:
        if request.headers[hdrs.EXPECT].lower() != "100-continue":
            return web.Response(status=417, text='the header "Expect" can only be "100-continue"')
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # the answer itself has not begun
    return await handler(request)
