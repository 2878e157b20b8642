"""`yurt agent`: a server, a client or both, as the config says."""

import contextlib
import dataclasses
import logging
import socket
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from msgspec.structs import asdict, replace

import yurt
from yurt.actors.client.node.reporter import AwaitJoined
from yurt.actors.client.node.uplink import Uplink
from yurt.actors.server.commands.cluster import ConfigureScheduler
from yurt.actors.server.context import ServerConfig
from yurt.actors.server.server import Server
from yurt.agent import listening, tls
from yurt.agent.config.blocks import AgentConfig, EtcdBlock, SchedulerBlock
from yurt.agent.config.files import NEEDS_ETCD, parse_size
from yurt.agent.controls import Controls
from yurt.agent.fingerprint import address_of
from yurt.agent.local_nodes import LocalNode, LocalNodes
from yurt.agent.machine import simulated_node
from yurt.agent.workspace import Workspace, open_workspace
from yurt.api import apps
from yurt.api.http.guards import is_loopback
from yurt.api.http.serving import About, App
from yurt.api.routes.every_agent.agent import as_member
from yurt.drivers.process.keeper_start import Contact
from yurt.model.errors import Invalid
from yurt.model.settings import Preemption, Retention, SchedulerConfig
from yurt.model.text.prose import counted
from yurt.runtime.clock import VirtualClock
from yurt.runtime.kernel import Runtime
from yurt.runtime.units import SECOND

log = logging.getLogger("yurt")

_RPC_PORT = 4647
_JOIN_PATIENCE_SECONDS = 1


class Running(NamedTuple):
    runtime: Runtime
    url: str
    roles: str


class Mode(NamedTuple):
    """What the command line says, beyond the config."""

    dev: bool = False
    """A server and its nodes, which keep nothing."""
    nodes: int = 1
    simulate: bool = False
    virtual_time: bool = False
    seed: int | None = None
    allow_insecure: bool = False


@contextlib.asynccontextmanager
async def open_agent(config: AgentConfig, mode: Mode, early_keeper: Contact | None = None) -> AsyncIterator[Running]:
    async with contextlib.AsyncExitStack() as stack:
        agent = _Assembly(config, mode, stack)
        data_dir = Path(config.data_dir) if config.data_dir else None
        workspace = await stack.enter_async_context(
            open_workspace(data_dir, durable=not mode.dev, early_keeper=early_keeper)
        )
        runtime = await stack.enter_async_context(Runtime(VirtualClock() if mode.virtual_time else None, mode.seed))
        yield await agent.start(runtime, workspace)


class _Assembly:
    def __init__(self, config: AgentConfig, mode: Mode, stack: contextlib.AsyncExitStack) -> None:
        self._config, self._mode, self._stack, dev = config, mode, stack, mode.dev
        self._is_server, self._name = dev or config.server.enabled, config.name or socket.gethostname()
        self._https = tls.for_http(config.tls)
        joins = config.client.servers + config.client.server_join.retry_join + config.client.server_join.start_join
        self._servers = [listening.with_port(address, _RPC_PORT) for address in joins]
        if not self._is_server and not config.client.enabled:
            raise Invalid("the config enables neither a server nor a client; for a cluster in one process, use -dev")
        if not dev and not config.data_dir:
            raise Invalid("the config needs a data_dir")
        if not self._is_server and not self._servers:
            raise Invalid('a client needs the rpc address of its server, as in client { servers = ["10.0.0.1:4647"] }')
        if config.server.bootstrap_expect > 1 and not config.server.etcd:
            raise Invalid(f"-bootstrap-expect {NEEDS_ETCD}")
        if self._is_server and config.server.etcd and (dev or config.simulation.enabled):
            raise Invalid(f"{'-dev' if dev else 'simulation'} is for a single server, and cannot go with server.etcd")

    async def start(self, runtime: Runtime, workspace: Workspace) -> Running:
        if not self._is_server:
            return await self._start_client(runtime, workspace)
        if etcd := self._config.server.etcd:
            return await self._start_server_on_etcd(runtime, workspace, etcd)
        return await self._start_lone_server(runtime, workspace)

    async def _start_lone_server(self, runtime: Runtime, workspace: Workspace) -> Running:
        config, stack, mode = self._config, self._stack, self._mode
        http, rpc = self._bind("http", config.ports.http), self._bind_rpc()
        settings = dataclasses.replace(_server_config(config), settles=mode.virtual_time)
        server = await stack.enter_async_context(
            Server.open(runtime, workspace.journal(), settings, workspace.keyring())
        )
        for command in _opening_commands(config):
            await server.write(command)
        local = await stack.enter_async_context(
            contextlib.aclosing(LocalNodes(runtime, workspace, server, transient=mode.dev))
        )
        controls = Controls(server, local)
        if mode.dev or config.client.enabled:
            self._add_nodes(runtime, local, self._advertised("http", http))
            with anyio.move_on_after(_JOIN_PATIENCE_SECONDS * len(local)):
                await controls.await_joined(local)
        about = _with_nodes(self._about_server(workspace, rpc), list(local))
        if rpc:
            await self._serve_nodes(apps.server_api(server, about, on_loopback=_on_loopback(rpc)), rpc)
        allows_faults = mode.dev or config.simulation.enabled
        app = apps.server_api(server, about, controls if allows_faults else None, on_loopback=_on_loopback(http))
        await stack.enter_async_context(listening.serve(app, http, self._https))
        nodes = f" and {counted(len(local), 'simulated node' if mode.simulate else 'node')}" if about.node_ids else ""
        return Running(runtime, self._url(http), f"server{nodes}{', in virtual time' * mode.virtual_time}")

    async def _start_server_on_etcd(self, runtime: Runtime, workspace: Workspace, block: EtcdBlock) -> Running:
        from yurt.actors.server.elected import ElectedServer
        from yurt.api.http.forwarding import share
        from yurt.state.etcd.gateway import EtcdSettings

        config = self._config
        etcd = EtcdSettings(
            endpoints=block.endpoints,
            prefix=block.prefix,
            lease_seconds=block.lease_ttl_ns // SECOND,
            compacts=block.compact,
            tls=tls.for_etcd(block),
            username=block.username,
            password=block.password,
        )
        if workspace.journal_file.exists():
            log.warning("%s is not used with etcd; a snapshot moves its state there", workspace.journal_file)
        http, rpc = self._bind("http", config.ports.http), self._bind_rpc()
        assert rpc  # only -dev does without
        about, dialling = self._about_server(workspace, rpc), tls.for_dialling(config.tls, config.region)
        keyring = workspace.keyring(is_shared=True)
        server = ElectedServer(runtime, etcd, as_member(about), _server_config(config), keyring)
        await self._stack.enter_async_context(server.take_part(_opening_commands(config)))
        if config.client.enabled:  # it dials like any other node, so that it can follow the leader
            node = await self._add_dialling_node(runtime, workspace, [server.me.address, *self._servers], http)
            server.own_nodes[node.id] = node.actor
            about = _with_nodes(about, [node])

        def api(listener: socket.socket) -> App:
            app = apps.server_api(server, about, on_loopback=_on_loopback(listener))
            share(app, server, dialling, on_loopback=_on_loopback(listener))
            return app

        await self._serve_nodes(api(rpc), rpc)
        await self._stack.enter_async_context(listening.serve(api(http), http, self._https))
        return Running(runtime, self._url(http), f"server on etcd{' and 1 node' * config.client.enabled}")

    async def _serve_nodes(self, api: App, rpc: socket.socket) -> None:
        app = apps.node_port(api, tls.agent_names(self._config.tls, self._config.region))
        await self._stack.enter_async_context(listening.serve(app, rpc, tls.for_rpc(self._config.tls)))

    def _add_nodes(self, runtime: Runtime, local: LocalNodes, http_addr: str) -> None:
        config, mode = self._config, self._mode
        several = [f"{config.name or 'node'}-{number + 1}" for number in range(mode.nodes)]
        for name, subfolder in [(self._name, "")] if mode.nodes == 1 else zip(several, several, strict=True):
            if mode.simulate:
                node = simulated_node(replace(config, name=name), runtime.entropy.uuid(), {})
                local.add_simulated(replace(node, http_addr=http_addr), config.region)
            else:
                local.add(replace(config, name=name), subfolder, http_addr)

    async def _start_client(self, runtime: Runtime, workspace: Workspace) -> Running:
        config = self._config
        http, dialling = self._bind("http", config.ports.http), tls.for_dialling(config.tls, config.region)
        node = await self._add_dialling_node(runtime, workspace, self._servers, http)
        with anyio.move_on_after(_JOIN_PATIENCE_SECONDS):  # so that its first answers already know its allocations
            await node.actor.ask(AwaitJoined())
        about = _with_nodes(self._about(), [node])
        app = apps.client_api(node.actor, node.link, dialling, about, on_loopback=_on_loopback(http))
        await self._stack.enter_async_context(listening.serve(app, http, self._https))
        return Running(runtime, self._url(http), f"client of {', '.join(self._servers)}")

    async def _add_dialling_node(
        self, runtime: Runtime, workspace: Workspace, servers: list[str], http: socket.socket
    ) -> LocalNode:
        config = self._config
        uplink = runtime.spawn("uplink", partial(Uplink, servers, tls.for_dialling(config.tls, config.region)))
        local = await self._stack.enter_async_context(
            contextlib.aclosing(LocalNodes(runtime, workspace, uplink, transient=False))
        )
        return local.add(replace(config, name=self._name), "", self._advertised("http", http))

    def _about_server(self, workspace: Workspace, rpc: socket.socket | None) -> About:
        host, _, port = (self._advertised("rpc", rpc) if rpc else "127.0.0.1:0").rpartition(":")
        return dataclasses.replace(
            self._about(),
            rpc_host=host,
            rpc_port=int(port),
            bootstrap_reset_file=workspace.root / "server" / "acl-bootstrap-reset",
        )

    def _about(self) -> About:
        config = self._config
        return About(
            name=self._name,
            region=config.region,
            datacenter=config.datacenter,
            version=yurt.__version__,
            serf_port=config.ports.serf,
            acl_enabled=config.acl.enabled,
            serves_page=config.ui.enabled,
            serves_prometheus=config.telemetry.prometheus_metrics,
        )

    def _bind(self, purpose: str, port: int) -> socket.socket:
        host = getattr(self._config.addresses, purpose) or self._config.bind_addr
        guards = {"acl.enabled": self._config.acl.enabled, "tls.rpc": self._config.tls.rpc}
        if not is_loopback(host) and not all(guards.values()) and not self._mode.allow_insecure:
            missing = " and ".join(name for name, is_on in guards.items() if not is_on)
            raise Invalid(
                f'refusing to listen on "{host}" for {purpose} without {missing}: whoever reaches the cluster could '
                "run commands on it. On a network that you trust, pass -allow-insecure."
            )
        if not is_loopback(host) and purpose == "http" and self._config.acl.enabled and not self._https:
            log.warning("tls.http is off, so tokens cross the network in the clear")
        return self._stack.enter_context(listening.bind(host, port, purpose))

    def _bind_rpc(self) -> socket.socket | None:
        port = self._config.ports.rpc
        try:
            return self._bind("rpc", _RPC_PORT if port is None else port)
        except Invalid as error:
            if not self._mode.dev or port is not None:
                raise
            log.warning("%s; no other node can join", error)  # most dev agents never need this port
            return None

    def _url(self, listener: socket.socket) -> str:
        return f"{'https' if self._https else 'http'}://{listening.join(*listener.getsockname()[:2])}"

    def _advertised(self, purpose: str, listener: socket.socket) -> str:
        host, port = listener.getsockname()[:2]
        if host in ("0.0.0.0", "::"):
            host = address_of(self._config.client.network_interface)
        return listening.with_port(getattr(self._config.advertise, purpose) or host, port)


def _with_nodes(about: About, nodes: list[LocalNode]) -> About:
    real = [node.actor for node in nodes if node.context.custodian]
    return dataclasses.replace(about, node_ids=[node.id for node in nodes], watched_nodes=real)


def _on_loopback(listener: socket.socket) -> bool:
    return is_loopback(listener.getsockname()[0])


def _server_config(config: AgentConfig) -> ServerConfig:
    source_bytes = parse_size(config.server.job_max_source_size or "")
    settings = asdict(config.server) | asdict(config.server.search) | {"job_max_source_bytes": source_bytes}

    def given(names: Any) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in names and value is not None}

    retention = Retention(**given(Retention.__struct_fields__))
    return ServerConfig(
        region=config.region,
        retention=retention,
        acl_enabled=config.acl.enabled,
        token_ttl_limits_ns=(config.acl.token_min_expiration_ttl_ns, config.acl.token_max_expiration_ttl_ns),
        **given(ServerConfig.__dataclass_fields__),
    )


def _opening_commands(config: AgentConfig) -> list[ConfigureScheduler]:
    """As in Nomad, the default only applies until an operator has set one."""
    block = config.server.default_scheduler_config
    return [ConfigureScheduler(_scheduler_config(block), only_if_index=0)] if block else []


def _scheduler_config(block: SchedulerBlock) -> SchedulerConfig:
    switches = {name.replace("sysbatch", "sys_batch"): on for name, on in asdict(block.preemption_config).items()}
    settings: dict[str, Any] = asdict(block) | {"preemption_config": Preemption(**switches)}
    return SchedulerConfig(**settings)
