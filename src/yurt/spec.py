"""The blocks from which a typed job is built. Each field is named as in a job file, with its unit."""

from yurt.model.job import Action, Group, Job, Lifecycle, Task
from yurt.model.policies import (
    Affinity,
    Constraint,
    Disconnect,
    Migrate,
    Parameterized,
    Periodic,
    Reschedule,
    Restart,
    Scaling,
    Spread,
    SpreadTarget,
    Update,
)
from yurt.model.surroundings import (
    Artifact,
    Template,
    VolumeMount,
    Check,
    CheckRestart,
    DispatchPayload,
    EphemeralDisk,
    Logs,
    Network,
    Port,
    Resources,
    Service,
    Volume,
)
from yurt.runtime.units import HOUR, MILLISECOND, MINUTE, SECOND

__all__ = [
    "HOUR", "MILLISECOND", "MINUTE", "SECOND", "Action", "Affinity", "Artifact", "Check", "CheckRestart", "Constraint",
    "Disconnect", "DispatchPayload", "EphemeralDisk", "Group", "Job", "Lifecycle", "Logs", "Migrate", "Network",
    "Parameterized", "Periodic", "Port", "Reschedule", "Resources", "Restart", "Scaling", "Service", "Spread",
    "SpreadTarget", "Task", "Template", "Update", "Volume", "VolumeMount",
]  # fmt: skip
