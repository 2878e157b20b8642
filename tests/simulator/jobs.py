"""Random jobs. A name keeps its type, since a job cannot change that."""

from yurt.model.defaults import complete_job
from yurt.model.validation import validate
from yurt.runtime.units import HOUR, MINUTE, SECOND

TYPES = {
    "web": "service",
    "api": "service",
    "crunch": "batch",
    "report": "batch",
    "daemon": "system",
    "sweep": "sysbatch",
}
_AGAIN_AND_AGAIN = {"Attempts": 0, "Unlimited": True, "Delay": 5 * SECOND, "DelayFunction": "constant"}
_TWICE = {"Attempts": 2, "Interval": HOUR, "Unlimited": False, "Delay": 5 * SECOND, "DelayFunction": "constant"}


def random_job(random, name, mark):
    kind = TYPES[name]
    groups = [_group(random, kind, each) for each in ("a", "b")[: random.choice([1, 1, 1, 2])]]
    job = {"ID": name, "Type": kind, "Priority": random.choice([20, 50, 80]), "TaskGroups": groups}
    return validate(complete_job(job | {"Meta": {"mark": mark}}))


def _group(random, kind, name):
    def sometimes(chance, fields):
        return fields if random.random() < chance else {}

    task = {"Name": "main", "Driver": "docker", "Resources": {"CPU": 100, "MemoryMB": random.choice([100, 300, 600])}}
    restarts = {"Attempts": random.choice([0, 1]), "Interval": MINUTE, "Delay": 5 * SECOND, "Mode": "fail"}
    group = {"Name": name, "Tasks": [task], "RestartPolicy": restarts}
    group |= sometimes(0.25, {"Networks": [{"ReservedPorts": [{"Label": "http", "Value": random.choice([80, 81])}]}]})
    group |= sometimes(0.2, {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]})
    group |= sometimes(0.25, {"MaxClientDisconnect": random.choice([MINUTE, 5 * MINUTE])})
    group |= sometimes(0.15, {"ShutdownDelay": 4 * SECOND})
    group |= sometimes(0.15, {"Constraints": [{"LTarget": "${meta.side}", "Operand": "=", "RTarget": "left"}]})
    if kind == "system":
        restarts |= {"Attempts": 1, "Mode": "delay"}
    if kind in ("service", "batch"):
        group["Count"] = random.randint(1, 4)
        group["ReschedulePolicy"] = _AGAIN_AND_AGAIN if kind == "service" else _TWICE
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
