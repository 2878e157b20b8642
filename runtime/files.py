"""Small files that must survive a crash."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """After a crash, the file has either its old content or its new. Only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f"{path.name}.new")
    with open(fresh, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)
