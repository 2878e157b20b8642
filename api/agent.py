"""Routes in which an agent describes itself."""

from aiohttp import web

from yurt.api.conventions import ABOUT, SERVER, Routes, respond
from yurt.model.decode import Json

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
    roles = {"server": SERVER in request.app, "client": bool(request.app[ABOUT].node_ids)}
    return respond(request, {role: {"ok": True, "message": "ok"} for role, present in roles.items() if present})


@routes.get("/v1/agent/self")
async def describe(request: web.Request) -> web.Response:
    about, is_server = request.app[ABOUT], SERVER in request.app
    stats = {}
    if is_server:
        stats["nomad"] = {"server": "true", "leader": "true", "leader_addr": f"{about.rpc_host}:{about.rpc_port}"}
    if about.node_ids:
        stats["client"] = {"node_id": about.node_ids[0], "known_servers": ",".join(about.servers)}
    config = {
        "Region": about.region,
        "Datacenter": about.datacenter,
        "NodeName": about.name,
        "Version": {"Version": about.version},
    }
    return respond(request, {"config": config, "member": _member(request) if is_server else {}, "stats": stats})


@routes.get("/v1/agent/servers")
async def servers(request: web.Request) -> web.Response:
    return respond(request, list(request.app[ABOUT].servers))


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
