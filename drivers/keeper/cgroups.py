"""Control groups, of either version: finding a process's own, and making one for a task beneath them."""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping

CONTROLLERS = ("memory", "cpu")
TASK_PREFIX = "yurt-task-"
AGENT_LEAF = "yurt-agent"
"""In version 2, a cgroup that limits its children may hold no process itself. So the agent's move into this child."""

_ONLY_WITH_SWAP = ("memory.memsw.limit_in_bytes", "memory.swap.max")


def of(process_folder: str) -> dict[str, str]:
    """The folder of a process's cgroup, by controller. The process is named by its folder in /proc."""
    paths: dict[str, str] = {}
    for line in read(process_folder, "cgroup").splitlines():
        _, names, path = line.split(":", 2)
        paths |= dict.fromkeys(names.split(","), path)  # version 2 has no names
    found = {}
    mounts = read(os.path.dirname(process_folder), "self/mountinfo").split("\n")
    for line in (each for each in mounts if " - cgroup" in each):
        _, _, _, root, mounted_at, *_, kind, _, options = line.split(" ")
        for controller in CONTROLLERS:
            is_here = (
                kind == "cgroup" and controller in options.split(",") if controller in paths else kind == "cgroup2"
            )
            inner = os.path.relpath(paths.get(controller) or paths.get("") or "/", root) if is_here else ".."
            if not inner.startswith(".."):
                found[controller] = os.path.normpath(f"{mounted_at}/{inner}")
    return found


def make(folder: str, settings: Mapping[str, int]) -> None:
    """The settings take effect with `apply`."""
    _hand_down(os.path.dirname(folder), {name.partition(".")[0] for name in settings})
    remove([folder])  # one that was left behind would bring its count of kills along
    os.makedirs(folder, exist_ok=True)


def apply(settings_by_folder: Mapping[str, Mapping[str, int]], controller: str) -> None:
    for folder, settings in settings_by_folder.items():
        for name, value in settings.items():
            if name.startswith(controller) and (name not in _ONLY_WITH_SWAP or os.path.exists(f"{folder}/{name}")):
                _write(folder, name, value)


def join(folders: Iterable[str]) -> None:
    for folder in folders:
        _write(folder, "cgroup.procs", 0)


def ran_out_of_memory(folders: Iterable[str]) -> bool:
    reports = (read(folder, name) for folder in folders for name in ("memory.events", "memory.oom_control"))
    return any(line.startswith("oom_kill ") and line != "oom_kill 0" for each in reports for line in each.splitlines())


def remove(folders: Collection[str]) -> list[str]:
    """Returns those that still hold a process."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return list(filter(os.path.exists, folders))


def read(folder: str, name: str) -> str:
    """Empty if there is no such file."""
    try:
        with open(f"{folder}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _hand_down(parent: str, controllers: set[str]) -> None:
    """Version 2 gives a cgroup only the controllers that its parent has turned on for it."""
    offered, given = (set(read(parent, f"cgroup.{name}").split()) for name in ("controllers", "subtree_control"))
    if not (missing := controllers & offered - given):
        return
    if read(parent, "cgroup.type"):  # the topmost has none, and may keep its processes
        os.makedirs(leaf := f"{parent}/{AGENT_LEAF}", exist_ok=True)
        for pid in read(parent, "cgroup.procs").split():
            with contextlib.suppress(ProcessLookupError):
                _write(leaf, "cgroup.procs", pid)
    _write(parent, "cgroup.subtree_control", " ".join(f"+{each}" for each in sorted(missing)))


def _write(folder: str, name: str, value: object) -> None:
    try:
        with open(f"{folder}/{name}", "wb", buffering=0) as file:
            file.write(str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"{folder}/{name}") from None
