"""`yurt agent`."""

import logging
import signal

import anyio
import click

import yurt
from yurt.agent.agent import open_agent
from yurt.agent.config_file import Loaded
from yurt.cli.process import STOP_SIGNALS

log = logging.getLogger("yurt")


async def run_agent(loaded: Loaded, dev: bool, nodes: int, allow_insecure: bool) -> int:
    for warning in loaded.warnings:
        log.warning("%s", warning)
    with anyio.open_signal_receiver(*STOP_SIGNALS, signal.SIGHUP) as signals:
        async with open_agent(loaded.config, dev=dev, nodes=nodes, allow_insecure=allow_insecure) as agent:
            click.echo(f"Yurt {yurt.__version__}: {agent.roles}, at {agent.url}")

            async def await_signal() -> None:
                async for number in signals:
                    if number != signal.SIGHUP or dev:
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
