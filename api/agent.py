"""Routes in which an agent describes itself."""

import re

from aiohttp import web

from yurt.actors.client.uplink import Servers
from yurt.api.conventions import ABOUT, SERVER, UPLINK, Routes, required, respond
from yurt.model.decode import Json
from yurt.model.errors import Invalid
from yurt.model.evaluation import CORE
from yurt.model.job import JOB_TYPES
from yurt.runtime.errors import Unavailable

routes = Routes()


def _member(request: web.Request) -> Json:
    about = request.app[ABOUT]
    tags = {
        "role": "nomad",
        "region": about.region,
        "dc": about.datacenter,
        "build": about.version,
        "port": str(about.rpc_port),
    }
    return {
        "Name": f"{about.name}.{about.region}",
        "Addr": about.rpc_host,
        "Port": about.serf_port,
        "Status": "alive",
        "Tags": tags,
    }


@routes.get("/v1/agent/health")
async def health(request: web.Request) -> web.Response:
    if SERVER in request.app and not request.app[SERVER].is_up:
        raise Unavailable("the server is down")
    roles = {"server": SERVER in request.app, "client": bool(request.app[ABOUT].node_ids)}
    return respond(request, {role: {"ok": True, "message": "ok"} for role, present in roles.items() if present})


@routes.get("/v1/agent/self")
async def describe(request: web.Request) -> web.Response:
    about, is_server = request.app[ABOUT], SERVER in request.app
    stats = {}
    if is_server:
        stats["nomad"] = {"server": "true", "leader": "true", "leader_addr": f"{about.rpc_host}:{about.rpc_port}"}
    if about.node_ids:
        stats["client"] = {"node_id": about.node_ids[0], "known_servers": ",".join(await _known_servers(request))}
    config = {
        "Region": about.region,
        "Datacenter": about.datacenter,
        "NodeName": about.name,
        "Version": {"Version": about.version},
    }
    return respond(request, {"config": config, "member": _member(request) if is_server else {}, "stats": stats})


async def _known_servers(request: web.Request) -> list[str]:
    about, uplink = request.app[ABOUT], request.app.get(UPLINK)
    return await uplink.ask(Servers()) if uplink else [f"{about.rpc_host}:{about.rpc_port}"]


@routes.get("/v1/agent/servers")
async def servers(request: web.Request) -> web.Response:
    return respond(request, await _known_servers(request))


@routes.write("/v1/agent/servers")
async def set_servers(request: web.Request) -> web.Response:
    """They are dialled when the link is next lost, until the agent restarts."""
    if UPLINK not in request.app:
        raise Invalid("this agent is a server, and dials no other")
    required(request, "address")
    if bad := [each for each in request.query.getall("address") if not re.fullmatch(r"[\w.:\[\]-]+:[0-9]{1,5}", each)]:
        raise Invalid(f'"{bad[0]}" is not an address of the form HOST:PORT')
    await request.app[UPLINK].ask(Servers(request.query.getall("address")))
    return web.Response()


server_routes = Routes()


@server_routes.get("/v1/agent/members")
async def members(request: web.Request) -> web.Response:
    about = request.app[ABOUT]
    return respond(
        request,
        {
            "ServerName": about.name,
            "ServerRegion": about.region,
            "ServerDC": about.datacenter,
            "Members": [_member(request)],
        },
    )


@server_routes.get("/v1/agent/schedulers/config")
async def workers(request: web.Request) -> web.Response:
    about, count = request.app[ABOUT], request.app[SERVER].config.num_schedulers
    return respond(
        request,
        {
            "server_id": f"{about.name}.{about.region}",
            "num_schedulers": count,
            "enabled_schedulers": [*JOB_TYPES, CORE],
        },
    )
