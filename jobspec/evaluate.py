"""Working out the value of an expression, and converting values as HCL does."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from yurt.jobspec import syntax
from yurt.jobspec.source import Place
from yurt.jobspec.syntax import Expression
from yurt.model.errors import did_you_mean

Scope = Mapping[str, Any]

_MAX_TEXT = 16 * 2**20
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "%": math.fmod,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def evaluate(expression: Expression, scope: Scope) -> Any:
    """A name that is not in the scope, such as `NOMAD_PORT_http` or `attr.kernel.name`, is left for the node."""
    match expression:
        case syntax.Literal(value=value):
            return value
        case syntax.Template(place, parts):
            texts = [part if isinstance(part, str) else as_text(evaluate(part, scope), part.place) for part in parts]
            if sum(map(len, texts)) > _MAX_TEXT:
                raise place.error("this string is longer than 16 MiB")
            return "".join(texts)
        case syntax.Sequence(items=items):
            return [evaluate(item, scope) for item in items]
        case syntax.Mapping(items=pairs):
            return {as_text(evaluate(key, scope), key.place): evaluate(value, scope) for key, value in pairs}
        case syntax.Name(name=name):
            return scope.get(name, f"${{{name}}}")
        case syntax.Member(place, end=end) if _is_left_for_the_node(expression, scope):
            return f"${{{place.source.text[place.offset : end]}}}"
        case syntax.Member(owner=owner, key=key):
            return _member(evaluate(owner, scope), evaluate(key, scope), key.place)
    assert isinstance(expression, syntax.Operation)
    return _operate(expression, scope)


def _is_left_for_the_node(expression: Expression, scope: Scope) -> bool:
    while isinstance(expression, syntax.Member):
        expression = expression.owner
    return isinstance(expression, syntax.Name) and expression.name not in scope


def _member(owner: Any, key: Any, place: Place) -> Any:
    if isinstance(owner, Mapping):
        if (name := as_text(key, place)) not in owner:
            raise place.error(f'there is no "{name}" here{did_you_mean(name, owner)}')
        return owner[name]
    if not isinstance(owner, list):
        raise place.error(f"{describe(owner)} has no members")
    if not 0 <= (position := as_integer(key, place)) < len(owner):
        raise place.error(f"a list of {len(owner)} has no item {position}")
    return owner[position]


def _operate(operation: syntax.Operation, scope: Scope) -> Any:
    name, (first, *others) = operation.operator, operation.operands
    left = evaluate(first, scope)
    if name == "?":
        return evaluate(others[0] if as_bool(left, first.place) else others[1], scope)
    if not others:
        return not as_bool(left, first.place) if name == "!" else -as_number(left, first.place)
    right = evaluate(others[0], scope)
    if name in ("==", "!="):
        return (left == right and isinstance(left, bool) == isinstance(right, bool)) == (name == "==")
    if name in ("&&", "||"):
        return (all if name == "&&" else any)([as_bool(left, first.place), as_bool(right, others[0].place)])
    left, right = as_number(left, first.place), as_number(right, others[0].place)
    if name in ("/", "%") and not right:
        raise operation.place.error("this divides by zero")
    if abs(result := _ARITHMETIC[name](left, right)) >= 2**63:
        raise operation.place.error("the result is too large")
    return int(result) if isinstance(result, float) and result.is_integer() else result


def describe(value: object) -> str:
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a map"
    return "null" if value is None else f'"{value:.60}"' if isinstance(value, str) else str(value).lower()


def as_text(value: object, place: Place, what: str = "this") -> str:
    if isinstance(value, bool | int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()
    if not isinstance(value, str):
        raise place.error(f"{what} must be a string, not {describe(value)}")
    return value


def as_number(value: object, place: Place, what: str = "this") -> int | float:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(value) if found[1] else int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise place.error(f"{what} must be a number, not {describe(value)}")
    return value


def as_integer(value: object, place: Place, what: str = "this") -> int:
    number = as_number(value, place, what)
    if number != int(number) or abs(number) >= 2**63:
        raise place.error(f"{what} must be a whole number of at most 18 digits, not {describe(value)}")
    return int(number)


def as_bool(value: object, place: Place, what: str = "this") -> bool:
    if not isinstance(value, bool) and value not in ("true", "false"):
        raise place.error(f"{what} must be true or false, not {describe(value)}")
    return value is True or value == "true"
