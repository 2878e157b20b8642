"""Changes to the cluster as a whole."""

from msgspec.structs import replace

from yurt.actors.server.commands.command import Command
from yurt.model.errors import Invalid
from yurt.model.settings import ALGORITHMS, Lineage, SchedulerConfig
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
        cluster_ids = self._cluster_ids(tx.state)
        for table in (each for each in tx.state.tables.values() if each is not tx.state.lineage):
            for key in [table.key_of(record) for record in table]:
                tx.delete(table, key)
            for record in self.saved.tables[table.name]:
                tx.set(table, table.key_of(record), record)
        tx.put(tx.state.lineage, Lineage(ids=cluster_ids))

    def _cluster_ids(self, state: State) -> tuple[str, ...]:
        """Nodes that joined a new server before its restore are welcome after it, unless they have work to lose."""
        saved, own = self.saved.cluster_ids, state.cluster_ids
        if saved and set(saved).isdisjoint(own) and state.live_allocs_by_job.keys():
            return saved
        return tuple(dict.fromkeys((*saved, *own)))
