"""Which drivers a node's config switches on, and what it forbids the tasks of each."""

from yurt.agent.config.blocks import AgentConfig
from yurt.agent.config.client_options import ON, RAW_EXEC_SWITCH, listed
from yurt.drivers.process.guard import Guard

_PLUGINS = {"raw_exec": "raw_exec", "subprocess": "raw_exec", "mock_driver": "mock_driver", "exec": "exec"}
"""The plugin that each driver goes by. `subprocess` can do all that `raw_exec` can, so it is held to the same."""


def enabled_drivers(config: AgentConfig, *, transient: bool) -> list[str]:
    options, runs_raw = config.client.options, config.plugin.raw_exec.config.enabled
    if runs_raw is None:
        runs_raw = options[RAW_EXEC_SWITCH] in ON if RAW_EXEC_SWITCH in options else transient
    allowed, denied = listed(options, "driver.allowlist") or [], listed(options, "driver.denylist") or []
    return [
        name
        for name, plugin in _PLUGINS.items()
        if (runs_raw or plugin != "raw_exec")
        and name not in denied
        and (name in allowed if allowed else plugin not in denied)
    ]


def guard_for(config: AgentConfig, driver: str) -> Guard:
    """For a driver that starts processes."""
    options, plugin = config.client.options, _PLUGINS[driver]
    checked, denied = listed(options, "user.checked_drivers"), listed(options, "user.denylist")
    is_checked = driver == "exec" if checked is None else driver in checked or plugin in checked
    users = ["root"] if denied is None else denied
    return Guard(plugin, getattr(config.plugin, plugin).config, users if is_checked else ())
