"""The data of an ephemeral disk: moving it, packing it and unpacking it. Everything here blocks."""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path
from typing import IO

from yurt.actors.rpc.requests import CHUNK_BYTES
from yurt.model.allocation import Allocation
from yurt.model.errors import NotFound

_ARCHIVE = ".disk.tar"


def _carried(alloc: Allocation) -> list[str]:
    return ["alloc/data", *(f"{task.name}/local" for task in alloc.group.tasks)]


def _real_folders(folder: Path, alloc: Allocation) -> list[str]:
    """A task may have put a link where a folder was."""
    return [
        part
        for part in _carried(alloc)
        if (folder / part).is_dir() and (folder / part).resolve() == folder.resolve() / part
    ]


def move(previous: Path, folder: Path, alloc: Allocation) -> None:
    for part in _real_folders(previous, alloc):
        shutil.rmtree(folder / part)
        (previous / part).rename(folder / part)


def export(folder: Path, alloc: Allocation, offset: int) -> bytes:
    """A piece of the archive, which is made for the first and deleted after the last."""
    path = folder / _ARCHIVE
    try:
        if offset == 0:
            path.unlink(missing_ok=True)
            with tarfile.open(path, "x") as archive:
                for part in _real_folders(folder, alloc):
                    archive.add(folder / part, part)
        with path.open("rb") as file:
            file.seek(offset)
            if not (data := file.read(CHUNK_BYTES)):
                path.unlink()
            return data
    except OSError as error:
        raise NotFound(f"the data of allocation {alloc.id} cannot be read: {error}") from error


def unpack(file: IO[bytes], folder: Path, alloc: Allocation) -> None:
    """Only folders, files and links, and never through a link: so nothing can land outside."""
    file.seek(0)
    root = folder.resolve()
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            target = root / member.name
            if target.resolve() != target or not any(target.is_relative_to(root / part) for part in _carried(alloc)):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                target.mkdir(exist_ok=True)
            elif member.issym():
                target.symlink_to(member.linkname)
                continue
            elif content := archive.extractfile(member):
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
                os.utime(target, (member.mtime, member.mtime))
            else:
                continue
            with contextlib.suppress(PermissionError):
                os.chown(target, member.uid, member.gid)
            target.chmod(member.mode & 0o1777 | (0o700 if member.isdir() else 0))
