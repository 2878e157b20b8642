"""`ClusterServer`: a cluster for a program that is not async."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ParamSpec, Self, TypeVar, overload

from anyio.from_thread import start_blocking_portal

from yurt.agent.embedded.cluster import Cluster

P = ParamSpec("P")
R = TypeVar("R")


class ClusterServer:
    """Use it with `with`. It runs the cluster in a thread, and serves Nomad's API on a free port."""

    address: str
    """The URL, to use as `NOMAD_ADDR`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self.cluster))
            self.address = self.call(self.cluster.serve_http)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @overload
    def call(self, method: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def call(self, method: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def call(self, method: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        """Run a method of the cluster or of a handle in the cluster's thread, and wait for its result."""
        return self._portal.call(partial(method, *args, **kwargs))
