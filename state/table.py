"""Tables and secondary indexes. Their public methods only read; a `Transaction` writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from yurt.model.errors import NotFound
from yurt.model.record import Record

K = TypeVar("K", bound=Hashable)
R = TypeVar("R", bound=Record)


class Table(Generic[K, R]):
    def __init__(self, name: str, kind: type[R], key_of: Callable[[R], K]) -> None:
        self.name, self.kind, self.key_of = name, kind, key_of
        self._rows: dict[K, R] = {}
        self._changed_at = 0
        self._indexes: list[Index[Any, R]] = []
        self._observer: Callable[[R | None, R | None], None] | None = None
        self.get = self._rows.get

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[R]:
        return iter(self._rows.values())

    def __contains__(self, key: K) -> bool:
        return key in self._rows

    def __getitem__(self, key: K) -> R:
        try:
            return self._rows[key]
        except KeyError:
            raise NotFound(f'{self.name} "{key[1] if isinstance(key, tuple) else key}" not found') from None

    def changed_at(self, key: K | None) -> int:
        """The index of the last commit that may have changed this row, or with None any row."""
        return getattr(None if key is None else self._rows.get(key), "modify_index", self._changed_at)

    def _set(self, key: K, new: R | None, index: int) -> R | None:
        old = self._rows.get(key)
        if new is not None:
            self._rows[key] = new
        elif old is not None:
            del self._rows[key]
        self._changed_at = index
        for each in self._indexes:
            each._move(key, old, new, index)
        if self._observer:
            self._observer(old, new)
        return old

    def _insert(self, rows: Mapping[K, R], index: int) -> None:
        """Many rows, none of which is there yet."""
        self._rows.update(rows)
        self._changed_at = index
        for each in self._indexes:
            each._insert(rows, index)
        if observer := self._observer:
            for record in rows.values():
                observer(None, record)


class Index(Generic[K, R]):
    """A table's rows in groups. A row for which `key_of` gives None is in no group."""

    def __init__(self, table: Table[Any, R], key_of: Callable[[R], K | None]) -> None:
        self.table, self.key_of = table, key_of
        self._groups: dict[K, dict[Hashable, R]] = {}
        self._changed_at: dict[K, int] = {}
        table._indexes.append(self)

    def __contains__(self, key: K) -> bool:
        return key in self._groups

    def __getitem__(self, key: K) -> Collection[R]:
        group = self._groups.get(key)
        return group.values() if group else ()

    def keys(self) -> Collection[K]:
        return self._groups.keys()

    def changed_at(self, key: K) -> int:
        return self._changed_at.get(key) or self.table.changed_at(None)

    def _move(self, row: Hashable, old: R | None, new: R | None, index: int) -> None:
        before = None if old is None else self.key_of(old)
        after = None if new is None else self.key_of(new)
        if before is not None and before != after:
            del self._groups[before][row]
            self._changed_at[before] = index
            if not self._groups[before]:
                del self._groups[before], self._changed_at[before]
        if after is not None and new is not None:
            self._groups.setdefault(after, {})[row] = new
            self._changed_at[after] = index

    def _insert(self, rows: Mapping[Any, R], index: int) -> None:
        last, group = None, dict[Hashable, R]()
        for (row, record), key in zip(rows.items(), map(self.key_of, rows.values()), strict=True):
            if key is not None:
                if key != last:
                    last, group, self._changed_at[key] = key, self._groups.setdefault(key, {}), index
                group[row] = record


class Topic(NamedTuple):
    """What a blocking query waits on: a table, one of its rows, or one group of an index."""

    source: Table[Any, Any] | Index[Any, Any]
    key: Hashable = None

    @property
    def changed_at(self) -> int:
        return self.source.changed_at(self.key)
