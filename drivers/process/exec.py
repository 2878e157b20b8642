"""`exec`: a command in a sandbox, with limits on its memory and CPU."""

import hashlib
import json
import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from yurt.drivers.contract import Launch, Mount
from yurt.drivers.keeper.linux import memfd_create
from yurt.drivers.options import ExecOptions, as_argument, read_config
from yurt.drivers.process.guard import Guard
from yurt.drivers.process.isolation import Limiter
from yurt.drivers.process.keeper_start import python_calling
from yurt.drivers.process.raw_exec import RawExec
from yurt.runtime.actor import Ref


class Exec(RawExec):
    def __init__(self, keeper: Ref, guard: Guard, bwrap: str, limiter: Limiter, hidden: Collection[Path]) -> None:
        """No task sees what is `hidden`, even if it lies in a system folder or a volume."""
        super().__init__(keeper, guard)
        self._bwrap, self._limiter = bwrap, limiter
        self._hidden = [str(path.resolve()) for path in hidden]

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        config = read_config(launch.config, ExecOptions)
        return [config.command, *map(as_argument, config.args)], launch.env

    def place(self, launch: Launch) -> dict[str, Any]:
        shared, wanted = Path(launch.folder).with_name("alloc"), launch.task.resources
        # The logs are a mount of their own, so that the task cannot put a link in their place.
        own = Mount(launch.folder, "/"), Mount(str(shared), "/alloc"), Mount(f"{shared}/logs", "/alloc/logs")
        # Two clusters with one seed have the same IDs, but never the same folder.
        name = f"{launch.alloc.id[:8]}-{hashlib.sha256(os.fsencode(launch.folder)).hexdigest()[:12]}-{launch.attempt}"
        sandbox = {
            "bwrap": self._bwrap,
            "binds": [(each.host_path, each.task_path, each.read_only) for each in (*own, *launch.mounts)],
            "hidden": self._hidden,
            "cgroups": self._limiter.cgroups_for(
                name, cpu_mhz=launch.cpu_mhz, memory_mb=wanted.memory_mb, memory_max_mb=wanted.memory_max_mb
            ),
        }
        return {"cwd": launch.config.get("work_dir") or "/", "sandbox": sandbox}


def visit(launch: Launch, argv: Sequence[str], **files: Any) -> "subprocess.Popen[bytes]":
    """Start a command in the sandbox of a running task, as its user and within its limits."""
    program = {"argv": argv, "env": launch.env, "cwd": "/", "user": launch.user}
    # The task's environment must neither act on a process that is still outside, nor show in its arguments.
    with os.fdopen(memfd_create("request"), "w+") as file:
        json.dump([launch.pid, program], file)
        file.seek(0)
        command = python_calling("sandbox", "visit", file.fileno())
        return subprocess.Popen(command, pass_fds=[file.fileno()], start_new_session=True, cwd="/", **files)
