"""The nodes in this process, real or simulated, and what a test can do to them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from yurt.actors.client.context import NodeContext
from yurt.actors.client.node.actor import NodeActor
from yurt.actors.rpc.cable import Cable, Plug
from yurt.agent.config.blocks import AgentConfig
from yurt.agent.machine import Machine, simulated_context
from yurt.agent.workspace import Workspace
from yurt.drivers.fake.simulated import Script, SimulatedDriver
from yurt.drivers.system import require_linux
from yurt.model.errors import Invalid, NotFound, did_you_mean
from yurt.model.node import Node
from yurt.runtime.actor import Ref
from yurt.runtime.kernel import Runtime

if TYPE_CHECKING:
    from yurt.actors.server.server import Server


class LocalNode:
    """Beside a server, it reaches that through a cable. On a client, it has the uplink instead."""

    def __init__(self, runtime: Runtime, server: Server | Ref, make: Callable[[Ref], NodeContext], name: str) -> None:
        self._runtime, self._server = runtime, None if isinstance(server, Ref) else server
        self._is_partitioned = self.is_killed = False
        self.link = server if isinstance(server, Ref) else runtime.spawn(f"cable {name}", lambda: Cable(self._links()))
        self.context = make(self.link)
        self.id, self.name = self.context.node.id, name
        self.actor = self._spawn()

    def kill(self) -> None:
        """As a power cut: its agent and its tasks die."""
        self.is_killed = True
        self.actor.stop()
        self.replug()
        if isinstance(driver := self.context.other_driver, SimulatedDriver):
            driver.power_off()
        for each in self.context.drivers.values():
            each.forget_others(f"{self.id}/", ())

    def restart(self) -> None:
        """Start its agent afresh. Unless it was killed, its tasks run on and are taken back."""
        self.is_killed = False
        self.actor.stop()
        self.replug()
        self.actor = self._spawn()

    def partition(self) -> None:
        self._is_partitioned = True
        self.replug()

    def heal(self) -> None:
        if self._is_partitioned:
            self._is_partitioned = False
            self.replug()

    def replug(self) -> None:
        self.link.tell(Plug(self._links()))

    def _links(self) -> Ref | None:
        is_connected = self._server and self._server.is_up and not (self._is_partitioned or self.is_killed)
        return self._server.links if self._server and is_connected else None

    def _spawn(self) -> Ref:
        return self._runtime.spawn(f"node {self.name}", partial(NodeActor, self.context))


class LocalNodes:
    """Transient nodes are for development: they use loopback, run commands unless told not to, and end their tasks."""

    def __init__(self, runtime: Runtime, workspace: Workspace | None, server: Server | Ref, *, transient: bool) -> None:
        self._runtime, self._workspace, self._server, self._transient = runtime, workspace, server, transient
        self._by_name: dict[str, LocalNode] = {}
        self.script = Script()

    def __iter__(self) -> Iterator[LocalNode]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __getitem__(self, name_or_id: str) -> LocalNode:
        if node := self._by_name.get(name_or_id) or next((each for each in self if each.id == name_or_id), None):
            return node
        raise NotFound(f'node "{name_or_id}" not found in this process{did_you_mean(name_or_id, self._by_name)}')

    def add(
        self, config: AgentConfig, subfolder: str, http_addr: str = "", attributes: Mapping[str, str] | None = None
    ) -> LocalNode:
        return self._start(config.name, partial(self._machine.context, config, subfolder, http_addr, attributes or {}))

    def add_simulated(self, node: Node, region: str = "global") -> LocalNode:
        driver = SimulatedDriver(self._runtime, self.script)
        return self._start(node.name, partial(simulated_context, node, region, self._runtime.entropy.uuid(), driver))

    async def aclose(self) -> None:
        for node in self:
            node.actor.stop()
        if "_machine" in vars(self):
            await self._machine.aclose()

    @cached_property
    def _machine(self) -> Machine:
        assert self._workspace
        require_linux()
        return Machine(self._runtime, self._workspace, transient=self._transient)

    def _start(self, name: str, make: Callable[[Ref], NodeContext]) -> LocalNode:
        if name in self._by_name:
            raise Invalid(f'there is already a node named "{name}"')
        node = self._by_name[name] = LocalNode(self._runtime, self._server, make, name)
        return node
