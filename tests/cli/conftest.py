import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pytest

from harness import Cluster, free_ports
from single import Operator
from support import YURT


class Terminal:
    """A command on a pseudo-terminal of 24 lines and 100 columns."""

    def __init__(self, command, env):
        self.keyboard, self.device = pty.openpty()
        self.resize(24, 100)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=env | {"TERM": "xterm"}, **streams)
        self.screen = b""

    def resize(self, lines, columns):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, text):
        while text.encode() not in self.screen:
            assert select.select([self.keyboard], [], [], 30)[0], f"{text!r} is not in {self.screen!r}"
            self.screen += os.read(self.keyboard, 65536)
        return self.screen.decode(errors="replace")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)


class Shell:
    """Runs `yurt` with an environment of its own."""

    def __init__(self, address, cleanup):
        self.env, self._cleanup = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "NOMAD_ADDR": address}, cleanup

    def run(self, words, *arguments, code=0, stdin="", **variables):
        command, env = [*YURT, *words.split(), *map(str, arguments)], self.env | variables
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=60, check=False)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    def __call__(self, *arguments, **options):
        """All that it printed, with runs of spaces made one."""
        done = self.run(*arguments, **options)
        return re.sub(" +", " ", done.stdout + done.stderr)

    def start(self, words, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([*YURT, *words.split(), *map(str, arguments)], env=self.env, text=True, **pipes)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def at_terminal(self, words, *arguments, **variables):
        terminal = Terminal([*YURT, *words.split(), *map(str, arguments)], self.env | variables)
        return self._cleanup.enter_context(contextlib.closing(terminal))


@pytest.fixture(scope="session")
def shared_agent():
    with Cluster() as cluster:
        cluster.start_dev()
        cluster.wait_nodes(1)
        yield cluster
        assert "Traceback" not in cluster.server.log.read_text(), cluster.server.log.read_text()[-4000:]


@pytest.fixture
def op(shared_agent):
    operator = Operator(shared_agent)
    yield operator
    operator.tidy()


@pytest.fixture
def alone():
    """A shell whose address has no agent."""
    with contextlib.ExitStack() as cleanup:
        yield Shell(f"http://127.0.0.1:{free_ports(1)[0]}", cleanup)


@pytest.fixture
def yurt(op, alone):
    alone.env["NOMAD_ADDR"] = op.api.address
    return alone
