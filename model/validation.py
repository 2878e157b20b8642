"""Everything that can be wrong with a complete job, each with the field where it stands."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar
from zoneinfo import ZoneInfo

import msgspec

from yurt.model import operators
from yurt.model.cron import Cron
from yurt.model.duration import format_duration
from yurt.model.errors import Invalid, InvalidFields, Problem, did_you_mean
from yurt.model.job import JOB_TYPES, Group, Job, Task
from yurt.model.policies import (
    Affinity,
    Constraint,
    Migrate,
    Parameterized,
    Periodic,
    Reschedule,
    Restart,
    Spread,
    Update,
)
from yurt.model.signals import signal_number
from yurt.model.surroundings import Check, Port, Service
from yurt.runtime.units import SECOND

T = TypeVar("T")
Problems = Iterator[Problem]

MAX_COUNT = 100_000
_MAX_AMOUNT = 2**31 - 1
_MAX_DURATION_NS = 2**63 - 1
_HOOKS = ("prestart", "poststart", "poststop")


def validate(job: Job, region: str = "global") -> Job:
    """The job as a cluster in that region would take it. Raises `InvalidFields`."""
    found = [
        *_unless(
            job.region in ("global", region), "Region", f'the cluster\'s region is "{region}", not "{job.region}"'
        ),
        *_job(job),
    ]
    if found:
        raise InvalidFields(found)
    return msgspec.structs.replace(job, region=region)


def _job(job: Job) -> Problems:
    yield from _unless(job.id, "ID", "the job has no ID")
    yield from _unless(" " not in job.id, "ID", f'the job ID "{job.id}" contains a space')
    yield from _unless("\0" not in job.id + job.name, "ID", "the job's ID or name contains a null character")
    yield from _one_of(job.type, JOB_TYPES, "Type", "job type")
    yield from _between(job.priority, 1, 100, "Priority", "the job's priority")
    yield from _unless(all(job.datacenters), "Datacenters", "a datacenter's name is empty")
    yield from _unless(job.groups, "TaskGroups", "the job has no task groups")
    yield from _distinct([group.name for group in job.groups], "TaskGroups", "group")
    yield from _placement(job, job)
    for block, value, word in (
        ("Periodic", job.periodic, "periodic"),
        ("ParameterizedJob", job.parameterized, "parameterized"),
    ):
        yield from _unless(not value or job.runs_to_completion, block, f"only batch and sysbatch jobs can be {word}")
    yield from _optional("Periodic", job.periodic, _periodic)
    yield from _optional("ParameterizedJob", job.parameterized, _parameterized)
    yield from _each("TaskGroups", job.groups, lambda group: _group(group, job))


def _group(group: Group, job: Job) -> Problems:
    yield from _unless(group.name and "\0" not in group.name, "Name", "a group needs a name, with no null character")
    yield from _between(group.count, 0, MAX_COUNT, "Count", "the count")
    if job.runs_on_every_node:
        yield from _unless(
            group.count <= 1, "Count", f"a {job.type} job runs once per node, so its count cannot exceed 1"
        )
    yield from _unless(group.tasks, "Tasks", f'the group "{group.name}" has no tasks')
    has_main = not group.tasks or any(task.hook == "main" for task in group.tasks)
    yield from _unless(has_main, "Tasks", f'the group "{group.name}" needs a main task: one with no lifecycle block')
    yield from _distinct([task.name for task in group.tasks], "Tasks", "task")
    yield from _unless(sum(task.leader for task in group.tasks) <= 1, "Tasks", "only one task can be the leader")
    yield from _within(
        "EphemeralDisk", _between(group.ephemeral_disk.size_mb, 10, _MAX_AMOUNT, "SizeMB", "the disk size")
    )
    yield from _durations(group)
    yield from _placement(group, job)
    yield from _within("Networks", _ports(group.ports))
    yield from _optional("RestartPolicy", group.restart, _restart)
    yield from _policies(group, job)
    yield from _each("Services", group.services, lambda service: _service(service, group))
    yield from _within("Volumes", _volumes(group))
    yield from _within("Scaling", _scaling(group))
    yield from _each("Tasks", group.tasks, lambda task: _task(task, group, job))


def _policies(group: Group, job: Job) -> Problems:
    def refused(block: str, word: str) -> Problem:
        return Problem((block,), f"a {job.type} job takes no {word} block")

    if group.update and job.runs_to_completion:
        yield refused("Update", "update")
    elif job.type == "service":
        yield from _optional("Update", group.update, _update)
    elif group.update:
        yield from _within("Update", _pace(group.update))
    if group.reschedule and job.runs_on_every_node:
        yield refused("ReschedulePolicy", "reschedule")
    else:
        yield from _optional("ReschedulePolicy", group.reschedule, _reschedule)
    if group.scaling and job.type == "system":
        yield refused("Scaling", "scaling")
    if group.migrate and job.type in ("batch", "system", "sysbatch"):
        yield refused("Migrate", "migrate")
    else:
        yield from _optional("Migrate", group.migrate, _health)


def _task(task: Task, group: Group, job: Job) -> Problems:
    # The name becomes a folder beside the shared `alloc`, and part of each log file's name.
    usable = (
        task.name not in ("", ".", "..", "alloc")
        and not set(task.name) & set("/\\\0")
        and len(task.name.encode()) <= 200
    )
    yield from _unless(usable, "Name", f'"{task.name}" cannot name a task, because it must also name its folder')
    yield from _unless(task.driver, "Driver", f'the task "{task.name}" has no driver')
    yield from _durations(task)
    yield from _placement(task, job)
    yield from _within("Resources", _between(task.resources.cpu, 1, _MAX_AMOUNT, "CPU", "CPU in MHz"))
    yield from _within("Resources", _between(task.resources.memory_mb, 10, _MAX_AMOUNT, "MemoryMB", "memory in MB"))
    yield from _within(
        "LogConfig", _between(task.logs.max_files, 1, _MAX_AMOUNT, "MaxFiles", "the number of log files")
    )
    yield from _within(
        "LogConfig", _between(task.logs.max_file_size_mb, 1, _MAX_AMOUNT, "MaxFileSizeMB", "a log file's size")
    )
    logs_mb, disk_mb = task.logs.max_files * task.logs.max_file_size_mb, group.ephemeral_disk.size_mb
    yield from _unless(
        logs_mb < disk_mb, "LogConfig", f"log storage ({logs_mb} MB) must be less than the disk ({disk_mb} MB)"
    )
    yield from _each("Services", task.services, lambda service: _service(service, group))
    if task.restart != group.restart:
        yield from _optional("RestartPolicy", task.restart, _restart)
    if task.lifecycle:
        yield from _within("Lifecycle", _one_of(task.lifecycle.hook, _HOOKS, "Hook", "lifecycle hook"))
    if task.kill_signal:
        yield from _parses(signal_number, task.kill_signal, "KillSignal", "bad kill signal")
    if task.dispatch_payload:
        file = task.dispatch_payload.file
        parts = posixpath.normpath(f"task/local/{file}").split("/")
        inside = (
            parts[0] == "task" and parts[1:] not in ([], ["local"]) and not file.startswith("/") and "\0" not in file
        )
        yield from _unless(inside, "DispatchPayload", "the payload's file must not escape the task's folder")
    if task.resources.memory_max_mb > 0:
        is_enough = task.resources.memory_max_mb >= task.resources.memory_mb
        yield from _within("Resources", _unless(is_enough, "MemoryMaxMB", "memory_max cannot be less than memory"))
    if job.type == "service" and group.update and group.update.max_parallel and group.update.progress_deadline_ns:
        in_time = task.kill_timeout_ns <= group.update.progress_deadline_ns
        yield from _unless(in_time, "KillTimeout", "the kill timeout cannot be longer than the progress deadline")


def _placement(owner: Job | Group | Task, job: Job) -> Problems:
    yield from _each("Constraints", owner.constraints, _constraint)
    if isinstance(owner, Task):
        local = not any(each.operator in operators.DISTINCT for each in owner.constraints)
        yield from _unless(local, "Constraints", "distinct_hosts and distinct_property belong in a job or a group")
    spreads = [] if isinstance(owner, Task) else owner.spreads
    if job.type == "system":
        yield from _unless(not owner.affinities, "Affinities", "a system job takes no affinity block")
        yield from _unless(not spreads, "Spreads", "a system job takes no spread block")
    yield from _each("Affinities", owner.affinities, _affinity)
    yield from _each("Spreads", spreads, _spread)


def _constraint(rule: Constraint) -> Problems:
    if rule.operator == "distinct_hosts":
        return
    yield from _unless(rule.attribute, "LTarget", "the rule names no attribute")
    yield from _one_of(rule.operator, operators.COMPARISONS + operators.DISTINCT, "Operand", "operator")
    if rule.operator == "distinct_property":
        is_limit = rule.value.isascii() and rule.value.isdigit() and len(rule.value) < 10 and int(rule.value) > 0
        yield from _unless(not rule.value or is_limit, "RTarget", f'the limit "{rule.value}" is not a positive number')
    elif rule.operator in operators.PRESENCE:
        yield from _unless(not rule.value, "RTarget", f"{rule.operator} takes no value")
    elif rule.operator == "regexp":
        yield from _parses(operators.compile_pattern, rule.value, "RTarget", "bad regular expression")
    elif rule.operator in ("version", "semver"):
        yield from _parses(operators.parse_requirements, rule.value, "RTarget", "bad version constraint")
    else:
        yield from _unless(rule.value, "RTarget", f'the operator "{rule.operator}" needs a value')


def _affinity(rule: Affinity) -> Problems:
    yield from _unless(rule.operator not in operators.DISTINCT, "Operand", f"{rule.operator} cannot be an affinity")
    yield from _constraint(rule)
    yield from _unless(0 < abs(rule.weight) <= 100, "Weight", "an affinity's weight is from -100 to 100, and not 0")


def _spread(spread: Spread) -> Problems:
    yield from _unless(spread.attribute, "Attribute", "the spread names no attribute")
    yield from _between(spread.weight, 1, 100, "Weight", "a spread's weight")
    yield from _distinct([target.value for target in spread.targets], "SpreadTarget", "target")
    percents = [target.percent for target in spread.targets]
    in_range = min(percents, default=0) >= 0 and sum(percents) <= 100
    yield from _unless(in_range, "SpreadTarget", "the targets' percentages must add up to between 0 and 100")


def _ports(ports: Sequence[Port]) -> Problems:
    labels, numbers = set[str](), set[int]()
    for port in ports:
        if not port.label or port.label in labels:
            yield Problem((), f'the port label "{port.label}" is ' + ("used twice" if port.label else "empty"))
        if not (0 <= port.static <= 65535 and -1 <= port.to <= 65535):
            yield Problem((), f'the port "{port.label}" must be a number up to 65535')
        if port.static and port.static in numbers:
            yield Problem((), f"the static port {port.static} is reserved twice")
        labels.add(port.label)
        numbers.add(port.static)


def _volumes(group: Group) -> Problems:
    for name, volume in group.volumes.items():
        yield from _within(name, _one_of(volume.type, ("host", "csi"), "Type", "volume type"))
        yield from _within(name, _unless(volume.source, "Source", f'the volume "{name}" has no source'))


def _service(service: Service, group: Group) -> Problems:
    networks = [network for task in group.tasks for network in task.resources.networks]
    labels = [
        port.label
        for port in group.ports + [port for each in networks for port in each.reserved_ports + each.dynamic_ports]
    ]

    def port_exists(label: str) -> Iterable[Problem]:
        known = (
            not label or label in labels or "${" in label or (label.isascii() and label.isdigit() and len(label) < 6)
        )
        return _unless(
            known, "PortLabel", f'the group has no port "{label}"{"" if known else did_you_mean(label, labels)}'
        )

    def check_problems(check: Check) -> Problems:
        yield from _one_of(
            check.type,
            ("http", "tcp") + (("grpc", "script") if service.provider != "nomad" else ()),
            "Type",
            "check type",
        )
        yield from _unless(check.interval_ns >= SECOND, "Interval", "a check's interval must be at least 1s")
        yield from _unless(check.timeout_ns >= SECOND, "Timeout", "a check's timeout must be at least 1s")
        yield from _durations(check)
        yield from _unless(check.path or check.type != "http", "Path", "an http check needs a path")
        yield from _unless(check.port or service.port or not check.is_native, "PortLabel", "the check needs a port")
        yield from port_exists(check.port)

    yield from _one_of(service.provider, ("nomad", "consul"), "Provider", "service provider")
    yield from port_exists(service.port)
    yield from _each("Checks", service.checks, check_problems)


def _restart(policy: Restart) -> Problems:
    yield from _one_of(policy.mode, ("fail", "delay"), "Mode", "restart mode")
    yield from _between(policy.attempts, 0, _MAX_AMOUNT, "Attempts", "the number of attempts")
    yield from _durations(policy)
    yield from _unless(
        policy.attempts or policy.mode != "delay", "Attempts", 'the mode "delay" needs at least one attempt'
    )
    yield from _unless(policy.interval_ns >= 5 * SECOND, "Interval", "the restart interval must be at least 5s")
    delay, interval = format_duration(policy.delay_ns), format_duration(policy.interval_ns)
    fits = policy.attempts * policy.delay_ns <= policy.interval_ns
    yield from _unless(
        fits, "Interval", f"{policy.attempts} restarts {delay} apart do not fit in an interval of {interval}"
    )


def _reschedule(policy: Reschedule) -> Problems:
    yield from _between(policy.attempts, 0, _MAX_AMOUNT, "Attempts", "the number of attempts")
    yield from _durations(policy)
    if not policy.enabled:
        return
    yield from _unless(not (policy.attempts and policy.unlimited), "Attempts", "attempts need unlimited = false")
    yield from _one_of(
        policy.delay_function, ("constant", "exponential", "fibonacci"), "DelayFunction", "delay function"
    )
    yield from _unless(policy.delay_ns >= 5 * SECOND, "Delay", "the reschedule delay must be at least 5s")
    if policy.delay_function != "constant":
        yield from _unless(policy.max_delay_ns >= policy.delay_ns, "MaxDelay", "max_delay cannot be less than delay")
    if not policy.unlimited:
        yield from _unless(
            policy.interval_ns >= 15 * SECOND, "Interval", "the reschedule interval must be at least 15s"
        )
        fits = policy.attempts * policy.delay_ns <= policy.interval_ns
        yield from _unless(
            fits, "Attempts", "that many reschedule attempts, with their delay, do not fit in the interval"
        )


def _pace(policy: Update | Migrate) -> Problems:
    yield from _between(policy.max_parallel, 0, _MAX_AMOUNT, "MaxParallel", "max_parallel")
    yield from _durations(policy)


def _health(policy: Update | Migrate) -> Problems:
    yield from _pace(policy)
    ways = ("checks", "task_states", "manual") if isinstance(policy, Update) else ("checks", "task_states")
    yield from _one_of(policy.health_check, ways, "HealthCheck", "health check")
    in_time = policy.min_healthy_time_ns < policy.healthy_deadline_ns or not policy.max_parallel
    yield from _unless(in_time, "MinHealthyTime", "min_healthy_time must be less than healthy_deadline")


def _update(policy: Update) -> Problems:
    yield from _health(policy)
    yield from _between(policy.canary, 0, MAX_COUNT, "Canary", "the number of canaries")
    yield from _unless(policy.canary or not policy.auto_promote, "AutoPromote", "auto_promote needs a canary")
    in_time = not policy.progress_deadline_ns or policy.healthy_deadline_ns < policy.progress_deadline_ns
    yield from _unless(in_time, "HealthyDeadline", "healthy_deadline must be less than progress_deadline")


def _scaling(group: Group) -> Problems:
    if not group.scaling:
        return
    least, most = group.scaling.min or 0, group.scaling.max
    if most is None:
        yield Problem(("Max",), "a scaling block needs a maximum")
        return
    yield from _between(least, 0, most, "Min", "the scaling minimum")
    yield from _unless(group.count >= least, "Min", f"the count {group.count} is below the scaling minimum of {least}")
    yield from _unless(group.count <= most, "Max", f"the count {group.count} is above the scaling maximum of {most}")


def _periodic(periodic: Periodic) -> Problems:
    yield from _one_of(periodic.spec_type, ("cron",), "SpecType", "schedule type")
    yield from _unless(bool(periodic.cron) != bool(periodic.crons), "Spec", "a periodic job needs either cron or crons")
    for expression in filter(None, [periodic.cron]) if periodic.cron else periodic.crons:
        yield from _parses(
            Cron, expression, "Spec" if periodic.cron else "Specs", f'bad cron expression "{expression}"'
        )
    try:
        ZoneInfo(periodic.time_zone)
    except (KeyError, ValueError, OSError):
        yield Problem(("TimeZone",), f'unknown time zone "{periodic.time_zone}"')


def _parameterized(block: Parameterized) -> Problems:
    yield from _one_of(block.payload, ("optional", "required", "forbidden"), "Payload", "payload rule")
    both = ", ".join(key for key in block.meta_required if key in block.meta_optional)
    yield from _unless(not both, "MetaOptional", f"meta keys cannot be both required and optional: {both}")


# The small words that the rules above are written in.


def _unless(condition: object, field: str, message: str) -> Sequence[Problem]:
    return () if condition else (Problem((field,), message),)


def _between(value: int, low: int, high: int, field: str, what: str) -> Sequence[Problem]:
    if low <= value <= high:
        return ()
    bound = f"cannot exceed {high}" if value > high else f"must be at least {low}" if low else "cannot be negative"
    return (Problem((field,), f"{what} {bound}, and is {value}"),)


def _one_of(value: str, allowed: Collection[str], field: str, what: str) -> Sequence[Problem]:
    if value in allowed:
        return ()
    hint = did_you_mean(value, allowed) or f"; use one of: {', '.join(allowed)}"
    return (Problem((field,), f'unknown {what} "{value}"{hint}'),)


def _parses(parse: Callable[[str], object], text: str, field: str, complaint: str) -> Problems:
    try:
        parse(text)
    except (ValueError, Invalid) as error:
        yield Problem((field,), f"{complaint}: {error}")


def _durations(record: msgspec.Struct) -> Problems:
    for name, field in zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True):
        if name.endswith("_ns") and not 0 <= (getattr(record, name) or 0) <= _MAX_DURATION_NS:
            yield Problem((field,), f"{name.removesuffix('_ns')} cannot be negative, or longer than 292 years")


def _distinct(names: Sequence[str], field: str, what: str) -> Problems:
    seen = set()
    for position, name in enumerate(names):
        if name in seen:
            yield Problem((field, position), f'the {what} "{name}" is defined twice')
        seen.add(name)


def _within(step: str | int, found: Iterable[Problem]) -> Problems:
    for problem in found:
        yield Problem((step, *problem.path), problem.message)


def _optional(field: str, block: T | None, check: Callable[[T], Problems]) -> Iterable[Problem]:
    return _within(field, check(block)) if block else ()


def _each(field: str, blocks: Sequence[T], check: Callable[[T], Problems]) -> Problems:
    for position, block in enumerate(blocks):
        yield from _within(field, _within(position, check(block)))
