"""Calling a function by name.

A parameter's annotation says what its argument is converted to. `object` is any value but null, and `Any` takes null
too. A function can ask for `folder` or `budget` as a keyword-only parameter, and fails by raising `ValueError`.
"""

import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from yurt.jobspec.binding import fit
from yurt.jobspec.functions import collections, crypto, dates, encoding, files, formatting, network, numeric, text
from yurt.jobspec.limits import Budget, located
from yurt.jobspec.source import Place
from yurt.jobspec.values import normal

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (collections, crypto, dates, encoding, files, formatting, network, numeric, text)
    for name, function in module.FUNCTIONS.items()
}

_WALK_NOTHING = ("element", "index", "length")
"""They cost the same for a collection of any size, so a loop may call them freely."""


class Argument(NamedTuple):
    place: Place
    value: Any


class _Signature(NamedTuple):
    parameters: list[inspect.Parameter]
    least: int
    is_variadic: bool
    needs: list[str]


@cache
def _signature(name: str) -> _Signature:
    declared = inspect.signature(FUNCTIONS[name]).parameters
    parameters = [each for each in declared.values() if each.kind != each.KEYWORD_ONLY]
    least = sum(each.kind != each.VAR_POSITIONAL and each.default is each.empty for each in parameters)
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return _Signature(
        parameters, least, is_variadic, [name for name, each in declared.items() if each.kind == each.KEYWORD_ONLY]
    )


def call(name: str, place: Place, arguments: list[Argument], budget: Budget, folder: Path | None) -> Any:
    signature = _signature(name)
    if len(arguments) < signature.least or (len(arguments) > len(signature.parameters) and not signature.is_variadic):
        usage = ", ".join(each.name + "..." * (each.kind == each.VAR_POSITIONAL) for each in signature.parameters)
        raise place.error(f"{name} is called as {name}({usage}), not with {len(arguments)} argument(s)")
    if "folder" in signature.needs and folder is None:
        raise place.error(f"{name} cannot be called here: filesystem functions are disabled for HCL sent to a server")
    try:
        if name not in _WALK_NOTHING:
            budget.weigh([each.value for each in arguments[name == "lookup" :]])
        last = len(signature.parameters) - 1
        values = [_fitted(name, each, signature.parameters[min(at, last)]) for at, each in enumerate(arguments)]
        context = {"folder": folder, "budget": budget}
        result = FUNCTIONS[name](*values, **{need: context[need] for need in signature.needs})
        budget.weigh(result)
        budget.check_time()
        return normal(result) if isinstance(result, str) else result
    except (ValueError, OverflowError) as error:
        raise located(error if isinstance(error, ValueError) else ValueError(error), place, f"{name}: ") from None


def _fitted(name: str, argument: Argument, parameter: inspect.Parameter) -> Any:
    try:
        if argument.value is None and parameter.annotation is object:
            raise ValueError("cannot be null")
        return fit(argument.value, parameter.annotation)
    except ValueError as error:
        raise located(error, argument.place, f'the argument "{parameter.name}" of {name} ') from None
