"""Questions about CSI plugins that take several tables to answer."""

from collections.abc import Iterator

from yurt.model.csi import Instance, Topology
from yurt.model.job.blocks import PluginBlock
from yurt.model.job.spec import Group, Job
from yurt.state.store import State


def problem_of(state: State, instance: Instance) -> str:
    """Why it cannot be called. A node that is silent cannot say so itself."""
    node = state.nodes.get(instance.node_id)
    return instance.problem if node and node.status == "ready" else "its node is not ready"


def healthy(state: State, plugin_id: str, role: str) -> Iterator[Instance]:
    instances = state.instances_by_plugin[plugin_id]
    return (each for each in instances if each.serves_as(role) and not problem_of(state, each))


def on_node(state: State, plugin_id: str, node_id: str) -> Instance | None:
    instances = (each for each in state.instances_by_node[node_id] if each.plugin_id == plugin_id)
    return next((each for each in instances if each.serves_as("node") and not problem_of(state, each)), None)


def controller(state: State, plugin_id: str, near: list[Topology]) -> Instance | None:
    """Where each node has storage of its own, only the controller that is near a volume knows it."""
    return max(healthy(state, plugin_id, "controller"), key=lambda each: each.reaches(near), default=None)


def declarations(job: Job) -> Iterator[tuple[Group, PluginBlock]]:
    return ((group, task.csi_plugin) for group in job.groups for task in group.tasks if task.csi_plugin)
