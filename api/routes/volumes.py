"""Routes for CSI volumes and plugins."""

from functools import cache, partial

from aiohttp import web

from yurt.actors.server.commands.volumes import DeregisterVolume
from yurt.actors.server.operations import provisioning
from yurt.api.http.conventions import (
    access,
    by_id,
    done,
    flag,
    in_namespace,
    namespace,
    number,
    page,
    query,
    required,
    respond,
    written,
)
from yurt.api.http.routing import ANY_METHOD
from yurt.api.http.sent import sent_volumes
from yurt.api.http.serving import Request, Response, Routes
from yurt.api.routes import volume_views as views
from yurt.model.acl.access import LISTING_VOLUMES
from yurt.model.csi import VolumeKey
from yurt.state.store import State
from yurt.state.table import Topic

routes = Routes()


def _key(request: Request) -> VolumeKey:
    return namespace(request), request.params["id"]


def _is_for_csi(request: Request) -> bool:
    return request.query.get("type", "csi") == "csi"


def _changed(request: Request) -> Response:
    return written(request, request.server.state.durable_index)


@routes.get("/v1/plugins")
async def list_plugins(request: Request) -> Response:
    def view(state: State) -> object:
        return page(request, state.plugins if _is_for_csi(request) else (), partial(views.plugin_stub, state), by_id)

    return await query(request, Topic(request.server.state.plugins), view)


@routes.get("/v1/plugin/csi/{id}")
async def read_plugin(request: Request) -> Response:
    def view(state: State) -> object:
        plugin = state.plugins[request.params["id"]]
        return views.plugin_in_full(state, plugin, lambda name: access(request).allows("namespace", name, "read-job"))

    return await query(request, Topic(request.server.state.plugins, request.params["id"]), view)


@routes.get("/v1/volumes")
async def list_volumes(request: Request) -> Response:
    plugin_id, node_id = request.query.get("plugin_id"), request.query.get("node_id")

    def view(state: State) -> object:
        is_visible, on_node = in_namespace(request, *LISTING_VOLUMES), state.claims_by_node[node_id or ""]
        claimed = {each.volume_key for each in on_node}
        volumes = (
            each
            for each in (state.volumes_by_plugin[plugin_id] if plugin_id else state.volumes)
            if _is_for_csi(request) and is_visible(each.namespace) and (not node_id or each.key in claimed)
        )
        health = cache(lambda plugin_id: views.health(state, state.plugins[plugin_id]))
        return page(
            request,
            volumes,
            lambda each: views.volume_stub(state, each, health(each.plugin_id)),
            lambda each: " ".join(each.key),
        )

    state = request.server.state
    return await query(request, [Topic(state.volumes), Topic(state.claims), Topic(state.plugins)], view)


@routes.get("/v1/volumes/external")
async def list_external(request: Request) -> Response:
    asked = required(request, "plugin_id"), number(request, "per_page"), request.query.get("next_token", "")
    server = request.server
    return respond(request, await provisioning.list_external(server, *asked), server.state.durable_index)


@routes.add("/v1/volumes/snapshot", ANY_METHOD)
async def refuse_snapshots(_: Request) -> Response:
    return web.Response(status=501, text="Yurt does not make, list or delete snapshots of CSI volumes")


@routes.get("/v1/volume/csi/{id}")
async def read_volume(request: Request) -> Response:
    state, key = request.server.state, _key(request)
    topics = [Topic(state.volumes, key), Topic(state.claims_by_volume, key), Topic(state.plugins)]
    topics += [Topic(state.allocs, each.alloc_id) for each in state.claims_by_volume[key]]
    return await query(request, topics, lambda state: views.volume_in_full(state, state.volumes[key]))


@routes.write("/v1/volume/csi/{id}")
async def register(request: Request) -> Response:
    for sent in await sent_volumes(request):
        await provisioning.register(request.server, sent, sent.secrets)
    return _changed(request)


@routes.write("/v1/volume/csi/{id}/create")
async def create(request: Request) -> Response:
    server = request.server
    made = [await provisioning.create(server, sent, sent.secrets) for sent in await sent_volumes(request)]
    shown = await server.read(lambda state: [views.volume_in_full(state, each) for each in made])
    return written(request, made[-1].modify_index, {"Volumes": shown})


@routes.delete("/v1/volume/csi/{id}")
async def deregister(request: Request) -> Response:
    return await done(request, DeregisterVolume(_key(request), flag(request, "force")))


@routes.delete("/v1/volume/csi/{id}/delete")
async def delete(request: Request) -> Response:
    """As in Nomad, deleting a volume that is not there succeeds."""
    server, pairs = request.server, request.headers.get("X-Nomad-CSI-Secrets", "").split(",")
    if await server.read(lambda state: _key(request) in state.volumes):
        await provisioning.delete(server, _key(request), dict(each.split("=", 1) for each in pairs if "=" in each))
    return _changed(request)


@routes.delete("/v1/volume/csi/{id}/detach")
async def detach(request: Request) -> Response:
    await provisioning.detach(request.server, _key(request), required(request, "node"))
    return _changed(request)
