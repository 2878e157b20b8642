"""Functions on paths and files. One that takes `folder` sees the machine, so a server never calls it."""

import base64
import posixpath
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from yurt.jobspec.limits import MAX_ITEMS, MAX_TEXT, check_text
from yurt.jobspec.values import Set, describe, set_of

_MAX_ALTERNATIVES = 1000


def _basename(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or ("/" if path else ".")


def _dirname(path: str) -> str:
    return posixpath.normpath(posixpath.dirname(path))


def _abspath(path: str, *, folder: Path) -> str:
    return posixpath.abspath(folder / path)


def _pathexpand(path: str, *, folder: Path) -> str:
    if not path.startswith("~"):
        return path
    if path[1:2] not in ("", "/"):
        raise ValueError("only your own home folder can be expanded")
    return posixpath.normpath(posixpath.expanduser(path))


def _is_file(path: str, *, folder: Path) -> bool:
    file = folder / _pathexpand(path, folder=folder)
    try:
        if file.exists() and not file.is_file():
            raise ValueError(f"{describe(path)} is not a regular file")
        return file.exists()
    except OSError as error:
        raise ValueError(f"{describe(path)}: {error.strerror}") from None


def _read(path: str, folder: Path) -> bytes:
    if not _is_file(path, folder=folder):
        raise ValueError(f"there is no file {describe(path)} in {folder.absolute()}")
    try:
        with (folder / _pathexpand(path, folder=folder)).open("rb") as file:
            data = file.read(MAX_TEXT + 1)
    except OSError as error:
        raise ValueError(f"{describe(path)}: {error.strerror}") from None
    check_text(len(data))
    return data


def _file(path: str, *, folder: Path) -> str:
    try:
        return _read(path, folder).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{describe(path)} is not UTF-8 text; filebase64 reads any file") from None


def _filebase64(path: str, *, folder: Path) -> str:
    return base64.b64encode(_read(path, folder)).decode()


def _fileset(path: str, pattern: str, *, folder: Path) -> Set:
    import bracex
    from wcmatch import glob

    try:  # wcmatch could expand the braces, but its error for too many has no public name
        patterns = bracex.expand(pattern, keep_escapes=True, limit=_MAX_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise ValueError("the pattern has too many alternatives") from None
    found = glob.iglob(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.NODIR, root_dir=folder / path, limit=0)
    return set_of(map(posixpath.normpath, islice(found, MAX_ITEMS + 1)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abspath": _abspath, "basename": _basename, "dirname": _dirname, "file": _file, "filebase64": _filebase64,
    "fileexists": _is_file, "fileset": _fileset, "pathexpand": _pathexpand,
}  # fmt: skip
