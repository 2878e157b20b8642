"""Writing and deleting variables, with check-and-set."""

from typing import NamedTuple

from yurt.actors.server.commands.command import Command, upsert
from yurt.model.variable import Variable
from yurt.state.transaction import Transaction


class Swap(NamedTuple):
    succeeded: bool
    current: Variable | None


class SwapVariable(Command[Swap], frozen=True):
    """With no variable, it deletes. `only_if_index` 0 means that there must be none yet."""

    key: tuple[str, str]
    variable: Variable | None
    only_if_index: int | None = None

    def apply(self, tx: Transaction) -> Swap:
        table = tx.state.variables
        current = table.get(self.key)
        if self.only_if_index not in (None, current.modify_index if current else 0):
            return Swap(False, current)
        if self.variable:
            return Swap(True, upsert(tx, table, self.variable))
        tx.delete(table, self.key)
        return Swap(True, None)
