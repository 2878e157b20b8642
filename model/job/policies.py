"""The blocks of a job that say where it runs, when, and what happens when it fails or changes.

A field is named as in a job file. The defaults here are a service's; `defaults.py` has the other types'.
"""

from typing import Any

from msgspec import UNSET, UnsetType, field

from yurt.model.job.unsaid import unless_said
from yurt.model.record import Record
from yurt.runtime.units import HOUR, MINUTE, SECOND


class Constraint(Record, frozen=True, kw_only=True):
    attribute: str = field(default="", name="LTarget")
    operator: str = field(default="=", name="Operand")
    value: str = field(default="", name="RTarget")

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}"


class Affinity(Constraint, frozen=True, kw_only=True):
    weight: int = 50


class SpreadTarget(Record, frozen=True, kw_only=True):
    value: str = ""
    percent: int = 0


class Spread(Record, frozen=True, kw_only=True):
    attribute: str = ""
    weight: int = 50
    targets: list[SpreadTarget] = field(default_factory=list, name="SpreadTarget")


class Restart(Record, frozen=True, kw_only=True):
    attempts: int = unless_said(2)
    interval_ns: int = unless_said(30 * MINUTE)
    delay_ns: int = unless_said(15 * SECOND)
    mode: str = unless_said("fail")
    render_templates: bool = unless_said(False)


class Reschedule(Record, frozen=True, kw_only=True):
    attempts: int = unless_said(0)
    interval_ns: int = unless_said(0)
    delay_ns: int = unless_said(30 * SECOND)
    delay_function: str = unless_said("exponential")
    max_delay_ns: int = unless_said(HOUR)
    unlimited: bool = unless_said(True)

    @property
    def enabled(self) -> bool:
        return bool(self.unlimited) or self.attempts > 0


class Update(Record, frozen=True, kw_only=True):
    max_parallel: int = unless_said(1)
    stagger_ns: int = unless_said(30 * SECOND)
    health_check: str = unless_said("checks")
    min_healthy_time_ns: int = unless_said(10 * SECOND)
    healthy_deadline_ns: int = unless_said(5 * MINUTE)
    progress_deadline_ns: int = unless_said(10 * MINUTE)
    canary: int = unless_said(0)
    auto_revert: bool = unless_said(False)
    auto_promote: bool = unless_said(False)


class Migrate(Record, frozen=True, kw_only=True):
    max_parallel: int = 1
    health_check: str = "checks"
    min_healthy_time_ns: int = 10 * SECOND
    healthy_deadline_ns: int = 5 * MINUTE


class Disconnect(Record, frozen=True, kw_only=True):
    """What becomes of a group's allocations while their node is silent."""

    lost_after_ns: int = 0
    replace: bool = True
    reconcile: str = "best_score"
    stop_on_client_after_ns: int | None = None


class Scaling(Record, frozen=True, kw_only=True):
    min: int | None = None
    max: int | None = None
    enabled: bool = True
    type: str = "horizontal"
    policy: dict[str, Any] = {}


class Periodic(Record, frozen=True, kw_only=True):
    cron: str = field(default="", name="Spec")
    crons: list[str] = field(default_factory=list, name="Specs")
    spec_type: str = "cron"
    time_zone: str = "UTC"
    prohibit_overlap: bool = False
    enabled: bool = True


class Parameterized(Record, frozen=True, kw_only=True):
    payload: str = "optional"
    meta_required: list[str] = []
    meta_optional: list[str] = []
    max_concurrent: int | UnsetType = UNSET
