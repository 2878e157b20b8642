"""The agent's end of the connection to the keeper. It is opened when it is first needed."""

from __future__ import annotations

import contextlib
import json
import logging
from typing import Any, NamedTuple

import anyio
import anyio.to_thread
from anyio.abc import UNIXSocketStream

from yurt.drivers.driver import Absent, Exited, Output, Started, StartFailed
from yurt.drivers.keeper import LEDGER, PROTOCOL_VERSION
from yurt.drivers.keeper_start import KeeperSettings, connect
from yurt.runtime.actor import Actor, Ref
from yurt.runtime.messages import Ask, Message, Reply

log = logging.getLogger("yurt")

_EVENTS: dict[str, type[Message]] = {
    "started": Started, "failed": StartFailed, "absent": Absent, "exited": Exited, "output": Output,
}  # fmt: skip
_MOST_FAILED_STARTS = 3


class Request(Message, frozen=True):
    """One of the keeper's requests. A `listener` gets the task's events from then on."""

    name: str
    arguments: dict[str, Any]
    listener: Ref | None = None


class EndAllTasks(Ask[None], frozen=True):
    """Answered when the keeper, and so every task, has gone."""


class _Connected(Message, frozen=True):
    stream: UNIXSocketStream


class _Received(Message, frozen=True):
    lines: list[bytes]


class _Sent(Message, frozen=True):
    stream: UNIXSocketStream


class _Lost(Message, frozen=True):
    reason: str


class Expected(NamedTuple):
    listener: Ref
    request: Request
    """What to send again to a new keeper, to hear of the task's fate."""


class KeeperLink(Actor):
    answers = (EndAllTasks,)

    def __init__(self, settings: KeeperSettings, expected: dict[str, Expected]) -> None:
        """`expected` is kept by the caller, so that it outlives a crash of this actor."""
        self._settings, self._expected = settings, expected
        self._stream: UNIXSocketStream | None = None
        self._unsent: list[Request] = []
        self._is_open = self._is_sending = False
        self._failed_starts = 0
        self._farewell: Reply[None] | None = None

    def started(self) -> None:
        self._unsent = [each.request for each in self._expected.values()]

    def receive(self, message: Message) -> None:
        match message:
            case Request():
                self._request(message)
            case _Received(lines):
                for line in lines:
                    self._pass_on(*json.loads(line))
            case _Connected(stream):
                self._stream, self._is_sending = stream, False
            case _Sent(stream) if stream is self._stream:
                self._is_sending = False
            case _Lost(reason):
                self._recover(reason)
            case EndAllTasks() if self._is_open:
                self._farewell = self.defer()
                self._unsent = [Request("shut_down", {})]

    def drained(self) -> None:
        if self._unsent and not self._is_open:
            self._is_open = True
            settings, me = self._settings, self.me
            self.beside(lambda: _converse(settings, me), endless=True)
        if self._unsent and (stream := self._stream) and not self._is_sending:
            # The standard encoder, unlike orjson, carries environment variables that are not valid UTF-8.
            data = "".join(json.dumps([each.name, each.arguments]) + "\n" for each in self._unsent).encode()
            self._unsent, self._is_sending = [], True
            self.beside(lambda: _send(stream, data))

    def _request(self, request: Request) -> None:
        if request.listener:
            self._expected[request.arguments["id"]] = Expected(request.listener, request)
        elif request.name == "forget":
            self._expected.pop(request.arguments["id"], None)
        if request.listener or self._is_open or (self._settings.folder / LEDGER).exists():
            self._unsent.append(request)

    def _pass_on(self, name: str, fields: dict[str, Any]) -> None:
        if name == "hello":
            self._failed_starts = 0
            if fields["version"] != PROTOCOL_VERSION:
                raise RuntimeError(
                    f"the running keeper (PID {fields['pid']}) speaks another version; end it with SIGTERM"
                )
            return
        task_id = fields.pop("id")
        if expected := self._expected.get(task_id):
            expected.listener.tell(_EVENTS[name](**fields))
            if name == "started":
                self._expected[task_id] = expected._replace(request=Request("adopt", {"id": task_id}))
            elif (name != "output" and expected.request.name == "adopt") or name == "failed":
                del self._expected[task_id]

    def _recover(self, reason: str) -> None:
        self._stream, self._is_open = None, False
        if self._farewell:
            self._farewell.send(None)
            self.me.stop()
            return
        self._failed_starts += 1
        if self._expected:
            log.warning("lost the keeper: %s", reason)
        if self._failed_starts > _MOST_FAILED_STARTS:
            self._failed_starts = 0
            while self._expected:
                self._expected.popitem()[1].listener.tell(StartFailed(f"the keeper cannot be started: {reason}"))
        self.started()


async def _send(stream: UNIXSocketStream, data: bytes) -> _Sent:
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the reader reports it
        await stream.send(data)
    return _Sent(stream)


async def _converse(settings: KeeperSettings, link: Ref) -> _Lost:
    try:
        connection, keeper = connect(settings)
    except OSError as error:
        return _Lost(str(error))
    try:
        async with await UNIXSocketStream.from_socket(connection) as stream:
            link.tell(_Connected(stream))
            rest = b""
            with contextlib.suppress(anyio.BrokenResourceError):
                async for data in stream:
                    *lines, rest = (rest + data).split(b"\n")
                    link.tell(_Received(lines))
        if keeper:
            await anyio.to_thread.run_sync(keeper.wait)
    finally:
        connection.close()
        if keeper and keeper.poll() is None and not settings.outlives_agent:
            with anyio.CancelScope(shield=True):  # having lost its owner, it is ending the tasks
                await anyio.to_thread.run_sync(keeper.wait)
    return _Lost(f"it ended with status {keeper.returncode}" if keeper else "it closed the connection")
