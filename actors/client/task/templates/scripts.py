"""Running a template's `change_script`."""

import anyio

from yurt.actors.client.task.environment import Environment
from yurt.actors.client.task.messages import Notice
from yurt.drivers.contract import Driver, Launch
from yurt.model.errors import Invalid
from yurt.model.job.blocks import ChangeScript
from yurt.model.task_state import event
from yurt.model.text.duration import format_duration
from yurt.runtime.units import SECOND


async def run_script(script: ChangeScript, environment: Environment, driver: Driver, launch: Launch) -> Notice:
    """The event shows the command as it was written, since its references may be to secrets."""
    argv = [environment.expand(each) for each in (script.command, *script.args)]
    what = f"script {script.command} with arguments [{' '.join(script.args)}]"
    timeout_ns = script.timeout_ns or ChangeScript().timeout_ns
    try:
        with anyio.fail_after(timeout_ns / SECOND):
            command = driver.exec(launch, argv, tty=False)
            await command.close_input()
            code = await command.run(_drop)
    except TimeoutError:
        words = f"Template ran {what} on change but it did not end within {format_duration(timeout_ns)}"
    except Invalid as error:
        words = f"Template failed to run {what} on change: {error}"
    else:
        if code == 0:
            return Notice(event("Task hook message", f"Template successfully ran {what}. Exit code: 0"))
        words = f"Template ran {what} on change but it exited with code {code}"
    failure = "Template script failed, task is being killed" if script.fail_on_error else ""
    return Notice(event("Task hook failed", words), failure)


async def _drop(stream: str, data: bytes) -> None:
    """Nobody reads a script's output."""
