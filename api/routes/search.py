"""Search: by the start of an ID, or by any part of a name. It finds only what the caller may list."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from yurt.api.http.conventions import access, body, in_namespace, namespace, query
from yurt.api.http.serving import Request, Response, Routes
from yurt.model.acl.access import LISTING_VOLUMES
from yurt.model.errors import Invalid
from yurt.model.evaluation import CORE
from yurt.model.job.scaling import scaling_policies
from yurt.model.job.spec import Job
from yurt.model.record import Record
from yurt.state.store import State
from yurt.state.table import Topic

routes = Routes()

_MOST_PREFIXES = 20

_Found = tuple[str, str, list[str]]
"""An ID, a name, and the IDs that lead to it."""


class _Search(Record, frozen=True):
    prefix: str = ""
    text: str = ""
    context: str = "all"


def _contexts(request: Request, state: State, wanted: str) -> dict[str, Iterable[_Found]]:
    may, readable, listable = access(request), in_namespace(request), in_namespace(request, "list-jobs")
    scalable, space = in_namespace(request, "list-scaling-policies"), namespace(request)
    has_volumes = in_namespace(request, *LISTING_VOLUMES)
    contexts: dict[str, Callable[[], Iterable[_Found]]] = {
        "jobs": lambda: (
            (each.id, each.name, [*each.key])
            for each in state.jobs
            if listable(each.namespace) or readable(each.namespace)
        ),
        "allocs": lambda: (
            (each.id, each.name, [each.job.namespace, each.id]) for each in state.allocs if readable(each.job.namespace)
        ),
        "evals": lambda: ((each.id, "", []) for each in state.evals if each.type != CORE and readable(each.namespace)),
        "deployment": lambda: ((each.id, "", []) for each in state.deployments if readable(each.namespace)),
        "scaling_policy": lambda: (
            (each.id, "", []) for each in scaling_policies(state.jobs) if scalable(each.namespace)
        ),
        "nodes": lambda: ((each.id, each.name, [each.id]) for each in state.nodes if may.allows("node", "", "read")),
        "node_pools": lambda: (
            (each, each, [each]) for each in state.all_pools() if may.allows("node_pool", each, "read")
        ),
        "namespaces": lambda: ((each, each, []) for each in state.all_namespaces() if may.allows("namespace", each)),
        "plugins": lambda: ((each.id, each.id, []) for each in state.plugins if may.allows("plugin", "", "list")),
        "volumes": lambda: ((each.id, each.name, [*each.key]) for each in state.volumes if has_volumes(each.namespace)),
        "vars": lambda: (
            (each.path, each.path, [*each.key])
            for each in state.variables
            if space in (each.namespace, "*") and may.allows_variable(*each.key, "list")
        ),
    }
    if wanted not in ("all", *contexts):
        raise Invalid(f'the context must be "all" or one of: {", ".join(contexts)}')
    return {name: find() for name, find in contexts.items() if wanted in ("all", name)}


@routes.write("/v1/search")
async def by_prefix(request: Request) -> Response:
    sent = await body(request, _Search)

    def view(state: State) -> object:
        found = {
            name: sorted(each for each, _, _ in things if each.startswith(sent.prefix))
            for name, things in _contexts(request, state, sent.context).items()
        }
        return {
            "Matches": {name: ids[:_MOST_PREFIXES] or None for name, ids in found.items()},
            "Truncations": {name: len(ids) > _MOST_PREFIXES for name, ids in found.items()},
        }

    return await query(request, Topic(request.server.state.jobs), view)


@routes.write("/v1/search/fuzzy")
async def by_part(request: Request) -> Response:
    sent, config = await body(request, _Search), request.server.config
    if not config.fuzzy_enabled:
        raise Invalid("fuzzy search is not enabled: see server.search.fuzzy_enabled")
    if len(text := sent.text.lower()) < config.min_term_length:
        raise Invalid(f"a fuzzy search needs at least {config.min_term_length} characters")
    most = config.limit_results

    def view(state: State) -> object:
        contexts, readable = _contexts(request, state, sent.context), in_namespace(request)
        candidates = [(kind, *each) for kind, things in contexts.items() for each in things]
        for job in state.jobs if "jobs" in contexts else ():
            if readable(job.namespace):
                candidates += [(kind, name, name, scope) for kind, name, scope in _parts_of(job)]
        found = defaultdict(list)
        for kind, key, name, scope in candidates:
            if (position := name.lower().find(text) if name else 0 if key.startswith(text) else -1) >= 0:
                found[kind].append((position, len(name), name or key, scope))
        return {
            "Matches": {
                kind: [{"ID": name, "Scope": scope or None} for *_, name, scope in sorted(matches)[:most]]
                for kind, matches in found.items()
            },
            "Truncations": {kind: len(found.get(kind, ())) > most for kind in (*contexts, *found)},
        }

    return await query(request, Topic(request.server.state.jobs), view)


def _parts_of(job: Job) -> Iterator[tuple[str, str, list[str]]]:
    for group in job.groups:
        yield "groups", group.name, [*job.key]
        yield from (("services", each.name, [*job.key, group.name]) for each in group.services)
        for task in group.tasks:
            yield "tasks", task.name, [*job.key, group.name]
            scope = [*job.key, group.name, task.name]
            yield from (("services", each.name, scope) for each in task.services)
            for kind, option in (("commands", "command"), ("images", "image"), ("classes", "class")):
                if isinstance(value := task.config.get(option), str):
                    yield kind, value, scope
