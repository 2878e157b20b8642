"""Yurt: a workload orchestrator built from asyncio actors.

The names here are the public API. They load on first use, so that importing the package costs nothing.
"""

import importlib

__version__ = "0.1.0"

TYPE_CHECKING = False  # type checkers know this name, and `typing` need not be imported
if TYPE_CHECKING:
    from yurt.actors.server.events import Event as Event
    from yurt.agent.cluster import Cluster as Cluster
    from yurt.agent.cluster_server import ClusterServer as ClusterServer
    from yurt.agent.handles import AllocationHandle as AllocationHandle
    from yurt.agent.handles import JobHandle as JobHandle
    from yurt.agent.handles import Outcome as Outcome
    from yurt.agent.node_handle import NodeHandle as NodeHandle
    from yurt.model.errors import Invalid as Invalid
    from yurt.model.errors import NotFound as NotFound
    from yurt.model.explanation import Explanation as Explanation
    from yurt.model.job import Group as Group
    from yurt.model.job import Job as Job
    from yurt.model.job import Task as Task
    from yurt.runtime.errors import Unavailable as Unavailable
    from yurt.runtime.errors import YurtError as YurtError

_HOMES = {
    "AllocationHandle": "agent.handles",
    "Cluster": "agent.cluster",
    "ClusterServer": "agent.cluster_server",
    "Event": "actors.server.events",
    "Explanation": "model.explanation",
    "Group": "model.job",
    "Invalid": "model.errors",
    "Job": "model.job",
    "JobHandle": "agent.handles",
    "NodeHandle": "agent.node_handle",
    "NotFound": "model.errors",
    "Outcome": "agent.handles",
    "Task": "model.job",
    "Unavailable": "runtime.errors",
    "YurtError": "runtime.errors",
}
__all__ = [
    "AllocationHandle", "Cluster", "ClusterServer", "Event", "Explanation", "Group", "Invalid", "Job", "JobHandle",
    "NodeHandle", "NotFound", "Outcome", "Task", "Unavailable", "YurtError",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'yurt' has no attribute {name!r}")
        return getattr(importlib.import_module(f"yurt.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
