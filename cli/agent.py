"""`yurt agent`."""

import logging
import signal
from collections.abc import Mapping
from typing import Any, TypeVar

import anyio
import click
from msgspec.structs import replace

from yurt.agent.agent import open_agent
from yurt.agent.assembly import Mode
from yurt.agent.config.files import Loaded
from yurt.cli.process import STOP_SIGNALS
from yurt.model.config_block import Block
from yurt.version import __version__

B = TypeVar("B", bound=Block)

log = logging.getLogger("yurt")


def overridden(block: B, settings: Mapping[str, Any]) -> B:
    """`client__meta` is `meta` in the `client` block. None changes nothing, and a map is added to."""
    for path, value in settings.items():
        name, _, inner = path.partition("__")
        if value is not None:
            old = getattr(block, name)
            new = overridden(old, {inner: value}) if inner else old | value if isinstance(old, dict) else value
            block = replace(block, **{name: new})
    return block


async def run_agent(loaded: Loaded, mode: Mode) -> int:
    config_log = log.getChild("config")
    config_log.setLevel(logging.WARNING)  # no log_level hides that a guard is not in force
    for warning in loaded.warnings:
        config_log.warning("%s", warning)
    with anyio.open_signal_receiver(*STOP_SIGNALS, signal.SIGHUP) as signals:
        async with open_agent(loaded.config, mode) as agent:
            click.echo(f"Yurt {__version__}: {agent.roles}, at {agent.url}")

            async def await_signal() -> None:
                async for number in signals:
                    if number != signal.SIGHUP or mode.dev:
                        break
                    log.warning(
                        "the config is not reloaded on SIGHUP; restart the agent, and its tasks will keep running"
                    )
                waiting.cancel_scope.cancel()

            async with anyio.create_task_group() as waiting:
                waiting.start_soon(await_signal)
                await agent.runtime.wait_closed()  # by a failure, which leaving the agent raises
                waiting.cancel_scope.cancel()
    return 0
