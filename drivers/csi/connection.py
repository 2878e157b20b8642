"""Calling a plugin's gRPC methods: the socket, deadlines, retries, and errors that give no secret away."""

import contextlib
import os
import stat
from collections.abc import Awaitable, Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import tenacity
from google.protobuf.message import DecodeError
from grpclib import GRPCError, Status
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import ProtocolError, StreamTerminatedError

from yurt.drivers.csi.protocol import METHODS
from yurt.drivers.keeper.linux import O_PATH
from yurt.model.errors import Invalid
from yurt.runtime.errors import Unavailable

_PASSING = (Status.UNAVAILABLE, Status.ABORTED, Status.DEADLINE_EXCEEDED, Status.CANCELLED)
_DOUBTFUL = (Status.INTERNAL, Status.UNKNOWN, Status.RESOURCE_EXHAUSTED, Status.FAILED_PRECONDITION)
_BROKEN = (OSError, StreamTerminatedError, ProtocolError)
_LONGEST_MESSAGE = 1000


class Connection:
    """A call raises `Unavailable` if it is worth making again later, and `Invalid` if the plugin will not do it."""

    def __init__(
        self,
        socket: Path,
        sleep: Callable[[float], Awaitable[None]],
        *,
        attempts: int,
        timeout_seconds: float,
        hidden: Collection[str] = (),
    ) -> None:
        self._socket, self._timeout_seconds, self._hidden = socket, timeout_seconds, hidden
        self._retrying = tenacity.AsyncRetrying(
            sleep=sleep,
            stop=tenacity.stop_after_attempt(attempts),
            wait=tenacity.wait_exponential(multiplier=0.25),
            retry=tenacity.retry_if_exception(_may_pass),
            reraise=True,
        )

    async def call(self, name: str, /, *, shrug_off: Status | None = None, **fields: Any) -> Any:
        """The response, or None if the plugin gave the status that is shrugged off."""
        try:
            return await self._retrying(self._attempt, name, fields)
        except GRPCError as error:
            if error.status is shrug_off:
                return None
            kind = Unavailable if error.status in _PASSING else Invalid
            raise kind(f"{name} failed with {error.status.name}: {self.scrubbed(error.message)}") from None
        except DecodeError:
            raise Invalid(f"the plugin's answer to {name} is not CSI v1") from None
        except TimeoutError:
            raise Unavailable(f"{name} got no answer within {self._timeout_seconds:g}s") from None
        except _BROKEN as error:
            reason = getattr(error, "strerror", None) or error
            raise Unavailable(f"{name} could not reach the plugin's socket: {reason}") from None

    async def _attempt(self, name: str, fields: dict[str, Any]) -> Any:
        method = METHODS[name]
        with _pinned(self._socket) as path:
            async with Channel(path=path) as channel:
                return await UnaryUnaryMethod(channel, *method)(method.request(**fields), timeout=self._timeout_seconds)

    def scrubbed(self, message: str | None) -> str:
        """A plugin may quote what it was sent."""
        text = message or "no reason given"
        for secret in sorted(filter(None, self._hidden), key=len, reverse=True):
            text = text.replace(secret, "[REDACTED]")
        return text[:_LONGEST_MESSAGE]


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, GRPCError):
        return error.status in (*_PASSING, *_DOUBTFUL)
    return isinstance(error, _BROKEN) and not isinstance(error, TimeoutError)


@contextlib.contextmanager
def _pinned(socket: Path) -> Iterator[str]:
    """A name for the socket that is short enough to connect to, and that the task cannot have pointed elsewhere."""
    handle = os.open(socket, O_PATH | os.O_NOFOLLOW)
    try:
        pinned = Path(f"/proc/self/fd/{handle}")
        expected = socket.parents[2].resolve().joinpath(*socket.parts[-3:])
        if not stat.S_ISSOCK(os.fstat(handle).st_mode) or pinned.readlink() != expected:
            raise OSError("it is not a socket in the task's own folder")
        yield str(pinned)
    finally:
        os.close(handle)
