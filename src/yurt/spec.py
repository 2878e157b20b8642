"""The blocks from which a typed job is built. Each field is named as in a job file, with its unit."""

from yurt.model.job import Group, Job, Lifecycle, Task
from yurt.model.policies import (
    Affinity,
    Constraint,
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
    "HOUR", "MILLISECOND", "MINUTE", "SECOND", "Affinity", "Check", "CheckRestart", "Constraint", "DispatchPayload",
    "EphemeralDisk", "Group", "Job", "Lifecycle", "Logs", "Migrate", "Network", "Parameterized", "Periodic", "Port",
    "Reschedule", "Resources", "Restart", "Scaling", "Service", "Spread", "SpreadTarget", "Task", "Update", "Volume",
]  # fmt: skip
