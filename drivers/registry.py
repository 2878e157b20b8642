"""Finding drivers, Yurt's own too, through the entry point group `yurt.drivers`."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from yurt.drivers.contract import Driver
from yurt.model.errors import Invalid

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


@cache
def installed() -> Mapping[str, "EntryPoint"]:
    """No other package can take the name of one of Yurt's own."""
    from importlib.metadata import entry_points

    found = sorted(entry_points(group="yurt.drivers"), key=lambda each: (each.name, each.module.startswith("yurt.")))
    return {each.name: each for each in found}


def load(name: str) -> type[Driver]:
    """Raises `Invalid` if its package is broken."""
    entry = installed()[name]
    try:
        driver = entry.load()
    except Exception as error:
        raise Invalid(f"{entry.value} cannot be loaded: {error!r}") from error
    if not (isinstance(driver, type) and issubclass(driver, Driver) and hasattr(driver, "Options")):
        raise Invalid(f"{entry.value} is not a subclass of yurt.drivers.contract.Driver, with Options")
    return driver


def find(name: str) -> type[Driver] | None:
    """None if nothing can be known of it here. A node may have it all the same."""
    try:
        return load(name) if name in installed() else None
    except Invalid:
        return None
