"""Functions that write values as text, and read them back."""

import base64
import csv
import io
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus

from yurt.jobspec.limits import Budget, check_items
from yurt.jobspec.number import parse_number
from yurt.jobspec.values import List, as_text, pairs

# Go's encoder keeps JSON safe to put in a web page.
_WEB_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029\b\f"}
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | _WEB_ESCAPES
_JSON_ESCAPES |= {ord(char): f"\\{letter}" for char, letter in zip('\n\r\t"\\', 'nrt"\\', strict=True)}


def jsonencode(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(jsonencode, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{jsonencode(key)}:{jsonencode(item)}" for key, item in pairs(value)) + "}"
    if isinstance(value, str):
        return f'"{value.translate(_JSON_ESCAPES)}"'
    return "null" if value is None else as_text(value)


def _jsondecode(text: str, *, budget: Budget) -> Any:
    def number(digits: str) -> Any:
        budget.step()
        return parse_number(digits)

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not JSON")

    check_items(text.count(","))
    # Unlike orjson, this decoder hands over a number's digits.
    return json.loads(text, parse_int=number, parse_float=number, parse_constant=refuse)


def _yamlencode(value: Any) -> str:
    from yurt.jobspec.functions import yaml_text

    return yaml_text.encode(value)


def _yamldecode(text: str, *, budget: Budget) -> Any:
    from yurt.jobspec.functions import yaml_text

    return yaml_text.decode(text, budget)


def _csvdecode(text: str) -> List:
    check_items(text.count(",") + text.count("\n"))
    try:
        rows = [row for row in csv.reader(io.StringIO(text), strict=True) if row]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not rows or len(set(rows[0])) < len(rows[0]):
        raise ValueError("the first line must give each column a name of its own")
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise ValueError(f"row {number} has {len(row)} fields, and the first has {len(rows[0])}")
    return List(dict(zip(rows[0], row, strict=True)) for row in rows[1:])


def _base64encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def from_base64(text: str) -> bytes:
    return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)


def _base64decode(text: str) -> str:
    try:
        return from_base64(text).decode()
    except UnicodeDecodeError:
        raise ValueError("the result is not UTF-8 text") from None


def _urlencode(text: str) -> str:
    return quote_plus(text)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "base64decode": _base64decode, "base64encode": _base64encode, "csvdecode": _csvdecode, "jsondecode": _jsondecode,
    "jsonencode": jsonencode, "urlencode": _urlencode, "yamldecode": _yamldecode, "yamlencode": _yamlencode,
}  # fmt: skip
