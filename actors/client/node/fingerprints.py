"""A driver's fingerprint, as its node shows it."""

from msgspec.structs import replace

from yurt.drivers.contract import Fingerprint
from yurt.model.node import Node


def with_fingerprint(node: Node, name: str, found: Fingerprint) -> Node:
    own = f"driver.{name}"
    attributes = {key: value for key, value in node.attributes.items() if not f"{key}.".startswith(f"{own}.")}
    if found.detected:
        attributes |= {own: "1"} | {f"{own}.{key}": value for key, value in found.attributes.items()}
    notes = {key: note for key, note in node.driver_notes.items() if key != name}
    if found.description or not (found.detected and found.healthy):
        notes[name] = found.description or "the driver gives no reason"
    return replace(
        node,
        attributes=attributes,
        driver_notes=notes,
        drivers=_with(node.drivers, name, is_in=found.detected),
        unhealthy_drivers=_with(node.unhealthy_drivers, name, is_in=found.detected and not found.healthy),
    )


def _with(names: tuple[str, ...], name: str, *, is_in: bool) -> tuple[str, ...]:
    return tuple(sorted({*names, name} if is_in else {*names} - {name}))
