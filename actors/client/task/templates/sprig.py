"""The `sprig_*` template functions. They are gotpl's, less those that are random or slow, and with bounds."""

import functools
from collections.abc import Callable
from typing import Any

from gotpl.funcs.sprig import hermetic_text_func_map

from yurt.actors.client.task.templates import patterns
from yurt.actors.client.task.templates.budget import afford

_LEFT_OUT = ("gen", "rand", "shuffle", "ago", "bcrypt", "htpasswd", "derivePassword", "buildCustomCert", "encryptAES")

_PATTERNS: dict[str, Callable[..., Any]] = {
    "Match": patterns.is_match,
    "Find": lambda pattern, text: "".join(patterns.find_all(pattern, text, 1)),
    "FindAll": patterns.find_all,
    "ReplaceAll": lambda pattern, text, replacement: patterns.replace_all(pattern, replacement, text),
    "ReplaceAllLiteral": patterns.replace_literally,
    "Split": patterns.split,
}

# Given a function's arguments, these refuse a result that would be too large to make.
_BOUNDS: dict[str, Callable[..., None]] = {
    "repeat": lambda count, text: afford(chars=count * len(text)),
    "indent": lambda spaces, text: afford(chars=spaces * (text.count("\n") + 1)),
    "nindent": lambda spaces, text: afford(chars=spaces * (text.count("\n") + 1)),
    "replace": lambda old, new, text: afford(chars=text.count(old) * len(new)),
    "join": lambda separator, items: afford(chars=len(separator) * (len(items) if isinstance(items, list) else 1)),
    "wrapWith": lambda width, separator, text: afford(chars=len(separator) * len(text) // max(width, 1)),
    "split": lambda separator, text: afford(items=text.count(separator)),
    "splitList": lambda separator, text: afford(items=text.count(separator)),
    "splitn": lambda separator, _, text: afford(items=text.count(separator)),
    "until": lambda count: afford(items=abs(count)),
    "untilStep": lambda start, stop, step: afford(items=abs(stop - start) // max(abs(step), 1)),
    "seq": lambda *ends: afford(items=abs(ends[-1] - (ends[0] if ends[1:] else 0)) if ends else 0),
    "round": lambda _, places, *__: afford(items=abs(places)),
}


def _bounded(function: Callable[..., Any], bound: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        bound(*arguments)
        return function(*arguments)

    return call


def _functions() -> dict[str, Callable[..., Any]]:
    functions = {name: each for name, each in hermetic_text_func_map().items() if not name.startswith(_LEFT_OUT)}
    functions |= {name: _bounded(functions[name], bound) for name, bound in _BOUNDS.items()}
    functions |= {prefix + name: each for prefix in ("regex", "mustRegex") for name, each in _PATTERNS.items()}
    return {f"sprig_{name}": each for name, each in functions.items()}


SPRIG = _functions()
