"""Routes in which an agent describes itself."""

import re
from collections.abc import Callable

from aiohttp import web

from yurt.actors.client.uplink import Servers
from yurt.api.conventions import ABOUT, SERVER, UPLINK, About, Routes, required, respond
from yurt.model.decode import Json
from yurt.model.errors import Invalid
from yurt.model.evaluation import CORE
from yurt.model.job import JOB_TYPES
from yurt.model.roster import Member, Roster
from yurt.runtime.errors import Unavailable

routes = Routes()


ROSTER: web.AppKey[Callable[[], Roster]] = web.AppKey("roster")
"""Set where there are several servers."""


def as_member(about: About) -> Member:
    return Member(
        name=about.name,
        datacenter=about.datacenter,
        version=about.version,
        host=about.rpc_host,
        rpc_port=about.rpc_port,
        serf_port=about.serf_port,
    )


def roster(request: web.Request) -> Roster:
    if shared := request.app.get(ROSTER):
        return shared()
    me = as_member(request.app[ABOUT])
    return Roster([me], me, "" if request.app[SERVER].is_up else "the server is down")


def _show(member: Member, region: str) -> Json:
    tags = {
        "role": "nomad",
        "region": region,
        "dc": member.datacenter,
        "build": member.version,
        "port": str(member.rpc_port),
    }
    return {
        "Name": f"{member.name}.{region}",
        "Addr": member.host,
        "Port": member.serf_port,
        "Status": "alive",
        "Tags": tags,
    }


@routes.get("/v1/agent/health")
async def health(request: web.Request) -> web.Response:
    if SERVER in request.app and (trouble := roster(request).trouble):
        raise Unavailable(trouble)
    roles = {"server": SERVER in request.app, "client": bool(request.app[ABOUT].node_ids)}
    return respond(request, {role: {"ok": True, "message": "ok"} for role, present in roles.items() if present})


@routes.get("/v1/agent/self")
async def describe(request: web.Request) -> web.Response:
    about, is_server = request.app[ABOUT], SERVER in request.app
    stats = {}
    if is_server:
        leader = roster(request).leader
        stats["nomad"] = {
            "server": "true",
            "leader": "true" if leader == as_member(about) else "false",
            "leader_addr": leader.address if leader else "",
        }
    if about.node_ids:
        stats["client"] = {"node_id": about.node_ids[0], "known_servers": ",".join(await _known_servers(request))}
    config = {
        "Region": about.region,
        "Datacenter": about.datacenter,
        "NodeName": about.name,
        "Version": {"Version": about.version},
    }
    member = _show(as_member(about), about.region) if is_server else {}
    return respond(request, {"config": config, "member": member, "stats": stats})


async def _known_servers(request: web.Request) -> list[str]:
    uplink = request.app.get(UPLINK)
    return await uplink.ask(Servers()) if uplink else [member.address for member in roster(request).members]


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
            "Members": [_show(member, about.region) for member in roster(request).members],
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
