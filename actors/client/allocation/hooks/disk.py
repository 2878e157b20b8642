"""Preparing an allocation's folder, with what a sticky or migrating ephemeral disk carries over into it."""

import contextlib
import logging
import os
import shutil
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from yurt.actors.client.allocation import folders
from yurt.actors.client.context import NodeContext
from yurt.actors.rpc.link import FetchDisk
from yurt.actors.rpc.requests import CHUNK_BYTES
from yurt.model.allocation import Allocation
from yurt.model.errors import NotFound
from yurt.runtime.dispatcher import Dispatcher
from yurt.runtime.errors import Unavailable, YurtError
from yurt.runtime.messages import Message

log = logging.getLogger("yurt")

_ARCHIVE = ".disk.tar"
_INHERITED = ".inherited"


class Built(Message, frozen=True):
    error: str = ""


async def prepare(context: NodeContext, alloc: Allocation, runtime: Dispatcher) -> Built:
    folder, disk = context.folder(alloc.id), alloc.group.ephemeral_disk
    try:
        if alloc.previous_allocation and (disk.sticky or disk.migrate):
            await _inherit(context, alloc, runtime)
        await runtime.in_thread(partial(folders.build, folder, alloc))
    except OSError as error:
        return Built(f"cannot make the allocation's folder: {error}")
    return Built()


async def _inherit(context: NodeContext, alloc: Allocation, runtime: Dispatcher) -> None:
    """As in Nomad, this is done if it can be: the allocation starts either way."""
    folder, previous = context.folder(alloc.id), context.folder(alloc.previous_allocation)
    if await runtime.in_thread((folder / _INHERITED).exists):
        return
    await runtime.in_thread(partial(folder.mkdir, parents=True, exist_ok=True))
    try:
        if await runtime.in_thread(previous.is_dir):
            await runtime.in_thread(partial(_move, previous, folder, alloc))
        elif alloc.group.ephemeral_disk.migrate:
            with tempfile.TemporaryFile(dir=folder) as archive:
                await _download(context, alloc, runtime, archive)
                await runtime.in_thread(partial(_unpack, archive, folder, alloc))
    except (YurtError, OSError, tarfile.TarError) as error:
        log.warning("allocation %s starts without the data of %s: %s", alloc.id, alloc.previous_allocation, error)
    await runtime.in_thread((folder / _INHERITED).touch)


async def _download(context: NodeContext, alloc: Allocation, runtime: Dispatcher, archive: IO[bytes]) -> None:
    """A link that is down is waited for. Once the other node is given up for dead, the server says so."""
    import tenacity

    retrying = tenacity.AsyncRetrying(
        sleep=runtime.sleep, wait=tenacity.wait_fixed(1), retry=tenacity.retry_if_exception_type(Unavailable)
    )
    while True:
        piece = FetchDisk(alloc.node_id, alloc.previous_allocation, archive.tell())
        data: bytes = await retrying(context.server.ask, piece)
        if not data:
            return
        await runtime.in_thread(partial(archive.write, data))


def _carried(alloc: Allocation) -> list[str]:
    return ["alloc/data", *(f"{task.name}/local" for task in alloc.group.tasks)]


def _real_folders(folder: Path, alloc: Allocation) -> list[str]:
    """A task may have put a link where a folder was."""
    return [
        part
        for part in _carried(alloc)
        if (folder / part).is_dir() and (folder / part).resolve() == folder.resolve() / part
    ]


def _move(previous: Path, folder: Path, alloc: Allocation) -> None:
    for part in _real_folders(previous, alloc):
        (folder / part).parent.mkdir(exist_ok=True)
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


def _unpack(file: IO[bytes], folder: Path, alloc: Allocation) -> None:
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
