"""Routes about the cluster as a whole: its leader, search, settings, garbage collection and snapshots."""

import base64
import hashlib
from collections.abc import Iterable

from aiohttp import web

from yurt.actors.server.commands.cluster import ConfigureScheduler, RecountSummaries
from yurt.api.conventions import ABOUT, SERVER, Routes, body, in_namespace, number, query, respond, written
from yurt.model.errors import Invalid
from yurt.model.evaluation import CORE
from yurt.model.job import DEFAULT_NAMESPACE
from yurt.model.record import Record
from yurt.model.settings import SchedulerConfig
from yurt.state.store import State
from yurt.state.table import Topic

routes = Routes()

_MOST_MATCHES = 20
_LARGEST_SNAPSHOT_BYTES = 4 * 2**30


def _leader(request: web.Request) -> str:
    return f"{request.app[ABOUT].rpc_host}:{request.app[ABOUT].rpc_port}"


@routes.get("/v1/status/leader")
async def leader(request: web.Request) -> web.Response:
    return respond(request, _leader(request))


@routes.get("/v1/status/peers")
async def peers(request: web.Request) -> web.Response:
    return respond(request, [_leader(request)])


@routes.get("/v1/regions")
async def regions(request: web.Request) -> web.Response:
    return respond(request, [request.app[ABOUT].region])


@routes.get("/v1/namespaces")
async def namespaces(request: web.Request) -> web.Response:
    return respond(request, [{"Name": DEFAULT_NAMESPACE, "Description": "Default shared namespace"}], 1)


class _Search(Record, frozen=True):
    prefix: str = ""
    context: str = "all"


@routes.write("/v1/search")
async def search(request: web.Request) -> web.Response:
    sent, is_visible, state = await body(request, _Search), in_namespace(request), request.app[SERVER].state

    def view(state: State) -> object:
        contexts: dict[str, Iterable[str]] = {
            "jobs": (each.id for each in state.jobs if is_visible(each.namespace)),
            "allocs": (each.id for each in state.allocs if is_visible(each.job.namespace)),
            "evals": (each.id for each in state.evals if each.type != CORE and is_visible(each.namespace)),
            "deployment": (each.id for each in state.deployments if is_visible(each.namespace)),
            "nodes": (each.id for each in state.nodes),
        }
        if sent.context not in ("all", *contexts):
            raise Invalid(f'the context must be "all" or one of: {", ".join(contexts)}')
        found = {
            name: sorted(each for each in ids if each.startswith(sent.prefix))
            for name, ids in contexts.items()
            if sent.context in ("all", name)
        }
        return {
            "Matches": {name: ids[:_MOST_MATCHES] or None for name, ids in found.items()},
            "Truncations": {name: len(ids) > _MOST_MATCHES for name, ids in found.items()},
        }

    return await query(request, Topic(state.jobs), view)


@routes.get("/v1/operator/scheduler/configuration")
async def read_scheduler_config(request: web.Request) -> web.Response:
    return await query(
        request, Topic(request.app[SERVER].state.settings), lambda state: {"SchedulerConfig": state.scheduler_config}
    )


class _Unsupported(Record, frozen=True):
    memory_oversubscription_enabled: bool = False
    reject_job_registration: bool = False
    pause_eval_broker: bool = False


@routes.write("/v1/operator/scheduler/configuration")
async def configure_scheduler(request: web.Request) -> web.Response:
    if await body(request, _Unsupported) != _Unsupported():
        raise Invalid(f"these settings are not supported: {', '.join(_Unsupported.__struct_encode_fields__)}")
    server, index = request.app[SERVER], number(request, "cas") if "cas" in request.query else None
    is_updated = await server.write(ConfigureScheduler(await body(request, SchedulerConfig), index))
    return written(request, server.state.durable_index, {"Updated": is_updated})


@routes.write("/v1/system/gc")
async def collect_garbage(request: web.Request) -> web.Response:
    await request.app[SERVER].collect_garbage()
    return web.Response()


@routes.write("/v1/system/reconcile/summaries")
async def recount_summaries(request: web.Request) -> web.Response:
    await request.app[SERVER].write(RecountSummaries())
    return web.Response()


@routes.get("/v1/operator/snapshot")
async def save_snapshot(request: web.Request) -> web.Response:
    data = await request.app[SERVER].save_snapshot()
    return web.Response(
        body=data, headers={"Digest": f"sha-256={base64.b64encode(hashlib.sha256(data).digest()).decode()}"}
    )


@routes.write("/v1/operator/snapshot")
async def restore_snapshot(request: web.Request) -> web.Response:
    await request.app[SERVER].restore_snapshot(await request.clone(client_max_size=_LARGEST_SNAPSHOT_BYTES).read())
    return web.Response()
