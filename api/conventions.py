"""What all routes share: parameters, bodies, blocking queries, lists and the headers of an answer."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec
import orjson
from aiohttp import web

from yurt.actors.server.commands.command import Command
from yurt.actors.server.server import Server
from yurt.actors.streams import Nodes
from yurt.model import wire
from yurt.model.decode import Json, decode
from yurt.model.duration import parse_duration
from yurt.model.errors import Invalid, NotFound
from yurt.model.job import DEFAULT_NAMESPACE, JobKey
from yurt.runtime.units import MINUTE
from yurt.state.store import State
from yurt.state.table import Topic

R = TypeVar("R")
S = TypeVar("S", bound=msgspec.Struct)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_DEFAULT_WAIT_NS = 5 * MINUTE
_LONGEST_WAIT_NS = 10 * MINUTE


@dataclass(frozen=True, kw_only=True)
class About:
    """What an agent says of itself."""

    name: str
    region: str
    datacenter: str
    version: str
    rpc_host: str = "127.0.0.1"
    rpc_port: int = 0
    serf_port: int = 0
    servers: Sequence[str] = ()
    node_ids: Sequence[str] = ()
    """Of the nodes in its own process."""


SERVER = web.AppKey("server", Server)
NODES: web.AppKey[Nodes] = web.AppKey("nodes")
ABOUT = web.AppKey("about", About)


class Routes(web.RouteTableDef):
    def write(self, path: str) -> Callable[[Handler], Handler]:
        """Nomad takes PUT and POST alike."""

        def register(handler: Handler) -> Handler:
            self.put(path)(handler)
            self.post(path)(handler)
            return handler

        return register


def flag(request: web.Request, name: str, *, default: bool = False) -> bool:
    text = request.query.get(name, "").lower()
    if text not in ("", "true", "t", "1", "false", "f", "0"):
        raise Invalid(f'the parameter "{name}" must be true or false, not "{text}"')
    return text in ("true", "t", "1") if text else default


def number(request: web.Request, name: str, default: int = 0) -> int:
    text = request.query.get(name)
    if text and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise Invalid(f'the parameter "{name}" must be a whole number, not "{text}"')
    return int(text) if text else default


def required(request: web.Request, name: str) -> str:
    if not (text := request.query.get(name)):
        raise Invalid(f'the parameter "{name}" is missing')
    return text


def namespace(request: web.Request) -> str:
    return request.query.get("namespace") or DEFAULT_NAMESPACE


def job_key(request: web.Request) -> JobKey:
    return namespace(request), request.match_info["id"]


async def body(request: web.Request, kind: type[S]) -> S:
    try:
        data = orjson.loads(await request.read() or b"null")
    except orjson.JSONDecodeError as error:
        raise Invalid(f"the request's body is not valid JSON: {error}") from None
    return decode({} if data is None else data, kind)


async def change(request: web.Request, command: Command[R]) -> R:
    """Where Nomad answers 500 to an action on something that does not exist, this answers 400."""
    try:
        return await request.app[SERVER].write(command)
    except NotFound as error:
        raise Invalid(str(error)) from None


def respond(request: web.Request, value: object, index: int | None = None) -> web.Response:
    response = web.Response(body=wire.dumps(value, pretty="pretty" in request.query), content_type="application/json")
    if index is not None:
        response.headers.update(
            {"X-Nomad-Index": str(index), "X-Nomad-KnownLeader": "true", "X-Nomad-LastContact": "0"}
        )
    return response


async def query(request: web.Request, topics: Topic | Sequence[Topic], view: Callable[[State], object]) -> web.Response:
    """A read. With `index`, it first waits until one of the topics has changed since then."""
    server, watched = request.app[SERVER], [topics] if isinstance(topics, Topic) else topics
    if request.query:
        await _block(request, watched)
    index, value = await server.read(lambda state: (max(1, *(topic.changed_at for topic in watched)), view(state)))
    if not isinstance(value, Page):
        return respond(request, value, index)
    response = respond(request, value.items, index)
    if value.next_token:
        response.headers["X-Nomad-NextToken"] = value.next_token
    return response


async def _block(request: web.Request, topics: Sequence[Topic]) -> None:
    if request.query.get("filter"):
        raise Invalid("filter expressions are not supported")
    try:
        wait_ns = parse_duration(request.query.get("wait") or "0") or _DEFAULT_WAIT_NS
    except ValueError as error:
        raise Invalid(f'the parameter "wait": {error}') from None
    if index := number(request, "index"):
        await request.app[SERVER].watch(topics, index, min(wait_ns, _LONGEST_WAIT_NS))


class Listed(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def create_index(self) -> int: ...


L = TypeVar("L", bound=Listed)


@dataclass
class Page:
    items: list[Any]
    next_token: str


def by_id(record: Listed) -> str:
    return record.id


def by_age(record: Listed) -> str:
    return f"{record.create_index:020}.{record.id}"


def page(
    request: web.Request, records: Iterable[L], show: Callable[[L], object], order: Callable[[L], str] = by_age
) -> Page:
    """Applies `prefix`, `reverse`, `next_token` and `per_page`."""
    prefix, token, reverse = request.query.get("prefix"), request.query.get("next_token"), flag(request, "reverse")
    chosen = sorted((each for each in records if not prefix or each.id.startswith(prefix)), key=order, reverse=reverse)
    if token:
        chosen = [each for each in chosen if (order(each) <= token if reverse else order(each) >= token)]
    size = number(request, "per_page") or len(chosen)
    return Page([show(each) for each in chosen[:size]], order(chosen[size]) if size < len(chosen) else "")


def in_namespace(request: web.Request) -> Callable[[str], bool]:
    wanted = namespace(request)
    return lambda name: wanted in (name, "*")


def as_it_is(record: object) -> object:
    return record


def written(request: web.Request, index: int, fields: Mapping[str, object] | None = None) -> web.Response:
    answer: Json = {"Index": index, **(fields or {})}
    return respond(request, answer, index)
