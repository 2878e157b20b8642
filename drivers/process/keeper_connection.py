"""One connection to the keeper. It belongs to no actor, so that no crash can close it or cut a line short."""

import asyncio
import contextlib
import signal
import subprocess

import anyio
import anyio.to_thread
from anyio.abc import UNIXSocketStream

from yurt.drivers.process.keeper_start import KeeperSettings, connect
from yurt.runtime.actor import Ref
from yurt.runtime.messages import Message


class Received(Message, frozen=True):
    lines: list[bytes]


class Lost(Message, frozen=True):
    reason: str


class Connection:
    def __init__(self, settings: KeeperSettings, listener: Ref) -> None:
        self.pid = 0
        self._settings, self._listener = settings, listener
        self._process: subprocess.Popen[bytes] | None = None
        self._unsent: list[bytes] = []
        self._has_begun, self._has_unsent = asyncio.Event(), asyncio.Event()
        self._work: dict[anyio.CancelScope, None] = {}
        listener.runtime.start_work(self._run, self._work, endless=True)

    def begin(self) -> None:
        """Until then nothing is sent: a keeper of another version might die of it."""
        self._has_begun.set()

    def send(self, line: bytes) -> None:
        self._unsent.append(line)
        self._has_unsent.set()

    def thaw(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        for scope in self._work:
            scope.cancel()

    async def _run(self) -> None:
        try:
            socket, self.pid, self._process = connect(self._settings)
        except OSError as error:
            self._listener.tell(Lost(str(error)))
            return
        keeper = self._process
        try:
            async with await UNIXSocketStream.from_socket(socket) as stream, anyio.create_task_group() as writing:
                writing.start_soon(self._write, stream)
                await self._read(stream)
                writing.cancel_scope.cancel()
            if keeper:
                await anyio.to_thread.run_sync(keeper.wait)
        finally:
            socket.close()
            if keeper and keeper.poll() is None and not self._settings.outlives_agent:
                self.thaw()
                with anyio.CancelScope(shield=True):  # having lost its owner, it is ending the tasks
                    await anyio.to_thread.run_sync(keeper.wait)
        self._listener.tell(Lost(f"it ended with status {keeper.returncode}" if keeper else "it closed the connection"))

    async def _read(self, stream: UNIXSocketStream) -> None:
        rest = b""
        with contextlib.suppress(anyio.BrokenResourceError):
            async for data in stream:
                *lines, rest = (rest + data).split(b"\n")
                self._listener.tell(Received(lines))

    async def _write(self, stream: UNIXSocketStream) -> None:
        if not self._process:  # one that we have started is of our own version
            await self._has_begun.wait()
        with contextlib.suppress(anyio.BrokenResourceError):  # the reader reports it
            while await self._has_unsent.wait():
                self._has_unsent.clear()
                lines, self._unsent = self._unsent, []
                await stream.send(b"".join(lines))
