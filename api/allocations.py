"""Routes for allocations, evaluations and services."""

from collections import defaultdict
from functools import partial

from aiohttp import web

from yurt.actors.server.commands.allocations import StopAllocation
from yurt.actors.server.commands.cluster import DeleteService
from yurt.api.conventions import SERVER, Routes, as_it_is, by_id, flag, in_namespace, namespace, page, query, written
from yurt.model import wire
from yurt.model.evaluation import CORE
from yurt.state.store import State
from yurt.state.table import Topic

routes = Routes()


@routes.get("/v1/allocations")
async def list_allocations(request: web.Request) -> web.Response:
    state, is_visible = request.app[SERVER].state, in_namespace(request)
    stub = partial(
        wire.alloc_stub,
        with_tasks=flag(request, "task_states", default=True),
        with_resources=flag(request, "resources"),
    )
    return await query(
        request,
        Topic(state.allocs),
        lambda _: page(request, (each for each in state.allocs if is_visible(each.job.namespace)), stub),
    )


@routes.get("/v1/allocation/{id}")
async def read_allocation(request: web.Request) -> web.Response:
    alloc_id = request.match_info["id"]
    return await query(
        request,
        Topic(request.app[SERVER].state.allocs, alloc_id),
        lambda state: wire.allocation(state.allocs[alloc_id]),
    )


@routes.write("/v1/allocation/{id}/stop")
async def stop_allocation(request: web.Request) -> web.Response:
    receipt = await request.app[SERVER].write(
        StopAllocation(request.match_info["id"], flag(request, "no_shutdown_delay"))
    )
    return written(request, receipt.index, {"EvalID": receipt.eval_id})


@routes.get("/v1/allocation/{id}/services")
async def allocation_services(request: web.Request) -> web.Response:
    alloc_id = request.match_info["id"]
    topic = Topic(request.app[SERVER].state.services_by_alloc, alloc_id)
    return await query(request, topic, lambda state: list(state.services_by_alloc[state.allocs[alloc_id].id]))


@routes.get("/v1/evaluations")
async def list_evaluations(request: web.Request) -> web.Response:
    is_visible, job_id, status = in_namespace(request), request.query.get("job"), request.query.get("status")

    def view(state: State) -> object:
        visible = (each for each in state.evals if each.type != CORE and is_visible(each.namespace))
        chosen = (
            each for each in visible if (not job_id or each.job_id == job_id) and (not status or each.status == status)
        )
        return page(request, chosen, as_it_is)

    return await query(request, Topic(request.app[SERVER].state.evals), view)


@routes.get("/v1/evaluation/{id}")
async def read_evaluation(request: web.Request) -> web.Response:
    eval_id = request.match_info["id"]
    return await query(request, Topic(request.app[SERVER].state.evals, eval_id), lambda state: state.evals[eval_id])


@routes.get("/v1/evaluation/{id}/allocations")
async def evaluation_allocations(request: web.Request) -> web.Response:
    eval_id = request.match_info["id"]

    def view(state: State) -> object:
        of_job = state.allocs_by_job[evaluation.job_key] if (evaluation := state.evals.get(eval_id)) else ()
        return [wire.alloc_stub(alloc) for alloc in of_job if alloc.eval_id == eval_id]

    return await query(request, Topic(request.app[SERVER].state.allocs), view)


@routes.get("/v1/services")
async def list_services(request: web.Request) -> web.Response:
    is_visible = in_namespace(request)

    def view(state: State) -> object:
        spaces = defaultdict(list)
        for space, name in sorted(state.services_by_name.keys()):
            if is_visible(space):
                tags = {tag for service in state.services_by_name[space, name] for tag in service.tags}
                spaces[space].append({"ServiceName": name, "Tags": sorted(tags)})
        return [{"Namespace": space, "Services": services} for space, services in spaces.items()]

    return await query(request, Topic(request.app[SERVER].state.services), view)


@routes.get("/v1/service/{name}")
async def read_service(request: web.Request) -> web.Response:
    key = namespace(request), request.match_info["name"]
    topic = Topic(request.app[SERVER].state.services_by_name, key)
    return await query(request, topic, lambda state: page(request, state.services_by_name[key], as_it_is, by_id))


@routes.delete("/v1/service/{name}/{id}")
async def delete_service(request: web.Request) -> web.Response:
    await request.app[SERVER].write(DeleteService(request.match_info["id"]))
    return web.Response()
