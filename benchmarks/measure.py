"""The instruments: a keep-alive client, a light load generator, and memory and CPU meters."""

from __future__ import annotations

import contextlib
import http.client
import re
import selectors
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import orjson
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "conformance"))
from harness import Cluster, job_of, shell_task

__all__ = ["Client", "Cluster", "Flood", "Unverified", "cpu_seconds", "job_of", "pss_mib", "require", "shell_task"]

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class Unverified(Exception):
    """The work was not done, or not done right, so its figures do not count."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Unverified(complaint)


@dataclass
class Flood:
    bodies: Counter[bytes]
    seconds: float
    busy: float  # the share of one core that the generator used; near 1, it is the bottleneck


class Client:
    """Talks to a cluster's server without compression. Every call fails once `deadline` is past."""

    def __init__(self, cluster: Cluster, deadline: float) -> None:
        self.deadline = deadline
        self._http = http.client.HTTPConnection(urlsplit(cluster.api.address).netloc)

    def _left(self, what: str) -> float:
        left = self.deadline - time.monotonic()
        require(left > 0, f"out of time at {what}")
        return left

    def call(self, method: str, path: str, body: Any = None, /, **query: Any) -> tuple[bytes, int]:
        """The reply's undecoded body and its index."""
        if self._http.sock is None:
            self._http.connect()
        self._http.sock.settimeout(self._left(path) + 5)
        target = f"{path}?{urlencode(query)}" if query else path
        self._http.request(method, target, None if body is None else orjson.dumps(body))
        reply = self._http.getresponse()
        data = reply.read()
        require(reply.status == 200, f"{method} {path}: {reply.status} {data[:200]!r}")
        return data, int(reply.getheader("X-Nomad-Index", "0"))

    def get(self, path: str, /, **query: Any) -> Any:
        return orjson.loads(self.call("GET", path, **query)[0])

    def put(self, path: str, body: Any) -> Any:
        return orjson.loads(self.call("PUT", path, body)[0])

    def watch(self, path: str, done: Callable[[Any], object], /, **query: Any) -> Any:
        """Follow `path` with blocking queries until `done` accepts its value.

        Queries are spaced by 1% of the time waited so far. That caps the error at 1%, and an
        agent that reports every change at once does not pay for it with thousands of queries.
        """
        began, index = time.monotonic(), 0
        while True:
            data, index = self.call("GET", path, index=index, wait="2s", **query)
            if done(value := orjson.loads(data)):
                return value
            time.sleep((time.monotonic() - began) / 100)

    def encode(self, method: str, path: str, body: Any = None) -> bytes:
        """A request for `flood`, made ahead of time so that encoding is not measured."""
        data = b"" if body is None else orjson.dumps(body)
        head = f"{method} {path} HTTP/1.1\r\nHost: {self._http.host}\r\nContent-Length: {len(data)}\r\n\r\n"
        return head.encode() + data

    def flood(self, requests: Iterable[bytes], connections: int) -> Flood:
        """Send every request, with one in flight per connection, and insist on status 200."""
        waiting = iter(requests)
        bodies: Counter[bytes] = Counter()
        with contextlib.ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            address = (self._http.host, self._http.port)
            received = {stack.enter_context(socket.create_connection(address)): b"" for _ in range(connections)}

            def send_next(link: socket.socket) -> None:
                if request := next(waiting, None):
                    link.sendall(request)
                else:
                    selector.unregister(link)

            began, cpu = time.monotonic(), time.process_time()
            for link in received:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(link, selectors.EVENT_READ, link)
                send_next(link)
            while selector.get_map():
                for key, _ in selector.select(self._left("a flood of requests")):
                    link = key.data
                    require(data := link.recv(65536), "the agent closed a keep-alive connection")
                    received[link] += data
                    if (body := _whole_body(received[link])) is not None:
                        send_next(link)
                        received[link] = b""
                        bodies[body] += 1
            seconds = time.monotonic() - began
        return Flood(bodies, seconds, (time.process_time() - cpu) / seconds)


def _whole_body(reply: bytes) -> bytes | None:
    """The body of a sized or chunked reply, or None while some of it is still to come."""
    head, separator, rest = reply.partition(b"\r\n\r\n")
    if not separator:
        return None
    if not head.startswith(b"HTTP/1.1 200"):
        raise Unverified(f"a request was refused: {head[:12]!r} {rest[:200]!r}")
    if length := _CONTENT_LENGTH.search(head):
        return rest if len(rest) >= int(length[1]) else None
    if not rest.endswith(b"\r\n0\r\n\r\n"):
        return None
    chunks, at = [], 0
    while size := int(rest[at : (end := rest.index(b"\r\n", at))], 16):
        chunks.append(rest[end + 2 : end + 2 + size])
        at = end + size + 4
    return b"".join(chunks)


def _total(cluster: Cluster, tasks: Collection[int], meter: Callable[[psutil.Process], float]) -> float:
    """Sum `meter` over the agents and their helper processes, detached or not, leaving out `tasks`."""
    pids = set(cluster.pids())
    for agent in cluster.agents:
        pids.update(child.pid for child in psutil.Process(agent.process.pid).children(recursive=True))
    total = 0.0
    for pid in pids.difference(tasks):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += meter(psutil.Process(pid))
    return total


def pss_mib(cluster: Cluster, tasks: Collection[int] = ()) -> float:
    return _total(cluster, tasks, lambda process: process.memory_full_info().pss) / 2**20


def cpu_seconds(cluster: Cluster, tasks: Collection[int] = ()) -> float:
    def meter(process: psutil.Process) -> float:
        reaped = process.cpu_times()
        try:  # Linux's CPU clock for a process counts nanoseconds, where /proc counts 10 ms ticks
            own = time.clock_gettime(~process.pid << 3 | 2)
        except OSError:
            return 0.0
        return own + reaped.children_user + reaped.children_system

    return _total(cluster, tasks, meter)
