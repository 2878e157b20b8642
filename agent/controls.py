"""What tests can do to a server and the nodes in its process: faults, the clock, and more nodes."""

import itertools
from collections.abc import Iterable

from msgspec.structs import replace

from yurt.actors.client.node.reporter import AwaitJoined
from yurt.actors.server.commands.nodes import RegisterPassiveNodes
from yurt.actors.server.server import Server
from yurt.agent.config.blocks import AgentConfig, ClientBlock
from yurt.agent.local_nodes import LocalNode, LocalNodes
from yurt.agent.machine import simulated_node
from yurt.drivers.fake.simulated import Cue
from yurt.model.errors import Invalid
from yurt.model.node import Node, NodeOrder


class Controls:
    def __init__(self, server: Server, nodes: LocalNodes) -> None:
        self.server, self.nodes, self._runtime = server, nodes, server.runtime

    async def advance(self, duration_ns: int) -> None:
        if not self._runtime.is_virtual:
            raise Invalid("only virtual time can be advanced")
        if duration_ns < 0:
            raise Invalid("time cannot go backwards")
        await self._runtime.advance(duration_ns)

    def script(self, cue: Cue) -> None:
        self.nodes.script.add(cue)

    async def strike(self, name_or_id: str, fault: str) -> None:
        """`kill`, `restart`, `partition` or `heal` a node."""
        getattr(self.nodes[name_or_id], fault)()
        await self.settle()

    async def crash_server(self) -> None:
        self.server.crash()
        for node in self.nodes:
            node.replug()
        await self.settle()

    async def restart_server(self) -> None:
        await self.crash_server()
        await self.server.start()
        for node in self.nodes:
            node.replug()
        await self.settle()

    async def add_simulated(self, order: NodeOrder) -> list[str]:
        client = ClientBlock(
            node_class=order.node_class,
            node_pool=order.node_pool,
            meta=order.meta,
            cpu_total_compute=order.cpu,
            memory_total_mb=order.memory_mb,
            disk_total_mb=order.disk_mb,
        )
        taken = await self.server.read(lambda state: {node.name for node in state.nodes})
        numbered = (f"sim-{number}" for number in itertools.count(len(taken) + 1))
        names = itertools.islice(
            (name for name in numbered if name not in taken and name not in self.nodes), order.count
        )
        configs = (AgentConfig(name=name, datacenter=order.datacenter, client=client) for name in names)
        nodes = [
            _ordered(simulated_node(each, self._runtime.entropy.uuid(), order.attributes), order) for each in configs
        ]
        if order.passive:
            await self.server.write(RegisterPassiveNodes(nodes))
        else:
            await self.await_joined([self.nodes.add_simulated(node, self.server.config.region) for node in nodes])
        return [node.id for node in nodes]

    async def await_joined(self, nodes: Iterable[LocalNode]) -> None:
        for node in nodes:
            await node.actor.ask(AwaitJoined())
        await self.settle()

    async def settle(self) -> None:
        if self._runtime.is_virtual:
            await self._runtime.settle()


def _ordered(node: Node, order: NodeOrder) -> Node:
    if order.drivers is None:
        return replace(node, is_passive=order.passive)
    others = {name: value for name, value in node.attributes.items() if not name.startswith("driver.")}
    attributes = others | {f"driver.{name}": "1" for name in order.drivers} | order.attributes
    return replace(
        node, is_passive=order.passive, drivers=tuple(order.drivers), has_any_driver=False, attributes=attributes
    )
