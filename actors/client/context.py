"""What all the actors of one node are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from yurt.actors.client.node.record import NodeRecord
from yurt.drivers.contract import Driver
from yurt.drivers.fake.simulated import SimulatedDriver
from yurt.drivers.process.raw_exec import Custodian
from yurt.model.job.blocks import TemplateWait
from yurt.model.node import Node
from yurt.runtime.actor import Ref
from yurt.runtime.units import MINUTE, SECOND

if TYPE_CHECKING:
    from yurt.actors.client.node.record_file import RecordFile


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Named as in the agent's `client` block."""

    max_kill_timeout_ns: int = 30 * SECOND
    disable_remote_exec: bool = False
    function_denylist: tuple[str, ...] = ()
    template_wait: TemplateWait = field(default_factory=TemplateWait)
    template_wait_bounds: TemplateWait = field(default_factory=TemplateWait)
    gc_interval_ns: int = 60 * SECOND
    gc_max_allocs: int = 50
    gc_disk_usage_threshold: float = 80
    gc_inode_usage_threshold: float = 70


@dataclass(frozen=True, kw_only=True)
class ArtifactLimits:
    """Named as in the `artifact` block of Nomad's client config. Sizes are in bytes."""

    http_read_timeout_ns: int = 30 * MINUTE
    http_max_size: int = 32 * 2**30
    decompression_size_limit: int = 32 * 2**30
    decompression_file_count_limit: int = 100_000


@dataclass(frozen=True, kw_only=True)
class NodeContext:
    node: Node
    secret: str
    region: str
    alloc_root: Path
    drivers: Mapping[str, Driver]
    host_env: Mapping[str, str]
    server: Ref
    simulator: SimulatedDriver | None = None
    """If there is one, it runs every task, and the node touches no file."""
    limits: Limits = field(default_factory=Limits)
    artifact_limits: ArtifactLimits = field(default_factory=ArtifactLimits)
    render_threads: anyio.CapacityLimiter = field(default_factory=partial(anyio.CapacityLimiter, 2))
    """Templates have threads of their own, so that a slow one holds up nobody's files."""
    record: NodeRecord = field(default_factory=NodeRecord)
    record_file: "RecordFile | None" = None
    record_thread: anyio.CapacityLimiter = field(default_factory=partial(anyio.CapacityLimiter, 1))
    custodian: Custodian | None = None
    is_alone: bool = False
    """No other node shares its keeper, so a task there that is not its own was left by an identity that it has lost."""
    meta_file: Path | None = None
    """Where metadata that was changed at run time is kept."""

    @property
    def core_mhz(self) -> float:
        return self.node.resources.cpu / self.node.cores

    def driver(self, name: str) -> Driver | None:
        return self.simulator or self.drivers.get(name, self.custodian)

    def task_id(self, alloc_id: str, task: str) -> str:
        return f"{self.node.id}/{alloc_id}/{task}"

    def folder(self, alloc_id: str) -> Path:
        return self.alloc_root / alloc_id
