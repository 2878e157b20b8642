"""From a job as it was written to a complete one: defaults by job type, and blocks that groups and tasks inherit."""

from typing import Any

import msgspec
import orjson

from yurt.model.decode import Json, convert, tidy
from yurt.model.errors import InvalidFields, Problem
from yurt.model.job import Job
from yurt.model.policies import Migrate, Reschedule
from yurt.runtime.units import HOUR, SECOND

_BATCH_RESTART = {"Attempts": 3, "Interval": 24 * HOUR}
_BATCH_RESCHEDULE = {
    "Attempts": 1, "Interval": 24 * HOUR, "Delay": 5 * SECOND, "DelayFunction": "constant", "MaxDelay": 0,
    "Unlimited": False,
}  # fmt: skip


class WrittenJob(Job, frozen=True, kw_only=True):
    """A job with the blocks that it may hand down to its groups, but does not keep."""

    reschedule: Reschedule | None = None
    migrate: Migrate | None = None


def complete_job(written: Job | Json) -> Job:
    """Raises `InvalidFields` if a value has the wrong type. The result still needs validating."""
    try:
        # Going through JSON copies the caller's data, and refuses whatever could not be stored or served.
        data = orjson.loads(orjson.dumps(written, default=_plain))
    except orjson.JSONEncodeError as error:
        raise InvalidFields([Problem((), f"the job cannot be written as JSON: {error.__cause__ or error}")]) from None
    job = tidy(data, WrittenJob)
    convert(job, WrittenJob)  # from here on, every shape is known to be right
    job.setdefault("ID", job.get("Name", ""))
    job.setdefault("Name", job["ID"])
    for name in ("Datacenters", "Priority"):
        if not job.get(name):
            job.pop(name, None)
    kind = job.setdefault("Type", "service")
    if kind != "service":
        _drop_blank(job, "Update")
    for group in job.get("TaskGroups", ()):
        _complete_group(group, job, kind)
    return convert(job, Job)


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value)


def _drop_blank(owner: Json, block: str) -> None:
    """Nomad reports a block that does not apply as one full of zeros, and such a job can be submitted again."""
    if not any(owner.get(block, {}).values()):
        owner.pop(block, None)


def _complete_group(group: Json, job: Json, kind: str) -> None:
    def inherit(block: str, from_job: str, defaults: Json | None) -> None:
        if defaults is not None or from_job in job or block in group:
            group[block] = (defaults or {}) | job.get(from_job, {}) | group.get(block, {})

    if kind != "service":
        _drop_blank(group, "Update")
    if kind in ("system", "sysbatch"):
        _drop_blank(group, "ReschedulePolicy")
    inherit("Update", "Update", {} if kind == "service" else None)
    inherit("Migrate", "Migrate", {} if kind == "service" else None)
    inherit("ReschedulePolicy", "Reschedule", {"service": {}, "batch": _BATCH_RESCHEDULE}.get(kind))
    group["RestartPolicy"] = (_BATCH_RESTART if kind in ("batch", "sysbatch") else {}) | group.get("RestartPolicy", {})
    if "Scaling" in group:
        group.setdefault("Count", group["Scaling"].get("Min", 1))
        group["Scaling"].setdefault("Min", group["Count"])
    for task in group.get("Tasks", ()):
        task["RestartPolicy"] = group["RestartPolicy"] | task.get("RestartPolicy", {})
        if task.get("Resources", {}).get("Cores"):
            task["Resources"].setdefault("CPU", 0)
        if not task.get("Actions"):
            task.pop("Actions", None)
        for template in task.get("Templates", ()):
            _complete_template(template)


def _complete_template(template: Json) -> None:
    if not template.get("Once"):
        template.pop("Once", None)
    if "ChangeSignal" in template:
        template["ChangeSignal"] = template["ChangeSignal"].upper()
    elif template.get("ChangeMode") == "signal":
        template["ChangeSignal"] = "SIGHUP"
