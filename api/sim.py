"""Routes for tests in any language: faults, the clock, scripts and simulated nodes."""

from typing import Protocol

from aiohttp import web

from yurt.actors.requests import FailTasks, SetCheck
from yurt.api.conventions import SERVER, Routes, body, respond
from yurt.drivers.simulated import Cue
from yurt.model.duration import parse_duration
from yurt.model.errors import Invalid, NotFound
from yurt.model.node import NodeOrder
from yurt.model.record import Record, moment

routes = Routes()

_MOST_NODES_AT_ONCE = 20_000


class Levers(Protocol):
    async def advance(self, duration_ns: int) -> None: ...
    def script(self, cue: Cue) -> None: ...
    async def strike(self, name_or_id: str, fault: str) -> None: ...
    async def crash_server(self) -> None: ...
    async def restart_server(self) -> None: ...
    async def add_simulated(self, order: NodeOrder) -> list[str]: ...
    async def settle(self) -> None: ...


LEVERS: web.AppKey[Levers] = web.AppKey("levers")


async def refuse(_: web.Request) -> web.Response:
    raise NotFound("these routes are only there with -dev, or with simulation { enabled = true }")


class _Sent(Record, frozen=True):
    duration: str | int = ""
    task: str = ""
    exit_code: int = 1
    check: str = ""


@routes.get("/v1/sim/clock")
async def read_clock(request: web.Request) -> web.Response:
    return _time_of(request)


def _time_of(request: web.Request) -> web.Response:
    runtime = request.app[SERVER].runtime
    return respond(request, {"Now": moment(runtime.clock.now_ns()), "Virtual": runtime.is_virtual})


@routes.write("/v1/sim/clock/advance")
async def advance(request: web.Request) -> web.Response:
    duration = (await body(request, _Sent)).duration
    try:
        duration_ns = parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise Invalid(f"Duration: {error}") from None
    await request.app[LEVERS].advance(duration_ns)
    return _time_of(request)


@routes.write("/v1/sim/script")
async def script(request: web.Request) -> web.Response:
    request.app[LEVERS].script(await body(request, Cue))
    return respond(request, {})


@routes.write("/v1/sim/nodes")
async def add_nodes(request: web.Request) -> web.Response:
    order = await body(request, NodeOrder)
    if not 0 < order.count <= _MOST_NODES_AT_ONCE:
        raise Invalid(f"the count must be from 1 to {_MOST_NODES_AT_ONCE}")
    if not all(0 <= each < 2**40 for each in (order.cpu, order.memory_mb, order.disk_mb)):
        raise Invalid("a node's CPU, MemoryMB and DiskMB cannot be negative")
    return respond(request, {"NodeIDs": await request.app[LEVERS].add_simulated(order)})


@routes.write("/v1/sim/node/{id}/{action:kill|restart|partition|heal}")
async def strike_node(request: web.Request) -> web.Response:
    await request.app[LEVERS].strike(request.match_info["id"], request.match_info["action"])
    return respond(request, {})


@routes.write("/v1/sim/server/{action:crash|restart}")
async def strike_server(request: web.Request) -> web.Response:
    levers = request.app[LEVERS]
    await (levers.crash_server() if request.match_info["action"] == "crash" else levers.restart_server())
    return respond(request, {})


@routes.write("/v1/sim/allocation/{id}/{action:fail|fail-check|pass-check}")
async def strike_allocation(request: web.Request) -> web.Response:
    alloc_id, action, sent = request.match_info["id"], request.match_info["action"], await body(request, _Sent)
    fault = (
        FailTasks(alloc_id, sent.task, sent.exit_code)
        if action == "fail"
        else SetCheck(alloc_id, sent.check, action == "pass-check")
    )
    await request.app[SERVER].ask_alloc(fault)
    await request.app[LEVERS].settle()
    return respond(request, {})
