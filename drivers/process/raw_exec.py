"""`raw_exec`: a command, with no isolation, as the agent's user or the task's."""

from typing import Any, ClassVar

from msgspec import Struct

from yurt.drivers.contract import Launch, Setup
from yurt.drivers.options import as_arguments
from yurt.drivers.process.base import ProcessDriver, ProcessOptions
from yurt.drivers.process.settings import ProcessSettings
from yurt.model.config_block import Fallback

SWITCH = "driver.raw_exec.enable"
"""The client's option from before `plugin` blocks."""
ON = ("true", "1")


class CommandOptions(ProcessOptions, kw_only=True):
    command: str
    args: list[Any] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        self.args = as_arguments(self.args)


class RawExecSettings(ProcessSettings, kw_only=True):
    IS_OPEN = True
    MEANINGLESS = "no_cgroups"  # the keeper needs none to find a task's processes
    FALLBACKS = {**ProcessSettings.FALLBACKS, "enabled": Fallback(False, "the driver is off")}
    enabled: bool | None = None


class RawExec(ProcessDriver):
    Options: ClassVar[type[Struct]] = CommandOptions
    Settings = RawExecSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if (is_on := self.settings.enabled) is None:
            is_on = setup.client_options[SWITCH] in ON if SWITCH in setup.client_options else setup.is_dev
        self.is_enabled &= is_on

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        options = launch.options(CommandOptions)
        return [options.command, *options.args], launch.env
