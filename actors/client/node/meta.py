"""A node's metadata: what its config says, overlaid with what operators have changed since."""

import re
from collections.abc import Mapping
from pathlib import Path

import orjson

from yurt.model.errors import Invalid
from yurt.model.wire.decode import Json
from yurt.runtime.errors import Unavailable
from yurt.runtime.files import write_whole

_KEY = re.compile(r"[^\W\d][\w-]*(\.[\w-]+)*")


class Metadata:
    def __init__(self, static: Mapping[str, str], file: Path | None) -> None:
        self._static, self._file = dict(static), file
        self._dynamic: dict[str, str | None] = orjson.loads(file.read_bytes()) if file and file.exists() else {}

    @property
    def effective(self) -> dict[str, str]:
        return {key: value for key, value in (self._static | self._dynamic).items() if value is not None}

    def describe(self) -> Json:
        return {"Meta": self.effective, "Dynamic": dict(self._dynamic), "Static": self._static}

    def change(self, changes: Mapping[str, str | None]) -> None:
        for key in changes:
            if not _KEY.fullmatch(key):
                raise Invalid(f'"{key}" is not a valid metadata key: it must be names with dots between them')
        merged = self._dynamic | dict(changes)
        dynamic = {key: value for key, value in merged.items() if value is not None or key in self._static}
        if self._file:
            try:
                write_whole(self._file, orjson.dumps(dynamic))
            except OSError as error:
                raise Unavailable(f"cannot store the node's metadata: {error}") from error
        self._dynamic = dynamic
