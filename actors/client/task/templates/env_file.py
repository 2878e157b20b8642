"""The syntax of a template with `env = true`.

Each line is `NAME=value`, perhaps after `export`. A value is any run of bare text, 'literal text' and "text with
JSON's escapes". Outside quotes, `#` starts a comment, and white space at either end is dropped.
"""

import json
import re

from yurt.model.errors import Invalid

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]*")
_PART = re.compile(r"""(?P<bare>[^"'#]+)|'(?P<literal>[^']*)'|(?P<escaped>"(?>(?:[^"\\]+|\\.)*)")|#.*""")


def parse_env(content: bytes) -> dict[str, str]:
    """An error names the line but never shows it, since it may be a secret."""
    variables = {}
    for number, line in enumerate(content.decode("utf-8-sig", errors="replace").split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                name, value = _assignment(line)
            except ValueError as error:
                raise Invalid(f"error on line {number}: {error}") from None
            variables[name] = value
    return variables


def _assignment(line: str) -> tuple[str, str]:
    name, equals, text = line.partition("=")
    if not equals:
        raise ValueError("missing =")
    if not _NAME.fullmatch(name := name.removeprefix("export ").strip()):
        raise ValueError("a name must start with a letter or _, and hold only letters, digits and _ . / -")
    if "\0" in (value := _value(text.lstrip())):
        raise ValueError("a value cannot contain a null character")
    return name, value


def _value(text: str) -> str:
    parts, position = [], 0
    while position < len(text):
        if not (part := _PART.match(text, position)):
            raise ValueError("a quote is not closed")
        position = part.end()
        if part["bare"]:
            parts.append(part["bare"].rstrip() if text.startswith("#", position) else part["bare"])
        elif part["escaped"]:
            parts.append(_unescape(part["escaped"]))
        else:
            parts.append(part["literal"] or "")
    return "".join(parts)


def _unescape(quoted: str) -> str:
    try:
        text: str = json.loads(quoted, strict=False)
        text.encode()  # half of a surrogate pair is not text
    except ValueError:
        raise ValueError("an escape in double quotes is not valid") from None
    return text
