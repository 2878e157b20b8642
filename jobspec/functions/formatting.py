"""`format` and `formatlist`, with the verbs of Go's printf."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from yurt.jobspec.functions.encoding import jsonencode
from yurt.jobspec.functions.text import characters
from yurt.jobspec.limits import TooLarge, check_items, check_text
from yurt.jobspec.number import Number, is_number, shortest, to_decimal
from yurt.jobspec.values import List, Unsuitable, as_bool, as_number, as_text

MAX_WIDTH = 10_000

_VERB = re.compile(r"%([-+# 0]*+)([0-9]*+)(?:\.([0-9]*+))?(?:\[([0-9]{1,9})\])?(.?)", re.DOTALL)
_BASE_PREFIXES = {"d": "", "b": "0b", "o": "0", "x": "0x", "X": "0X"}
_ALL_DIGITS = 2000


class _Verb(NamedTuple):
    letter: str
    flags: str
    width: int
    precision: int | None


def _format(spec: str, *values: Any) -> str:
    position = used = length = 0

    def replacement(found: re.Match[str]) -> str:
        nonlocal position, used, length
        if found[0] == "%%":
            return "%"
        position = int(found[4]) if found[4] else position + 1
        if not 1 <= position <= len(values):
            raise ValueError(f'"{found[0]:.20}" needs value number {position}, and there are {len(values)}')
        used = max(used, position)
        verb = _Verb(found[5], found[1], _size(found[2]), None if found[3] is None else _size(found[3]))
        try:
            text = _formatted(values[position - 1], verb)
        except Unsuitable as error:
            raise ValueError(f'the value for "{found[0]:.20}" {error}') from None
        check_text(length := length + len(text))
        return text

    check_items(spec.count("%"))
    result = _VERB.sub(replacement, spec)
    if used < len(values):
        raise ValueError(f"the format uses {used} of the {len(values)} values")
    return result


def _size(digits: str) -> int:
    if len(digits) > 9 or int(digits or 0) > MAX_WIDTH:
        raise TooLarge(f"a width or precision cannot be more than the limit of {MAX_WIDTH:,}")
    return int(digits or 0)


def _formatted(value: Any, verb: _Verb) -> str:
    match verb.letter:
        case "v" if "#" not in verb.flags and is_number(value):
            sign = "-" if value < 0 else ""
            return _padded(sign + _general(abs(value), None), verb)
        case "v":
            return _padded(value if isinstance(value, str) and "#" not in verb.flags else jsonencode(value), verb)
        case "t":
            return as_text(as_bool(value))
        case "s" | "q":
            text = "".join(characters(as_text(value))[: verb.precision]) if verb.precision else as_text(value)
            return _padded(text if verb.letter == "s" else jsonencode(text), verb)
        case "d" | "b" | "o" | "x" | "X":
            return _integer(as_number(value), verb)
        case "e" | "E" | "f" | "g" | "G":
            return _real(as_number(value), verb)
    raise ValueError(f'there is no verb "%{verb.letter}"; for a percent sign, write %%')


def _padded(text: str, verb: _Verb) -> str:
    padding = ("0" if "0" in verb.flags else " ") * (verb.width and verb.width - len(characters(text)))
    return text + padding if "-" in verb.flags else padding + text


def _signed(number: Number, prefix: str, digits: str, verb: _Verb) -> str:
    head = ("-" if number < 0 else "+" if "+" in verb.flags else " " if " " in verb.flags else "") + prefix
    if "-" in verb.flags:
        return (head + digits).ljust(verb.width)
    return head + digits.rjust(verb.width - len(head), "0") if "0" in verb.flags else (head + digits).rjust(verb.width)


def _integer(number: Number, verb: _Verb) -> str:
    if number != int(number):
        raise Unsuitable("a whole number", number)
    digits = format(abs(int(number)), verb.letter).zfill(verb.precision or 0)
    if verb.precision is not None:
        verb = verb._replace(flags=verb.flags.replace("0", ""))
    return _signed(number, _BASE_PREFIXES[verb.letter] if "#" in verb.flags else "", digits, verb)


def _real(number: Number, verb: _Verb) -> str:
    size = -number if number < 0 else number
    precision = 6 if verb.precision is None else verb.precision
    if verb.letter == "f":
        digits = f"{to_decimal(size, _ALL_DIGITS):.{precision}f}"
    elif verb.letter in "eE":
        digits = _scientific(to_decimal(size, _ALL_DIGITS), precision)
    else:
        digits = _general(size, verb.precision)
    return _signed(number, "", digits.upper() if verb.letter.isupper() else digits, verb)


def _scientific(number: Decimal, precision: int) -> str:
    mantissa, _, exponent = f"{number:.{precision}e}".partition("e")
    return f"{mantissa}e{int(exponent) if number else 0:+03d}"


def _general(size: Number, precision: int | None) -> str:
    """Plain, unless the exponent is large or small."""
    number = shortest(size) if precision is None else to_decimal(size, precision or 1)
    if number and not -4 <= number.adjusted() < (6 if precision is None else precision or 1):
        return _scientific(number, len("".join(map(str, number.as_tuple().digits)).rstrip("0")) - 1)
    plain = f"{number:f}"
    return plain.rstrip("0").removesuffix(".") if "." in plain else plain


def _formatlist(spec: str, *values: Any) -> List:
    """A value that is not a list is used for every item."""
    lengths = {len(value) for value in values if isinstance(value, list)} or {1}
    if len(lengths) > 1:
        raise ValueError("the lists must be of one length")
    count, results, length = lengths.pop(), List(), 0
    check_items(count * max(spec.count("%"), len(values)))
    for position in range(count):
        results.append(_format(spec, *(value[position] if isinstance(value, list) else value for value in values)))
        check_text(length := length + len(results[-1]))
    return results


FUNCTIONS: dict[str, Callable[..., Any]] = {"format": _format, "formatlist": _formatlist}
