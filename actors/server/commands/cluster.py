"""Changes to the cluster as a whole."""

from msgspec.structs import replace

from yurt.actors.server.commands.command import Command
from yurt.model.errors import Invalid
from yurt.model.settings import ALGORITHMS, SchedulerConfig
from yurt.state.rollup import recount
from yurt.state.store import State
from yurt.state.transaction import Transaction


class ConfigureScheduler(Command[bool], frozen=True):
    """Answered with whether it was stored."""

    config: SchedulerConfig
    only_if_index: int | None = None

    def apply(self, tx: Transaction) -> bool:
        if self.config.scheduler_algorithm not in ALGORITHMS:
            raise Invalid(
                f'the scheduler algorithm must be "binpack" or "spread", not "{self.config.scheduler_algorithm}"'
            )
        current = tx.state.scheduler_config
        if self.only_if_index not in (None, current.modify_index):
            return False
        tx.put(tx.state.settings, replace(self.config, create_index=current.create_index))
        return True


class RecountSummaries(Command[None], frozen=True):
    def apply(self, tx: Transaction) -> None:
        recount(tx)


class DeleteService(Command[None], frozen=True):
    registration_id: str

    def apply(self, tx: Transaction) -> None:
        tx.delete(tx.state.services, tx.state.services[self.registration_id].id)


class Restore(Command[None], frozen=True):
    """Replace everything with a snapshot's records, in one commit. The index only ever goes up."""

    saved: State

    def apply(self, tx: Transaction) -> None:
        tx.commit.index, tx.commit.is_restore = max(tx.index, self.saved.index + 1), True
        for name, table in tx.state.tables.items():
            for key in [table.key_of(record) for record in table]:
                tx.delete(table, key)
            for record in self.saved.tables[name]:
                tx.set(table, table.key_of(record), record)
