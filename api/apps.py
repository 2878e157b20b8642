"""The three things that an agent can serve: a server's API, a client's API, and the port that nodes dial."""

from collections.abc import Collection
from functools import partial

from aiohttp import web

from yurt.actors.client.uplink import Dialling
from yurt.actors.peer import ACL_HEADER, MAX_MESSAGE_BYTES, PATH, PING_SECONDS, listen
from yurt.actors.server.connection import Connection
from yurt.actors.server.server import Server
from yurt.api import (
    acl,
    agent,
    allocations,
    client,
    cluster,
    deployments,
    events,
    job_changes,
    jobs,
    metrics,
    nodes,
    scopes,
    search,
    sim,
    ui,
    variables,
    volumes,
    why,
)
from yurt.api import exec as exec_routes
from yurt.api.conventions import ABOUT, AUTHORIZE, NODES, SERVER, UPLINK, About, Handler
from yurt.api.guards import MAX_BODY_BYTES, guard
from yurt.api.relay import OwnNode, relay
from yurt.api.rules import authorize
from yurt.runtime.actor import Ref

_EVERY_AGENT = (agent.routes, client.routes, exec_routes.routes, metrics.routes, ui.routes)
# A job's ID may contain slashes, and a pool's path looks like a node's, so the order matters.
_SERVERS_ONLY = (
    agent.server_routes,
    exec_routes.server_routes,
    why.routes,
    volumes.routes,
    *(
        each.routes
        for each in (jobs, job_changes, allocations, deployments, scopes, nodes, cluster, events, search, variables)
    ),
)


def _app(about: About, *, on_loopback: bool) -> web.Application:
    app = web.Application(middlewares=[guard(on_loopback=on_loopback)], client_max_size=MAX_BODY_BYTES)
    app[ABOUT] = about
    return app


def server_api(server: Server, about: About, levers: sim.Levers | None = None, *, on_loopback: bool) -> web.Application:
    app = _app(about, on_loopback=on_loopback)
    app[SERVER] = app[NODES] = server
    for routes in (*_SERVERS_ONLY, *_EVERY_AGENT):
        app.add_routes(routes)
    if levers:
        app[sim.LEVERS] = levers
        app.add_routes(sim.routes)
    else:
        app.router.add_route("*", "/v1/sim/{rest:.*}", sim.refuse)
    if server.config.acl_enabled:
        app[AUTHORIZE] = authorize
        app.add_routes(acl.routes)
    else:
        app.router.add_route("*", "/v1/acl/{rest:.*}", acl.refuse)
    return app


def client_api(node: Ref, uplink: Ref, dialling: Dialling, about: About, *, on_loopback: bool) -> web.Application:
    app = _app(about, on_loopback=on_loopback)
    app[NODES], app[UPLINK] = OwnNode(about.node_ids[0], node), uplink
    app.middlewares.append(relay(uplink, dialling))
    for routes in _EVERY_AGENT:
        app.add_routes(routes)
    return app


def node_port(app: web.Application, agent_names: Collection[str]) -> web.Application:
    """Add to a server's API, which it serves too, for what other agents relay.

    With `agent_names`, the caller's certificate must bear one.
    """
    server = app[SERVER]

    @web.middleware
    async def only_agents(request: web.Request, handler: Handler) -> web.StreamResponse:
        certificate = request.get_extra_info("peercert") or {}
        if not any(name in agent_names for _, name in certificate.get("subjectAltName", ())):
            return web.Response(status=403, text=f"this port needs a certificate for {' or '.join(agent_names)}")
        return await handler(request)

    async def accept(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(heartbeat=PING_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False)
        if server.config.acl_enabled:
            socket.headers[ACL_HEADER] = "on"
        await socket.prepare(request)
        connection = server.runtime.spawn(f"connection from {request.remote}", partial(Connection, server.links))
        await listen(socket, connection)
        return socket

    if agent_names:
        app.middlewares.insert(0, only_agents)
    app.router.add_get(PATH, accept)
    return app
