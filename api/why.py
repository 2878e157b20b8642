"""Routes that Nomad does not have: explanations, and how a job went."""

from aiohttp import web

from yurt.actors.server.why import why
from yurt.api.conventions import SERVER, Routes, access, job_key, namespace, query, respond
from yurt.scheduler import outcome
from yurt.state.store import State

routes = Routes()


@routes.get("/v1/why/{id:.+}")
async def explain(request: web.Request) -> web.Response:
    server, kind = request.app[SERVER], request.query.get("kind", "")
    answer = await why(server, request.match_info["id"], namespace(request), kind, access(request))
    return respond(request, answer, server.state.durable_index)


@routes.get("/v1/job/{id:.+}/outcome")
async def job_outcome(request: web.Request) -> web.Response:
    """It is null while anything of the job runs, or may yet."""
    server, key = request.app[SERVER], job_key(request)

    def view(state: State) -> object:
        return outcome.verdict(state, server.feasibility, state.jobs[key].key)

    return await query(request, outcome.topics(server.state, key), view)
