"""What a node is given: this machine, with one keeper for all, or a simulated one."""

import contextlib
import os
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import asdict

from yurt.actors.client.context import ArtifactLimits, Limits, NodeContext
from yurt.actors.client.node.collector import alloc_folders
from yurt.actors.client.node.record import UNNAMED, NodeRecord
from yurt.actors.client.task.environment import WITHHELD_FROM_TASKS
from yurt.agent.config.blocks import AgentConfig, ArtifactBlock, ClientBlock
from yurt.agent.config.client_options import listed
from yurt.agent.config.drivers import enabled_drivers, guard_for
from yurt.agent.config.files import parse_ports, parse_size
from yurt.agent.fingerprint import NOMAD_VERSION, address_in, address_of, fingerprint
from yurt.agent.workspace import NodeHome, Workspace
from yurt.drivers.contract import Driver
from yurt.drivers.fake.mock import MockDriver
from yurt.drivers.fake.simulated import SimulatedDriver
from yurt.drivers.process.exec import Exec
from yurt.drivers.process.guard import without
from yurt.drivers.process.isolation import Limiter, Unusable, find_bwrap
from yurt.drivers.process.keeper_link import EndAllTasks, KeeperLink, Line
from yurt.drivers.process.raw_exec import Custodian, RawExec
from yurt.drivers.process.subprocess import Subprocess
from yurt.model.errors import Invalid
from yurt.model.job.blocks import TemplateWait
from yurt.model.job.spec import Size
from yurt.model.node import HostVolume, Node
from yurt.runtime.actor import Ref
from yurt.runtime.errors import Unavailable
from yurt.runtime.kernel import Runtime

_OWN = ("NOMAD_META_", "NOMAD_PORT_", "NOMAD_ADDR_", "NOMAD_IP_", "NOMAD_HOST_", "NOMAD_ALLOC_", "NOMAD_JOB_")
_USUAL_DRIVERS = ("docker", "exec", "java", "mock_driver", "podman", "qemu", "raw_exec", "subprocess")
_SIMULATED_SIZE = Size(cpu=16_000, memory_mb=32_768, disk_mb=100_000)
_SIMULATED_ATTRIBUTES = {
    "cpu.arch": "amd64",
    "cpu.numcores": "8",
    "kernel.name": "linux",
    "nomad.service_discovery": "true",
    "nomad.version": NOMAD_VERSION,
    "yurt.simulated": "true",
    **{f"driver.{name}": "1" for name in _USUAL_DRIVERS},
}


def _host_env(config: AgentConfig) -> dict[str, str]:
    """What a plugin denies is left out here too, or a task could have it through `${...}`, a template or exec."""
    withheld = listed(config.client.options, "env.denylist") or WITHHELD_FROM_TASKS
    plugins = config.plugin.raw_exec, config.plugin.exec
    env = without(os.environ, [pattern for each in plugins for pattern in each.config.denied_envvars or ()])
    # If this agent is itself a task, what it was told about itself is not true of its own tasks.
    return {name: value for name, value in env.items() if name not in withheld and not name.startswith(_OWN)}


def _artifact_limits(block: ArtifactBlock) -> ArtifactLimits:
    """As in Nomad, 0 means no limit."""
    given = {name: parse_size(each) if isinstance(each, str) else each for name, each in asdict(block).items()}
    return ArtifactLimits(**{name: each or 2**62 for name, each in given.items() if each is not None})


class Machine:
    def __init__(self, runtime: Runtime, workspace: Workspace, *, transient: bool) -> None:
        self._runtime, self._workspace, self._transient = runtime, workspace, transient
        self._facts = fingerprint(workspace.root)
        keeper = workspace.keeper(outlives_agent=not transient)
        self._private = [workspace.root, keeper.folder]
        self._line = Line(keeper)
        self._keeper = runtime.spawn("keeper link", partial(KeeperLink, self._line))
        self._custodian = Custodian(self._keeper)
        self._closing = contextlib.ExitStack()
        self._closing.callback(self._line.close)
        self._mock = MockDriver(runtime.clock)

    def context(
        self, config: AgentConfig, subfolder: str, http_addr: str, attributes: Mapping[str, str], server: Ref
    ) -> NodeContext:
        client = config.client
        home = self._workspace.home(subfolder, self._runtime.entropy, client.alloc_dir)
        drivers, notes = self._detect_drivers(config, home.alloc_root)
        return NodeContext(
            node=self._describe(config, home.identity.id, tuple(drivers), notes, http_addr, attributes),
            secret=home.identity.secret,
            region=config.region,
            alloc_root=home.alloc_root,
            meta_file=home.meta_file,
            drivers=drivers,
            custodian=self._custodian,
            **({} if self._transient else self._durable_parts(home)),
            host_env=_host_env(config),
            server=server,
            artifact_limits=_artifact_limits(client.artifact),
            limits=Limits(
                max_kill_timeout_ns=client.max_kill_timeout_ns,
                disable_remote_exec=client.disable_remote_exec,
                function_denylist=(*client.template.function_denylist, *client.template.function_blacklist),
                template_wait=TemplateWait(**asdict(client.template.wait)),
                template_wait_bounds=TemplateWait(**asdict(client.template.wait_bounds)),
                gc_interval_ns=client.gc_interval_ns,
                gc_max_allocs=client.gc_max_allocs,
                gc_disk_usage_threshold=client.gc_disk_usage_threshold or (99 if self._transient else 80),
                gc_inode_usage_threshold=client.gc_inode_usage_threshold or (99 if self._transient else 70),
            ),
        )

    async def aclose(self) -> None:
        if self._transient:
            with anyio.CancelScope(shield=True), contextlib.suppress(Unavailable):
                await self._keeper.ask(EndAllTasks())
        self._keeper.stop()
        self._closing.close()

    def _durable_parts(self, home: NodeHome) -> dict[str, Any]:
        """For a node whose tasks outlive its agent."""
        from yurt.actors.client.node.record_file import RecordFile

        assert home.folder
        file = self._closing.enter_context(contextlib.closing(RecordFile(home.folder / "record.db", home.identity.id)))
        if (record := file.read()) is None:  # the first release kept none
            record = NodeRecord(UNNAMED if alloc_folders(home.alloc_root) and not home.is_new else "")
        if home.is_new:
            file.write("", 0, {}, whole=True)
            self._custodian.forget_others("", ())  # what an earlier identity left
        return {"record": record, "record_file": file, "is_alone": True}

    @cached_property
    def _isolation(self) -> tuple[str, Limiter] | Unusable:
        try:
            return find_bwrap(), Limiter.find()
        except Unusable as reason:
            return reason

    def _detect_drivers(self, config: AgentConfig, alloc_root: Path) -> tuple[dict[str, Driver], dict[str, str]]:
        """Those that work, and the node's notes on them."""
        drivers: dict[str, Driver] = {}
        notes = {}
        for name in enabled_drivers(config, transient=self._transient):
            if name == "mock_driver":
                drivers[name] = self._mock
                continue
            guard = guard_for(config, name)
            if name != "exec":
                drivers[name] = (RawExec if name == "raw_exec" else Subprocess)(self._keeper, guard)
            elif isinstance(self._isolation, Unusable):
                notes[name] = str(self._isolation)
            else:
                bwrap, limiter = self._isolation
                hidden = [*self._private, alloc_root, *map(Path, filter(None, [config.tls.key_file]))]
                drivers[name] = Exec(self._keeper, guard, bwrap, limiter, hidden)
                if limiter.shortfall:
                    notes[name] = f"Healthy, but {limiter.shortfall}"
            if guard.fault:
                notes[name] = guard.fault
        return drivers, notes

    def _describe(
        self,
        config: AgentConfig,
        node_id: str,
        drivers: tuple[str, ...],
        notes: dict[str, str],
        http_addr: str,
        attributes: Mapping[str, str],
    ) -> Node:
        client, machine = config.client, self._facts
        address = address_of(client.network_interface or ("lo" if self._transient else ""))
        resources = Size(
            client.cpu_total_compute or machine.resources.cpu,
            client.memory_total_mb or machine.resources.memory_mb,
            client.disk_free_mb or client.disk_total_mb or machine.resources.disk_mb,
        )
        for name, volume in client.host_volume.items():
            if not volume.path or not Path(volume.path).exists():
                raise Invalid(f'client.host_volume "{name}": the path "{volume.path}" does not exist')
        derived = _sized(resources) | {"unique.network.ip-address": address}
        return Node(
            id=node_id,
            name=config.name,
            datacenter=config.datacenter,
            node_class=client.node_class,
            node_pool=client.node_pool,
            attributes=machine.attributes | derived | {f"driver.{name}": "1" for name in drivers} | dict(attributes),
            meta=dict(client.meta),
            drivers=drivers,
            driver_notes=notes,
            address=address,
            host_networks={
                name: address_in(name, each.cidr, each.interface) for name, each in client.host_network.items()
            },
            http_addr=http_addr,
            resources=resources,
            **_as_configured(client),
        )


def simulated_node(config: AgentConfig, node_id: str, attributes: Mapping[str, str]) -> Node:
    """It is the same on every machine, so that a test's placements are too."""
    client = config.client
    sizes = client.cpu_total_compute, client.memory_total_mb, client.disk_free_mb or client.disk_total_mb
    resources = Size(*(given or usual for given, usual in zip(sizes, _SIMULATED_SIZE, strict=True)))
    return Node(
        id=node_id,
        name=config.name,
        datacenter=config.datacenter,
        node_class=client.node_class,
        node_pool=client.node_pool,
        attributes={**_SIMULATED_ATTRIBUTES, "unique.hostname": config.name, **_sized(resources), **attributes},
        meta=dict(client.meta),
        drivers=_USUAL_DRIVERS,
        has_any_driver=True,
        host_networks=dict.fromkeys(client.host_network, "127.0.0.1"),
        resources=resources,
        **_as_configured(client),
    )


def simulated_context(node: Node, region: str, secret: str, driver: SimulatedDriver, server: Ref) -> NodeContext:
    return NodeContext(
        node=node,
        secret=secret,
        region=region,
        alloc_root=Path("/simulated"),
        drivers={},
        host_env={},
        server=server,
        simulator=driver,
    )


def _sized(resources: Size) -> dict[str, str]:
    return {"cpu.totalcompute": str(resources.cpu), "memory.totalbytes": str(resources.memory_mb << 20)}


def _as_configured(client: ClientBlock) -> dict[str, Any]:
    if client.min_dynamic_port > client.max_dynamic_port:
        raise Invalid("client.min_dynamic_port cannot exceed client.max_dynamic_port")
    ports = [client.reserved.reserved_ports, *(each.reserved_ports for each in client.host_network.values())]
    return {
        "reserved": Size(client.reserved.cpu, client.reserved.memory, client.reserved.disk),
        "reserved_ports": parse_ports(",".join(ports)),
        "min_dynamic_port": client.min_dynamic_port,
        "max_dynamic_port": client.max_dynamic_port,
        "host_volumes": {
            name: HostVolume(name=name, path=each.path, read_only=each.read_only)
            for name, each in client.host_volume.items()
        },
    }
