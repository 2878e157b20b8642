"""A variable: a few named strings under a path, which are stored only encrypted."""

import re
from collections.abc import Mapping

from yurt.model.errors import Invalid
from yurt.model.record import Record

MAX_VARIABLE_BYTES = 64 * 1024


class Variable(Record, frozen=True, kw_only=True):
    namespace: str
    path: str
    key_id: str = ""
    sealed: bytes = b""
    create_index: int = 0
    modify_index: int = 0
    create_time_ns: int = 0
    modify_time_ns: int = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.path


def check_variable(namespace: str, path: str, items: Mapping[str, str]) -> None:
    if namespace == "*":
        raise Invalid("a variable needs one namespace, not the wildcard")
    if not re.fullmatch(r"[\w~/-]{1,128}", path, re.ASCII):
        raise Invalid(f'invalid path "{path}": use up to 128 letters, digits, "-", "_", "~" and "/"')
    if path.split("/")[0] == "nomad" and not re.fullmatch(r"nomad/(jobs(/.*)?|job-templates/[^/]+)", path):
        raise Invalid('under "nomad/", only "nomad/jobs" and "nomad/job-templates/NAME" may be used')
    if not items:
        raise Invalid("the variable is missing its items: it needs at least one")
    if (size := sum(len(name.encode()) + len(value.encode()) for name, value in items.items())) > MAX_VARIABLE_BYTES:
        raise Invalid(f"variables are limited to 64KiB in total size, and this one has {size} bytes")
