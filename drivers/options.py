"""Reading a task's `config` block as its driver's `Options`."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from yurt.model.errors import Invalid, did_you_mean

C = TypeVar("C", bound=msgspec.Struct)


def unknown_options(config: dict[str, Any], kind: type[msgspec.Struct]) -> list[str]:
    known = kind.__struct_fields__
    return [f'the driver has no option "{name}"{did_you_mean(name, known)}' for name in config if name not in known]


def read_config(config: dict[str, Any], kind: type[C]) -> C:
    if unknown := unknown_options(config, kind):
        raise Invalid(unknown[0])
    try:
        return msgspec.convert({name: value for name, value in config.items() if value is not None}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"bad driver config: {error}".replace("`$.", "`")) from None


def as_arguments(values: Iterable[object]) -> list[str]:
    """Numbers and booleans are passed as they are written. Raises `ValueError`, as an option's own check does."""
    arguments = []
    for value in values:
        arguments.append(value if isinstance(value, str) else msgspec.json.encode(value).decode())
        if isinstance(value, list | dict) or value is None:
            raise ValueError(f"an argument must be a string, and one is {arguments[-1]}")
    return arguments
