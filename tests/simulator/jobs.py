"""Random jobs. A name keeps its type, since a job cannot change that."""

from yurt.drivers.validation import validate
from yurt.model.job.defaults import complete_job
from yurt.runtime.units import HOUR, MINUTE, SECOND

TYPES = {
    "web": "service",
    "api": "service",
    "crunch": "batch",
    "report": "batch",
    "daemon": "system",
    "sweep": "sysbatch",
    "hourly": "batch",
    "on-demand": "batch",
}
VOLUMES = {"own": "single-node-writer", "shared": "multi-node-multi-writer"}
PEERS = '{{ range nomadService "web" }}{{ .AllocID }} {{ end }}'

_AGAIN_AND_AGAIN = {"Attempts": 0, "Unlimited": True, "Delay": 5 * SECOND, "DelayFunction": "constant"}
_TWICE = {"Attempts": 2, "Interval": HOUR, "Unlimited": False, "Delay": 5 * SECOND, "DelayFunction": "constant"}
_NEVER = {"Attempts": 0, "Unlimited": False}
_HELPERS = {
    "init": {"Hook": "prestart"},
    "side": {"Hook": "prestart", "Sidecar": True},
    "after": {"Hook": "poststart"},
    "tidy": {"Hook": "poststop"},
}
_CHECK = {"Type": "tcp", "Interval": 5 * SECOND, "Timeout": SECOND, "CheckRestart": {"Limit": 2}}


def random_job(random, name, mark, *, has_folders):
    kind = TYPES[name]
    groups = [_group(random, name, each, has_folders) for each in ("a", "b")[: random.choice([1, 1, 1, 2])]]
    job = {"ID": name, "Type": kind, "Priority": random.choice([20, 50, 80]), "TaskGroups": groups}
    if name == "hourly":
        job["Periodic"] = {"Spec": "* * * * *", "ProhibitOverlap": random.random() < 0.5}
    if name == "on-demand":
        job["ParameterizedJob"] = {"MaxConcurrent": random.choice([None, 1])}
    return validate(complete_job(job | {"Meta": {"mark": mark}}))


def plugin_job():
    """It takes no memory to speak of, and is never preempted."""
    task = _task("main", 10) | {"CSIPluginConfig": {"ID": "store", "Type": "monolith"}}
    restarts = {"Attempts": 1, "Interval": 10 * SECOND, "Delay": SECOND, "Mode": "delay"}
    group = {"Name": "a", "Tasks": [task], "RestartPolicy": restarts}
    job = {"ID": "plugin", "Type": "system", "Priority": 100, "TaskGroups": [group], "Meta": {"mark": "plugin"}}
    return validate(complete_job(job))


def _task(name, memory_mb):
    return {"Name": name, "Driver": "docker", "Resources": {"CPU": 100, "MemoryMB": memory_mb}}


def _disconnect(random):
    lost_after_ns = random.choice([MINUTE, 5 * MINUTE])
    reconcile = random.choice(["best_score", "keep_original", "keep_replacement", "longest_running"])
    return random.choice(
        [
            {"MaxClientDisconnect": lost_after_ns},
            {"Disconnect": {"LostAfter": lost_after_ns, "Reconcile": reconcile}},
            {"Disconnect": {"Replace": False}},
            {"Disconnect": {"StopOnClientAfter": 20 * SECOND}},
        ]
    )


def _group(random, job_name, name, has_folders):
    def sometimes(chance, fields):
        return fields if random.random() < chance else {}

    kind, task = TYPES[job_name], _task("main", random.choice([100, 300, 600]))
    helpers = [_task(each, 20) | {"Lifecycle": hook} for each, hook in _HELPERS.items() if random.random() < 0.2]
    restarts = {"Attempts": random.choice([0, 1]), "Interval": MINUTE, "Delay": 5 * SECOND, "Mode": "fail"}
    group = {"Name": name, "Tasks": [task, *helpers], "RestartPolicy": restarts}
    task |= sometimes(0.2, {"Leader": True})
    if job_name == "web":
        checks = [] if has_folders else [_CHECK]  # a real one would dial
        random.choice([group, task])["Services"] = [
            {"Name": "web", "Provider": "nomad", "PortLabel": "80", "Checks": checks}
        ]
    elif has_folders:
        template = {"DestPath": "local/peers", "EmbeddedTmpl": PEERS, "ChangeMode": random.choice(["restart", "noop"])}
        task |= sometimes(0.5, {"Templates": [template]})
    if has_folders:
        group |= sometimes(0.2, {"EphemeralDisk": {"Sticky": True}})
    else:
        source = random.choice(list(VOLUMES)) if kind in ("service", "batch") else "shared"
        volume = {"Type": "csi", "Source": source, "AccessMode": VOLUMES[source], "AttachmentMode": "file-system"}
        group |= sometimes(0.25, {"Volumes": {"data": volume}})
    group |= sometimes(0.25, {"Networks": [{"ReservedPorts": [{"Label": "http", "Value": random.choice([80, 81])}]}]})
    group |= sometimes(0.2, {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]})
    group |= sometimes(0.4, _disconnect(random) if kind in ("service", "batch") else {"MaxClientDisconnect": MINUTE})
    group |= sometimes(0.15, {"ShutdownDelay": 4 * SECOND})
    group |= sometimes(0.15, {"Constraints": [{"LTarget": "${meta.side}", "Operand": "=", "RTarget": "left"}]})
    if kind == "system":
        restarts |= {"Attempts": 1, "Mode": "delay"}
    if kind in ("service", "batch"):
        group["Count"] = random.randint(1, 4)
        group["ReschedulePolicy"] = _AGAIN_AND_AGAIN if kind == "service" else random.choice([_TWICE, _TWICE, _NEVER])
        group |= sometimes(0.15, {"Constraints": [{"Operand": "distinct_hosts"}]})
    if kind == "service":
        group["Update"] = {
            "MaxParallel": (parallel := random.choice([0, 1, 2])),
            "Canary": random.choice([0, 0, 1]) if parallel else 0,
            "AutoRevert": random.random() < 0.4,
            "MinHealthyTime": 5 * SECOND,
            "HealthyDeadline": MINUTE,
            "ProgressDeadline": 2 * MINUTE,
        }
    return group
