"""The three things that an agent can serve: a server's API, a client's API, and the port that nodes dial."""

from functools import partial

from aiohttp import web

from yurt.actors.peer import HTTP_PORT_HEADER, MAX_MESSAGE_BYTES, PATH, PING_SECONDS, listen
from yurt.actors.server.connection import Connection
from yurt.actors.server.server import Server
from yurt.api import agent, allocations, client, cluster, deployments, job_changes, jobs, nodes
from yurt.api import exec as exec_routes
from yurt.api.conventions import ABOUT, NODES, SERVER, About
from yurt.api.guards import guard
from yurt.runtime.actor import Ref

MAX_BODY_BYTES = 32 * 2**20

_EVERY_AGENT = (agent.routes, client.routes, exec_routes.routes)
_SERVERS_ONLY = (
    agent.server_routes,
    jobs.routes,
    job_changes.routes,
    allocations.routes,
    deployments.routes,
    nodes.routes,
    cluster.routes,
)


def _app(about: About, *, on_loopback: bool) -> web.Application:
    app = web.Application(middlewares=[guard(on_loopback=on_loopback)], client_max_size=MAX_BODY_BYTES)
    app[ABOUT] = about
    return app


def server_api(server: Server, about: About, *, on_loopback: bool) -> web.Application:
    app = _app(about, on_loopback=on_loopback)
    app[SERVER] = app[NODES] = server
    for routes in (*_SERVERS_ONLY, *_EVERY_AGENT):
        app.add_routes(routes)
    return app


def client_api(node: Ref, uplink: Ref, about: About, *, on_loopback: bool) -> web.Application:
    from yurt.api.relay import OwnNode, relay

    app = _app(about, on_loopback=on_loopback)
    app[NODES] = OwnNode(about.node_ids[0], node)
    app.middlewares.append(relay(uplink))
    for routes in _EVERY_AGENT:
        app.add_routes(routes)
    return app


def node_port(server: Server, about: About, http_port: int, *, on_loopback: bool) -> web.Application:
    async def accept(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(heartbeat=PING_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False)
        socket.headers[HTTP_PORT_HEADER] = str(http_port)
        await socket.prepare(request)
        connection = server.runtime.spawn(f"connection from {request.remote}", partial(Connection, server.links))
        await listen(socket, connection)
        return socket

    app = _app(about, on_loopback=on_loopback)
    app.router.add_get(PATH, accept)
    return app
