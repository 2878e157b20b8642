"""The few calls that Yurt makes to etcd, through its JSON gateway."""

import base64
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, NamedTuple

import aiohttp
import orjson

from yurt.model.wire.decode import Json
from yurt.state.journal import StorageError

_KEYS_PER_PAGE = 128
_LOGINS_PER_CALL = 3

# gRPC's status codes.
_DENIED = 7
_OUT_OF_RANGE = 11
_FINAL = (3, 5, 8, 9)  # invalid, not found, exhausted, failed precondition

# The refusals that a new login cures. Only their words tell them from others of the same code.
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old", "user name is empty")
_ALWAYS_STALE = "etcd refuses each new token as out of date"


class Unreachable(StorageError):
    """The call may or may not have taken effect, and another member may do better."""


class Compacted(StorageError):
    """etcd does not have that revision."""


class Denied(StorageError):
    """The user lacks the right."""


class _StaleToken(Exception):
    """The token has expired, or etcd's users or roles have changed since it was given. The call had no effect."""


@dataclass(frozen=True, kw_only=True)
class EtcdSettings:
    endpoints: Sequence[str]
    prefix: str
    lease_seconds: int
    compacts: bool = True
    tls: SSLContext | None = None
    username: str = ""
    password: str = field(default="", repr=False)


class Item(NamedTuple):
    key: str
    value: bytes
    revision: int
    """At which it was last put."""
    lease: int


class Span(NamedTuple):
    """The keys from `start`, up to but not including `end`."""

    start: str
    end: str


def under(folder: str) -> Span:
    return Span(f"{folder}/", f"{folder}0")  # "0" follows "/"


class Gateway:
    """Keys are given without the prefix.

    A call is sent again only after a new login. If its member fails, the next call goes to another.
    """

    def __init__(self, settings: EtcdSettings, timeout_seconds: float) -> None:
        self._settings, self._prefix = settings, settings.prefix.rstrip("/") + "/"
        self._failures = 0
        self._token = ""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=settings.tls or True),
            timeout=aiohttp.ClientTimeout(connect=timeout_seconds, sock_read=timeout_seconds),
            headers={"Grpc-Metadata-hasleader": "true"},  # a member that is cut off then refuses, and does not stall
        )

    async def aclose(self) -> None:
        await self._session.close()

    # Reading.

    async def get(self, key: str, revision: int = 0) -> tuple[Item | None, int]:
        """With etcd's latest revision. Revision 0 stands for that one."""
        answer = await self._call("kv/range", {"key": self._key(key), "revision": revision})
        return next(map(self._item, answer.get("kvs", ())), None), int(answer["header"]["revision"])

    async def read(self, span: Span, revision: int = 0) -> list[Item]:
        """In order, and all as of one revision."""
        items: list[Item] = []
        while True:
            answer = await self._call("kv/range", self._span(span) | {"revision": revision, "limit": _KEYS_PER_PAGE})
            items += map(self._item, answer.get("kvs", ()))
            if not answer.get("more"):
                return items
            span, revision = Span(items[-1].key + "\0", span.end), revision or int(answer["header"]["revision"])

    async def watch(self, span: Span, after: int) -> AsyncGenerator[list[Item], None]:
        """What is put after a revision. It ends when etcd cancels it, as for a compaction, or says nothing for long."""
        wish = {"create_request": self._span(span) | {"start_revision": after + 1, "filters": ["NODELETE"]}}
        for _ in range(_LOGINS_PER_CALL):
            with suppress(_StaleToken), self._next_member() as endpoint:
                async with await self._post(endpoint, "watch", wish) as response:
                    async for line in _lines(response):
                        if (result := self._decode(endpoint, line)["result"]).get("canceled"):
                            self._check_token(result.get("cancel_reason", ""))
                            break
                        yield [self._item(event["kv"]) for event in result.get("events", ())]
                return
        raise Unreachable(_ALWAYS_STALE)

    # Writing.

    def is_at(self, key: str, revision: int) -> Json:
        """The condition that a key was last put at this revision, or with 0 that it is absent."""
        return {"key": self._key(key), "target": "MOD", "mod_revision": revision}

    def put(self, key: str, value: bytes, lease: int = 0) -> Json:
        return {"request_put": {"key": self._key(key), "value": base64.b64encode(value).decode(), "lease": lease}}

    def delete(self, keys: str | Span) -> Json:
        return {"request_delete_range": self._span(keys) if isinstance(keys, Span) else {"key": self._key(keys)}}

    async def transact(self, conditions: Sequence[Json], *changes: Json) -> bool:
        """False means that a condition did not hold."""
        return bool((await self._call("kv/txn", {"compare": conditions, "success": changes})).get("succeeded"))

    async def compact(self, revision: int) -> None:
        """Drop the history of all keys, under any prefix, from before a revision."""
        await self._call("kv/compaction", {"revision": revision})

    # Leases.

    async def grant(self, seconds: int) -> int:
        return int((await self._call("lease/grant", {"TTL": seconds}))["ID"])

    async def renew(self, lease: int) -> bool:
        """False means that it has expired."""
        return int((await self._call("lease/keepalive", {"ID": lease}))["result"].get("TTL", 0)) > 0

    async def revoke(self, lease: int) -> None:
        await self._call("lease/revoke", {"ID": lease})

    # The wire.

    async def _call(self, path: str, body: Json) -> Any:
        for _ in range(_LOGINS_PER_CALL):
            with suppress(_StaleToken), self._next_member() as endpoint:
                async with await self._post(endpoint, path, body) as response:
                    return self._decode(endpoint, await response.read())
        raise Unreachable(_ALWAYS_STALE)

    async def _post(self, endpoint: str, path: str, body: Json) -> aiohttp.ClientResponse:
        if self._settings.username and not self._token:
            login = {"name": self._settings.username, "password": self._settings.password}
            async with self._session.post(f"{endpoint}/v3/auth/authenticate", data=orjson.dumps(login)) as response:
                self._token = self._decode(endpoint, await response.read())["token"]
        headers = {"Authorization": self._token} if self._token else None
        return await self._session.post(f"{endpoint}/v3/{path}", data=orjson.dumps(body), headers=headers)

    @contextmanager
    def _next_member(self) -> Iterator[str]:
        endpoints, failures = self._settings.endpoints, self._failures
        endpoint = endpoints[failures % len(endpoints)].rstrip("/")
        try:
            yield endpoint
        except (Unreachable, aiohttp.ClientError, OSError) as error:
            self._failures = max(self._failures, failures + 1)  # calls that fail together move on by one member
            raise Unreachable(f"cannot reach etcd at {endpoint}: {str(error) or 'it does not answer'}") from error

    def _decode(self, endpoint: str, data: bytes) -> Any:
        try:
            answer = orjson.loads(data)
        except orjson.JSONDecodeError:
            answer = None
        if not isinstance(answer, dict) or answer.keys().isdisjoint(("header", "result", "error", "code")):
            raise Unreachable(f"its answer is not etcd's: {data[:200].decode(errors='replace').strip()}")
        if "header" in answer or "result" in answer:
            return answer
        failure = answer["error"] if isinstance(answer.get("error"), dict) else answer  # a stream nests it
        code, message = failure.get("code") or failure.get("grpc_code"), failure.get("message")
        if code == _OUT_OF_RANGE:
            raise Compacted(message)
        self._check_token(str(message))
        self._token = ""  # it may be the cause all the same
        refusal = f"etcd at {endpoint} refuses: {message}"
        if code == _DENIED:
            raise Denied(refusal)
        raise StorageError(refusal) if code in _FINAL else Unreachable(message)

    def _check_token(self, refusal: str) -> None:
        if self._settings.username and refusal.endswith(_STALE_TOKEN):
            self._token = ""
            raise _StaleToken

    def _key(self, key: str) -> str:
        return base64.b64encode((self._prefix + key).encode()).decode()

    def _span(self, span: Span) -> Json:
        return {"key": self._key(span.start), "range_end": self._key(span.end)}

    def _item(self, pair: Json) -> Item:
        """The gateway leaves out what is empty or 0, and writes numbers as strings."""
        return Item(
            base64.b64decode(pair["key"]).decode(errors="replace").removeprefix(self._prefix),
            base64.b64decode(pair.get("value", "")),
            int(pair["mod_revision"]),
            int(pair.get("lease", 0)),
        )


async def _lines(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    """Of any length, unlike aiohttp's own."""
    unfinished: list[bytes] = []
    try:
        async for data in response.content.iter_any():
            *ends, rest = data.split(b"\n")
            for end in ends:
                yield b"".join([*unfinished, end])
                unfinished.clear()
            unfinished.append(rest)
    except aiohttp.SocketTimeoutError:
        return
    if last := b"".join(unfinished):
        yield last
