"""Routes for tests in any language: faults, the clock, scripts and simulated nodes."""

from yurt.actors.rpc.requests import FailTasks, SetCheck
from yurt.api.http.conventions import body, respond
from yurt.api.http.routing import ANY_METHOD
from yurt.api.http.serving import Controls, Request, Response, Routes
from yurt.drivers.fake.simulated import Cue
from yurt.model.errors import Invalid, NotFound
from yurt.model.node import NodeOrder
from yurt.model.record import Record, moment
from yurt.model.text.duration import parse_duration

routes, refusals = Routes(), Routes()

_MOST_NODES_AT_ONCE = 20_000


def _controls(request: Request) -> Controls:
    assert request.app.controls
    return request.app.controls


@refusals.add("/v1/sim/{rest:.*}", ANY_METHOD)
async def refuse(_: Request) -> Response:
    raise NotFound("these routes are only there with -dev, or with simulation { enabled = true }")


class _Sent(Record, frozen=True):
    duration: str | int = ""
    task: str = ""
    exit_code: int = 1
    check: str = ""


@routes.get("/v1/sim/clock")
async def read_clock(request: Request) -> Response:
    return _time_of(request)


def _time_of(request: Request) -> Response:
    runtime = request.server.runtime
    return respond(request, {"Now": moment(runtime.clock.now_ns()), "Virtual": runtime.is_virtual})


@routes.write("/v1/sim/clock/advance")
async def advance(request: Request) -> Response:
    duration = (await body(request, _Sent)).duration
    try:
        duration_ns = parse_duration(duration) if isinstance(duration, str) else duration
    except ValueError as error:
        raise Invalid(f"Duration: {error}") from None
    await _controls(request).advance(duration_ns)
    return _time_of(request)


@routes.write("/v1/sim/script")
async def script(request: Request) -> Response:
    _controls(request).script(await body(request, Cue))
    return respond(request, {})


@routes.write("/v1/sim/nodes")
async def add_nodes(request: Request) -> Response:
    order = await body(request, NodeOrder)
    if not 0 < order.count <= _MOST_NODES_AT_ONCE:
        raise Invalid(f"the count must be from 1 to {_MOST_NODES_AT_ONCE}")
    if not all(0 <= each < 2**40 for each in (order.cpu, order.memory_mb, order.disk_mb)):
        raise Invalid("a node's CPU, MemoryMB and DiskMB cannot be negative")
    return respond(request, {"NodeIDs": await _controls(request).add_simulated(order)})


@routes.write("/v1/sim/node/{id}/{action:kill|restart|partition|heal}")
async def strike_node(request: Request) -> Response:
    await _controls(request).strike(request.params["id"], request.params["action"])
    return respond(request, {})


@routes.write("/v1/sim/server/{action:crash|restart}")
async def strike_server(request: Request) -> Response:
    controls = _controls(request)
    await (controls.crash_server() if request.params["action"] == "crash" else controls.restart_server())
    return respond(request, {})


@routes.write("/v1/sim/allocation/{id}/{action:fail|fail-check|pass-check}")
async def strike_allocation(request: Request) -> Response:
    alloc_id, action, sent = request.params["id"], request.params["action"], await body(request, _Sent)
    fault = (
        FailTasks(alloc_id, sent.task, sent.exit_code)
        if action == "fail"
        else SetCheck(alloc_id, sent.check, action == "pass-check")
    )
    await request.server.ask_alloc(fault)
    await _controls(request).settle()
    return respond(request, {})
