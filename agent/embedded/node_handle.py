"""What `Cluster.node` hands out."""

from yurt.actors.server.commands.nodes import SetDrain
from yurt.agent.controls import Controls
from yurt.agent.embedded.durations import Duration, duration_ns
from yurt.agent.local_nodes import LocalNode
from yurt.model.node import DrainSpec


class NodeHandle:
    def __init__(self, controls: Controls, node: LocalNode) -> None:
        self._controls, self.id, self.name = controls, node.id, node.name

    def __repr__(self) -> str:
        return f"<Node {self.id[:8]} {self.name}>"

    async def status(self) -> str:
        """As the server sees it: `ready`, `disconnected` or `down`."""
        return await self._controls.server.read(lambda state: state.nodes[self.id].status)

    async def kill(self) -> None:
        """As a power cut: its agent and its tasks die. The server notices when a heartbeat is missed."""
        await self._controls.strike(self.name, "kill")

    async def restart(self) -> None:
        """Start its agent afresh. Unless it was killed, its tasks run on and are taken back."""
        await self._controls.strike(self.name, "restart")

    async def partition(self) -> None:
        """Cut it off from the server. Its tasks run on."""
        await self._controls.strike(self.name, "partition")

    async def heal(self) -> None:
        await self._controls.strike(self.name, "heal")

    async def drain(self, deadline: Duration = "1h") -> None:
        """Begin to move its work away."""
        await self._controls.server.write(
            SetDrain(node_id=self.id, spec=DrainSpec(deadline_ns=duration_ns(deadline) or -1))
        )

    async def undrain(self) -> None:
        """Call off any drain, and let it take work again."""
        await self._controls.server.write(SetDrain(node_id=self.id, spec=None, mark_eligible=True))
