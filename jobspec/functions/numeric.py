"""Functions on numbers."""

import math
import string
from collections.abc import Callable
from typing import Any

from yurt.jobspec.number import Number, rounded
from yurt.jobspec.values import describe

_DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase


def _abs(number: Number) -> Number:
    return -number if number < 0 else number


def _ceil(number: Number) -> int:
    return math.ceil(number)


def _floor(number: Number) -> int:
    return math.floor(number)


def _max(first: Number, *others: Number) -> Number:
    return max((first, *others))


def _min(first: Number, *others: Number) -> Number:
    return min((first, *others))


def _signum(number: int) -> int:
    return (number > 0) - (number < 0)


def _log(number: Number, base: Number) -> float:
    if number <= 0 or base <= 0 or float(base) == 1:
        raise ValueError("the number and the base must be positive, and the base cannot be 1")
    return math.log(number) / math.log(base)


def _pow(number: Number, power: Number) -> float:
    try:
        return math.pow(number, power)
    except (ValueError, OverflowError):
        raise ValueError("the result is too large, or is not a real number") from None


def _parseint(text: object, base: int) -> Number:
    if not isinstance(text, str):
        raise ValueError(f"it reads a string, not {describe(text)}")
    if not 2 <= base <= len(_DIGITS):
        raise ValueError(f"the base must be from 2 to {len(_DIGITS)}")
    digits = text[1:] if text.startswith(("-", "+")) else text
    digits = digits.lower() if base <= 36 else digits
    if not digits or not set(digits) <= set(_DIGITS[:base]):
        raise ValueError(f"{describe(text)} is not a whole number in base {base}")
    number: Number = 0
    for digit in digits.lstrip("0"):
        number = rounded(int(number) * base + _DIGITS.index(digit))
    return -number if text.startswith("-") else number


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": _abs, "ceil": _ceil, "floor": _floor, "log": _log, "max": _max, "min": _min, "parseint": _parseint,
    "pow": _pow, "signum": _signum,
}  # fmt: skip
