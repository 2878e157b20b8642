"""Where commits become durable."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import anyio.lowlevel

from yurt.runtime.errors import Unavailable


class StorageError(Unavailable):
    """The journal cannot be read or written."""


class InDoubt(StorageError):
    """A change may or may not have been stored, and only the next leader can tell."""


class Stored(NamedTuple):
    boot: int
    """How often the journal has been opened, this time included."""
    snapshot: list[bytes]
    log: list[bytes]


class Journal(Protocol):
    async def open(self) -> Stored: ...

    async def append(self, index: int, entry: bytes, *, after: int) -> None:
        """Store the commits up to `index`, whole or not at all.

        Anything past `after` is dropped first: it is left from an append that was reported as failed. A journal that
        cannot do that raises `InDoubt`, and takes no more appends.
        """

    async def compact(self, index: int, snapshot: Iterable[bytes]) -> None:
        """Replace everything up to `index` with a snapshot. Appends go on meanwhile."""

    async def close(self) -> None: ...


class MemoryJournal:
    """Outlives a server, but not the process."""

    def __init__(self) -> None:
        self._boots = 0
        self._snapshot: list[bytes] = []
        self._log: list[tuple[int, bytes]] = []

    async def open(self) -> Stored:
        self._boots += 1
        return Stored(self._boots, self._snapshot, [entry for _, entry in self._log])

    async def append(self, index: int, entry: bytes, *, after: int) -> None:
        while self._log and self._log[-1][0] > after:
            self._log.pop()
        self._log.append((index, entry))

    async def compact(self, index: int, snapshot: Iterable[bytes]) -> None:
        parts = []
        for part in snapshot:
            parts.append(part)
            await anyio.lowlevel.checkpoint()
        self._snapshot, self._log = parts, [each for each in self._log if each[0] > index]

    async def close(self) -> None:
        """There is nothing to let go of."""
