"""`Cluster`: a server and its nodes inside the host program."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

import yurt
from yurt.actors.client.liaison import AwaitJoined
from yurt.actors.server.commands.jobs import RegisterJob
from yurt.actors.server.commands.nodes import MarkSilent
from yurt.actors.server.context import ServerConfig
from yurt.actors.server.events import Event
from yurt.actors.server.preview import Preview, preview
from yurt.actors.server.server import Server
from yurt.actors.server.why import why
from yurt.agent.config import AgentConfig
from yurt.agent.handles import AllocationHandle, JobHandle, fetch_job
from yurt.agent.local_nodes import LocalNodes
from yurt.agent.workspace import open_workspace
from yurt.jobspec.job_file import Inputs, read, unwrap
from yurt.jobspec.source import Source
from yurt.model.defaults import complete_job
from yurt.model.errors import Invalid
from yurt.model.explanation import Explanation
from yurt.model.job import DEFAULT_NAMESPACE, Job
from yurt.model.node import Node
from yurt.model.validation import validate
from yurt.runtime.errors import Stopped
from yurt.runtime.kernel import Runtime

log = logging.getLogger("yurt")

Spec = Job | Mapping[str, Any] | str | os.PathLike[str]
"""A typed job, the API's dict, the text of a job file, or its path."""


class Cluster:
    """Use it with `async with`. Leaving that ends every task.

    It opens no port, installs no signal handler and configures no logging. With `data_dir`, jobs and their
    allocations are there again next time, and the tasks that were ended start again. `seed` fixes the generator of IDs.
    """

    def __init__(
        self, nodes: int = 1, *, data_dir: str | os.PathLike[str] | None = None, seed: int | None = None
    ) -> None:
        if not isinstance(nodes, int) or nodes < 0:
            raise Invalid(f"nodes must be a whole number from 0, not {nodes!r}")
        self._first_nodes, self._data_dir, self._seed = nodes, None if data_dir is None else Path(data_dir), seed
        self._stack: contextlib.AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        if self._stack:
            raise Invalid("the cluster is already running")
        async with contextlib.AsyncExitStack() as stack:
            workspace = await stack.enter_async_context(
                open_workspace(self._data_dir, durable=self._data_dir is not None)
            )
            runtime = await stack.enter_async_context(Runtime(seed=self._seed))
            server = await stack.enter_async_context(
                Server.open(runtime, workspace.journal(), ServerConfig(), workspace.keyring())
            )
            local = await stack.enter_async_context(
                contextlib.aclosing(LocalNodes(runtime, workspace, server.links, transient=True))
            )
            self._running, self._local, self._names = server, local, list[str]()
            for node_id in [self._start_node(AgentConfig(), {}) for _ in range(self._first_nodes)]:
                await local.actors[node_id].ask(AwaitJoined())
            for node in await server.read(lambda state: list(state.nodes)):
                if node.id not in local.actors:  # from an earlier run; nothing outside this process can bring it back
                    await server.write(MarkSilent(node.id))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            await stack.aclose()

    async def submit(self, spec: Spec, *, variables: Mapping[str, Any] | None = None) -> JobHandle:
        """Register a job, or a new version of one. A bad job raises `Invalid`, and nothing is stored."""
        job = await fetch_job(self._server, await self._server.write(RegisterJob(job=self._read(spec, variables))))
        for warning in job.warnings:
            log.warning("%s", warning)
        return job

    async def plan(self, spec: Spec, *, variables: Mapping[str, Any] | None = None) -> Preview:
        """What `submit` would do."""
        return await preview(self._server, self._read(spec, variables))

    async def jobs(self) -> list[JobHandle]:
        jobs = await self._server.read(lambda state: sorted(state.jobs, key=lambda job: job.key))
        return [JobHandle(self._server, job) for job in jobs]

    async def job(self, job_id: str) -> JobHandle:
        return JobHandle(self._server, await self._server.read(lambda state: state.jobs[DEFAULT_NAMESPACE, job_id]))

    async def allocation(self, alloc_id: str) -> AllocationHandle:
        return AllocationHandle(self._server, await self._server.read(lambda state: state.allocs[alloc_id]))

    async def nodes(self) -> list[Node]:
        return await self._server.read(lambda state: list(state.nodes))

    async def why(self, name: str) -> Explanation:
        """Explain a job, allocation, evaluation or node, given its ID, the start of that, or a node's name."""
        return await why(self._server, name, DEFAULT_NAMESPACE)

    async def add_node(
        self,
        name: str | None = None,
        *,
        datacenter: str = "dc1",
        node_class: str = "",
        node_pool: str = "default",
        meta: Mapping[str, str] | None = None,
        attributes: Mapping[str, str] | None = None,
        cpu: int | None = None,
        memory_mb: int | None = None,
    ) -> Node:
        """Returns once it is ready. `cpu` is in MHz. Unless told otherwise, a node claims the whole machine."""
        server = self._server
        client = {
            "node_class": node_class,
            "node_pool": node_pool,
            "meta": meta or {},
            "cpu_total_compute": cpu or 0,
            "memory_total_mb": memory_mb or 0,
        }
        try:
            config = msgspec.convert({"name": name or "", "datacenter": datacenter, "client": client}, AgentConfig)
            extra = msgspec.convert(attributes or {}, dict[str, str])
        except msgspec.ValidationError as error:
            raise Invalid(f"bad setting for a node: {error}") from None
        if not all(0 < each < 2**40 for each in (cpu, memory_mb) if each is not None):
            raise Invalid("a node's cpu and memory_mb must be positive")
        node_id = self._start_node(config, extra)
        await self._local.actors[node_id].ask(AwaitJoined())
        return await server.read(lambda state: state.nodes[node_id])

    def events(self) -> AsyncIterator[Event]:
        """Every change from this call on, until the cluster stops. One that is read too slowly raises `Unavailable`."""
        return _flatten(self._server.events(self._server.state.durable_index))

    async def serve_http(self, port: int = 0) -> str:
        """Serve Nomad's API on loopback, by default on a free port. Returns the URL, to use as `NOMAD_ADDR`."""
        from yurt.agent import listening
        from yurt.api.apps import server_api
        from yurt.api.conventions import About

        about = About(
            name="yurt", region="global", datacenter="dc1", version=yurt.__version__, node_ids=list(self._local.actors)
        )
        app = server_api(self._server, about, on_loopback=True)
        assert self._stack
        listener = self._stack.enter_context(listening.bind("127.0.0.1", port, "http"))
        await self._stack.enter_async_context(listening.serve(app, listener))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    @property
    def _server(self) -> Server:
        if self._stack is None:
            raise Stopped("the cluster is not running: use it inside `async with`")
        return self._running

    def _start_node(self, config: AgentConfig, attributes: Mapping[str, str]) -> str:
        numbered = (f"node-{number}" for number in itertools.count(len(self._names) + 1))
        config.name = config.name or next(name for name in numbered if name not in self._names)
        if config.name in self._names:
            raise Invalid(f'there is already a node named "{config.name}"')
        if not re.fullmatch(r"\w[\w.-]{0,127}", config.name):
            raise Invalid(f'"{config.name}" cannot name a node: use letters, digits, dots and dashes')
        # Logs and results stay readable for as long as the allocation is known.
        config.client.gc_max_allocs, config.client.gc_disk_usage_threshold = sys.maxsize, 100
        config.client.gc_inode_usage_threshold = 100
        node_id = self._local.add(config, config.name, attributes=attributes)
        self._names.append(config.name)
        return node_id

    def _read(self, spec: Spec, variables: Mapping[str, Any] | None) -> Job:
        if isinstance(spec, str | os.PathLike):
            is_text = isinstance(spec, str) and re.search(r"[{\n]", spec)
            source = Source.of("<job>", str(spec)) if is_text else Source.read(Path(spec))
            reading = read(source, Inputs(variables or {}, folder=Path()))
            for warning in reading.warnings:
                log.warning("%s", warning)
            return reading.job()
        if variables:
            raise Invalid("only a job in HCL can take variables")
        if not isinstance(spec, Job | Mapping):
            raise Invalid(f"a job is given as a path, HCL text, a dict or a Job, not as {type(spec).__name__}")
        return validate(complete_job(spec if isinstance(spec, Job) else unwrap(dict(spec))))


async def _flatten(batches: AsyncIterator[list[Event]]) -> AsyncIterator[Event]:
    with contextlib.suppress(Stopped):
        async for batch in batches:
            for event in batch:
                yield event
