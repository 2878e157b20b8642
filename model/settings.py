"""Cluster-wide settings."""

from yurt.model.record import Record
from yurt.runtime.units import HOUR, MINUTE

ALGORITHMS = ("binpack", "spread")


class Preemption(Record, frozen=True, kw_only=True):
    system_scheduler_enabled: bool = False
    sys_batch_scheduler_enabled: bool = False
    batch_scheduler_enabled: bool = False
    service_scheduler_enabled: bool = False


class SchedulerConfig(Record, frozen=True, kw_only=True):
    scheduler_algorithm: str = "binpack"
    preemption_config: Preemption = Preemption(system_scheduler_enabled=True)
    memory_oversubscription_enabled: bool = False
    pause_eval_broker: bool = False
    create_index: int = 0
    modify_index: int = 0

    def preempts(self, job_type: str) -> bool:
        switches = self.preemption_config
        return {
            "system": switches.system_scheduler_enabled,
            "sysbatch": switches.sys_batch_scheduler_enabled,
            "batch": switches.batch_scheduler_enabled,
            "service": switches.service_scheduler_enabled,
        }[job_type]


class Retention(Record, frozen=True, kw_only=True):
    """How long after its last change something counts as old, for garbage collection."""

    eval_gc_threshold_ns: int = HOUR
    batch_eval_gc_threshold_ns: int = 24 * HOUR
    job_gc_threshold_ns: int = 4 * HOUR
    node_gc_threshold_ns: int = 24 * HOUR
    deployment_gc_threshold_ns: int = HOUR
    acl_token_gc_threshold_ns: int = HOUR
    csi_plugin_gc_threshold_ns: int = HOUR
    csi_volume_claim_gc_threshold_ns: int = 5 * MINUTE


class Lineage(Record, frozen=True, kw_only=True):
    """The IDs that a cluster answers to: its own, and those of servers that were restored from its snapshots."""

    ids: tuple[str, ...] = ()
    modify_index: int = 0
