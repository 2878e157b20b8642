"""Small files that must survive a crash."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """After a crash, the file has either its old content or its new. Only its owner can read it."""
    make_folder(path.parent)
    fresh = path.with_name(f"{path.name}.new")
    with open(fresh, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)
    sync_folder(path.parent)


def make_folder(path: Path, mode: int = 0o777) -> None:
    """With any that are missing above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Syncing a file does not make its name durable."""
    try:
        folder = os.open(path, os.O_RDONLY)
    except PermissionError:  # one may write to a folder that one may not list
        return
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
