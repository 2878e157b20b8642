"""The driver `shell`, whose tasks are scripts: `config { script = "date; uptime" }`."""

import shutil

from yurt.drivers.contract import Fingerprint, Launch, Setup
from yurt.drivers.process.base import ProcessDriver, ProcessOptions
from yurt.drivers.process.settings import ProcessSettings


class ShellOptions(ProcessOptions, kw_only=True):
    script: str
    stop_on_error: bool = True


class ShellSettings(ProcessSettings, kw_only=True):
    enabled: bool | None = None
    program: str = "sh"


class Shell(ProcessDriver):
    Options = ShellOptions
    Settings = ShellSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # A script can do all that the agent can, so a node of a fleet must ask for this driver.
        self.is_enabled &= setup.is_dev if self.settings.enabled is None else self.settings.enabled

    def fingerprint(self) -> Fingerprint:
        if not (path := shutil.which(self.settings.program)):
            return Fingerprint(detected=False, description=f"there is no {self.settings.program} on the PATH")
        return Fingerprint(attributes={"path": path})

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        options = launch.options(ShellOptions)
        return [self.settings.program, "-ec" if options.stop_on_error else "-c", options.script], launch.env
