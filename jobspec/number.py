"""HCL's numbers: binary floating point with 512 bits of precision, so that 0.1 + 0.2 reads as 0.3.

A whole number is an `int`, and any other a `Fraction`. Only `pow` and `log` give a `float`, which has fewer digits.
"""

import re
from bisect import bisect_left
from decimal import Context, Decimal
from fractions import Fraction

from yurt.jobspec.limits import TooLarge

Number = int | Fraction | float

_PRECISION_BITS = 512
_MOST_DIGITS = 160
"""Enough to tell any two numbers apart."""
_MAX_EXPONENT = 300
_LARGEST = 10**_MAX_EXPONENT
_WRITTEN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE]([-+]?[0-9]+))?")
_OUT_OF_RANGE = f"this number is too large or too small; the limits are 1e{_MAX_EXPONENT} and 1e-{_MAX_EXPONENT}"


def is_number(value: object) -> bool:
    return type(value) in (int, Fraction, float)


def parse_number(text: str) -> Number | None:
    if not (found := _WRITTEN.fullmatch(text)):
        return None
    if len(text) > 2 * _MAX_EXPONENT or abs(int(found[1] or 0)) > 3 * _MAX_EXPONENT:
        raise TooLarge(_OUT_OF_RANGE)
    return rounded(int(text) if text.isdigit() else Fraction(text))


def rounded(exact: int | Fraction) -> int | Fraction:
    if isinstance(exact, int) and exact.bit_length() <= _PRECISION_BITS:
        return exact
    if abs(exact) > _LARGEST or 0 < abs(exact) * _LARGEST < 1:
        raise TooLarge(_OUT_OF_RANGE)
    nearest = _nearest(Fraction(exact))
    return nearest.numerator if nearest.denominator == 1 else nearest


def _nearest(exact: Fraction) -> Fraction:
    scale = Fraction(2) ** (_PRECISION_BITS - exact.numerator.bit_length() + exact.denominator.bit_length())
    if abs(exact) * scale >= 2**_PRECISION_BITS:
        scale /= 2
    return round(exact * scale) / scale


def to_decimal(number: Number, digits: int) -> Decimal:
    return Context(prec=digits).divide(*map(Decimal, number.as_integer_ratio()))


def shortest(number: Number) -> Decimal:
    """With the fewest digits that read back as the same number."""
    if isinstance(number, float):
        return Decimal(repr(number))
    if isinstance(number, int) and number.bit_length() <= _PRECISION_BITS:
        return Decimal(number)
    counts = range(1, _MOST_DIGITS)
    enough = bisect_left(counts, True, key=lambda digits: _nearest(Fraction(to_decimal(number, digits))) == number)
    return to_decimal(number, counts[enough])


def number_text(number: Number) -> str:
    return f"{shortest(number):f}".removesuffix(".0")
