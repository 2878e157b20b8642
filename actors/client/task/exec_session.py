"""One command run in a running task, for `alloc exec`. It ends when its session or its allocation does."""

import contextlib
import os
import shutil
import signal
import subprocess
import termios
from functools import partial

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from yurt.actors.rpc.requests import ExecFrame, ExecInput, ExecOutput, OpenExec
from yurt.drivers.contract import Launch
from yurt.drivers.keeper.linux import pidfd_open
from yurt.drivers.keeper.processes import spawn
from yurt.drivers.process.exec import visit
from yurt.model.errors import Invalid, NotFound
from yurt.runtime.actor import Actor
from yurt.runtime.messages import Message

# A session leader takes the first terminal that it opens as its controlling one.
_ON_A_TERMINAL = ["/bin/sh", "-c", 'exec "$@" <>"$0" >&0 2>&0']
_FRAMES_AHEAD = 16


class ExecSession(Actor):
    answers = (OpenExec, ExecInput, ExecOutput)

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def receive(self, message: Message) -> None:
        match message:
            case OpenExec():
                self._input, typed = anyio.create_memory_object_stream[ExecInput]()
                shown, self._output = anyio.create_memory_object_stream[ExecFrame](_FRAMES_AHEAD)
                command = _Command(self._launch, message.command, tty=message.tty)
                self.beside(partial(self._serve, command, typed, shown), endless=True)
            case ExecInput():
                self.answer_with(partial(_deliver, self._input, message))
            case ExecOutput():
                self.answer_with(partial(_next_frame, self._output))

    async def _serve(
        self, command: "_Command", typed: MemoryObjectReceiveStream[ExecInput], shown: MemoryObjectSendStream[ExecFrame]
    ) -> None:
        with self._input, self._output, typed, shown:
            await shown.send(ExecFrame(exit_code=await command.run(typed, shown)))
            typed.close()
            await anyio.sleep_forever()  # the frames stay readable until the session is closed


async def run_unattended(launch: Launch, argv: list[str]) -> int:
    """With no input, and its output dropped. Returns its exit code."""
    keys, typed = anyio.create_memory_object_stream[ExecInput](1)
    shown, screen = anyio.create_memory_object_stream[ExecFrame]()

    async def drop_output() -> None:
        async for _ in screen:
            pass

    with keys, typed, screen:
        keys.send_nowait(ExecInput("", "", "", close=True))
        command = _Command(launch, argv, tty=False)
        async with anyio.create_task_group() as dropping:
            dropping.start_soon(drop_output)
            with shown:
                code = await command.run(typed, shown)
    return code


async def _deliver(stream: MemoryObjectSendStream[ExecInput], typed: ExecInput) -> None:
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # the command has ended
        await stream.send(typed)


async def _next_frame(stream: MemoryObjectReceiveStream[ExecFrame]) -> ExecFrame:
    try:
        return await stream.receive()
    except (anyio.EndOfStream, anyio.ClosedResourceError):
        raise NotFound("the exec session has ended") from None


def _start(launch: Launch, argv: list[str], files: dict[str, int], *, tty: bool) -> "subprocess.Popen[bytes]":
    if launch.task.is_isolated:
        return visit(launch, argv, **dict.fromkeys(("stdout", "stderr"), files["stdin"]) | files)
    if tty:
        terminal = os.ttyname(files["stdin"])
        argv = [*_ON_A_TERMINAL, terminal, *argv]
        if launch.user:
            shutil.chown(terminal, launch.user)
    unused = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    return spawn(argv, launch.env, launch.folder, launch.user, **unused | files)


class _Command:
    def __init__(self, launch: Launch, argv: list[str], *, tty: bool) -> None:
        if not argv:
            raise Invalid("there is no command to run")
        self._is_terminal = tty
        if tty:
            ours, terminal = os.openpty()
            self._files, theirs = {"stdin": ours, "stdout": os.dup(ours)}, {"stdin": terminal}
        else:
            (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
            self._files = {"stdin": to_stdin, "stdout": from_stdout, "stderr": from_stderr}
            theirs = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        try:
            self._process = _start(launch, argv, theirs, tty=tty)
        except (OSError, ValueError, LookupError) as error:
            self._close(*self._files)
            raise Invalid(str(error)) from None
        finally:
            for file in theirs.values():
                os.close(file)
        for file in self._files.values():
            os.set_blocking(file, False)

    async def run(self, typed: MemoryObjectReceiveStream[ExecInput], shown: MemoryObjectSendStream[ExecFrame]) -> int:
        handle = pidfd_open(self._process.pid)
        try:
            async with anyio.create_task_group() as feeding:
                feeding.start_soon(self._feed, typed)
                async with anyio.create_task_group() as pumps:
                    for name in [name for name in self._files if name != "stdin"]:
                        pumps.start_soon(self._pump, name, shown)
                    await anyio.wait_readable(handle)
                    self._kill_group()  # or what it left behind would hold its output open
                feeding.cancel_scope.cancel()
        finally:
            self._kill_group()
            status = self._process.wait()
            self._close(*self._files)
            os.close(handle)
        return 128 - status if status < 0 else status

    async def _feed(self, typed: MemoryObjectReceiveStream[ExecInput]) -> None:
        async for each in typed:
            with contextlib.suppress(OSError, termios.error, KeyError, OverflowError):  # it no longer reads its input
                if each.size and self._is_terminal:
                    termios.tcsetwinsize(self._files["stdin"], each.size)
                data = each.data + (b"\x04" if each.close and self._is_terminal else b"")
                while data:
                    await anyio.wait_writable(self._files["stdin"])
                    data = data[os.write(self._files["stdin"], data) :]
                if each.close and not self._is_terminal:
                    self._close("stdin")

    async def _pump(self, name: str, shown: MemoryObjectSendStream[ExecFrame]) -> None:
        with contextlib.suppress(OSError):  # a terminal ends with an error, where a pipe ends with nothing
            while True:
                await anyio.wait_readable(self._files[name])
                if not (data := os.read(self._files[name], 32 * 1024)):
                    return
                await shown.send(ExecFrame(name, data))

    def _kill_group(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _close(self, *names: str) -> None:
        for name in names:
            os.close(self._files.pop(name))
