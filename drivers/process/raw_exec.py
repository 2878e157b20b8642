"""`raw_exec`: a command, with no isolation, as the agent's user or the task's."""

from collections.abc import Collection
from typing import Any

from yurt.drivers.contract import Launch
from yurt.drivers.options import RawExecOptions, as_argument, read_config
from yurt.drivers.process.guard import Guard
from yurt.drivers.process.keeper_link import Request, Subscribe
from yurt.drivers.process.settings import RawExecSettings
from yurt.model.errors import Invalid
from yurt.runtime.actor import Ref
from yurt.runtime.units import SECOND


class RawExec:
    """Other drivers that run plain processes only differ in `command` and `place`."""

    def __init__(self, keeper: Ref, guard: Guard | None = None) -> None:
        self._keeper, self._guard = keeper, guard or Guard("raw_exec", RawExecSettings())

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment."""
        config = read_config(launch.config, RawExecOptions)
        return [config.command, *map(as_argument, config.args)], launch.env

    def place(self, launch: Launch) -> dict[str, Any]:
        """Where the keeper is to run it."""
        return {"cwd": launch.config.get("work_dir") or launch.folder}

    def admit(self, user: str) -> None:
        self._guard.admit(user)

    def start(self, launch: Launch, listener: Ref) -> None:
        self.admit(launch.user)
        argv, env = self.command(launch)
        place = self.place(launch)
        logs = {
            "prefix": launch.log_prefix,
            "max_files": launch.logs.max_files,
            "max_bytes": launch.logs.max_file_size_mb * 2**20,
        }
        arguments = {
            "id": launch.task_id,
            "attempt": launch.attempt,
            "argv": argv,
            "env": self._guard.scrub(env | {"PWD": place["cwd"]} if launch.config.get("work_dir") else env),
            "user": launch.user,
            "cores": launch.cores,
            "logs": None if launch.logs.disabled else logs,
            "kill_signal": launch.kill_signal,
            "kill_timeout_s": launch.kill_timeout_ns / SECOND,
        }
        self._keeper.tell(Request("start", arguments | place, listener))

    def adopt(self, task_id: str, listener: Ref) -> None:
        self._keeper.tell(Request("adopt", {"id": task_id}, listener))

    def signal(self, task_id: str, number: int) -> None:
        self._keeper.tell(Request("signal", {"id": task_id, "number": number}))

    def watch(self, task_id: str) -> None:
        self._keeper.tell(Request("watch", {"id": task_id}))

    def forget(self, task_id: str) -> None:
        self._keeper.tell(Request("forget", {"id": task_id}))

    def forget_others(self, prefix: str, kept: Collection[str]) -> None:
        self._keeper.tell(Request("forget_others", {"prefix": prefix, "kept": list(kept)}))


class Custodian(RawExec):
    """Starts nothing, but reaches every task of the keeper: so also one whose driver has been switched off since."""

    def admit(self, user: str) -> None:
        raise Invalid("the task's driver is not enabled on this node")

    def subscribe(self, listener: Ref) -> None:
        """It gets a `Trouble` now, and whenever that changes."""
        self._keeper.tell(Subscribe(listener))
