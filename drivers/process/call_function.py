"""The program that the `subprocess` driver runs for a `function`. It imports nothing of Yurt, so as to start fast."""

import functools
import importlib
import importlib.util
import json
import sys
from collections.abc import Coroutine
from pathlib import Path
from types import ModuleType
from typing import Any


def _load_script(path: str) -> ModuleType:
    """Under another name than `__main__`, so that the host program does not run again."""
    spec = importlib.util.spec_from_file_location("__yurt_main__", path)
    if spec is None or spec.loader is None:
        sys.exit(f"cannot import {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main(module: str, script: str | None, name: str, args: list[Any], kwargs: dict[str, Any], result_file: str) -> None:
    Path(result_file).unlink(missing_ok=True)
    owner: Any = _load_script(script) if script else importlib.import_module(module)
    result = functools.reduce(getattr, name.split("."), owner)(*args, **kwargs)
    if isinstance(result, Coroutine):
        import asyncio

        result = asyncio.run(result)
    try:
        Path(result_file).write_text(json.dumps(result))
    except (TypeError, ValueError) as error:
        sys.exit(f"the return value of {module}:{name} cannot be written as JSON: {error}")


if __name__ == "__main__":
    main(**json.loads(Path(sys.argv[1]).read_bytes()))
