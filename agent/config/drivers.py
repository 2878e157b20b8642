"""Making a node's drivers, each with what the config says of it."""

import logging
from collections.abc import Callable
from functools import partial

from yurt.agent.config.blocks import AgentConfig
from yurt.agent.config.client_options import listed
from yurt.drivers import registry
from yurt.drivers.contract import Driver, Fingerprint, Setup

log = logging.getLogger("yurt")


def make_drivers(config: AgentConfig, setup: Callable[..., Setup]) -> tuple[dict[str, Driver], dict[str, Fingerprint]]:
    """All that are installed, and the fingerprints of those that are on. One that is broken costs only itself."""
    drivers, fingerprints = {}, {}
    for name in registry.installed():
        try:
            drivers[name] = driver = _make(name, config, partial(setup, name=name))
            if driver.is_enabled:
                fingerprints[name] = driver.fingerprint()
        except Exception as error:
            log.warning('the driver "%s" cannot be used: %s', name, error)
            fingerprints[name] = Fingerprint(detected=False, description=str(error))
    return drivers, fingerprints


def _make(name: str, config: AgentConfig, setup: Callable[..., Setup]) -> Driver:
    kind, options = registry.load(name), config.client.options
    plugin = kind.plugin or name
    allowed, denied = listed(options, "driver.allowlist") or [], listed(options, "driver.denylist") or []
    checked, users = listed(options, "user.checked_drivers"), listed(options, "user.denylist")
    is_checked = kind.checks_user if checked is None else name in checked or plugin in checked
    return kind(
        setup(
            settings=config.plugin.get(plugin) or (kind.Settings and kind.Settings()),
            is_allowed=name not in denied and (name in allowed if allowed else plugin not in denied),
            denied_users=(["root"] if users is None else users) if is_checked else (),
            client_options=options,
        )
    )
