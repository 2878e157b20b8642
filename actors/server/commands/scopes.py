"""Making and deleting namespaces and node pools."""

from yurt.actors.server.commands.command import Command, upsert
from yurt.model.errors import Invalid
from yurt.model.job.spec import DEFAULT_NAMESPACE
from yurt.model.scopes import BUILT_IN_POOLS, Namespace, Pool, check_naming
from yurt.state.transaction import Transaction


class PutNamespace(Command[None], frozen=True):
    namespace: Namespace

    def apply(self, tx: Transaction) -> None:
        check_naming("namespace", self.namespace.name, self.namespace.description)
        if self.namespace.quota:
            raise Invalid("quotas are not supported")
        upsert(tx, tx.state.namespaces, self.namespace)


class DeleteNamespace(Command[None], frozen=True):
    name: str

    def apply(self, tx: Transaction) -> None:
        if self.name == DEFAULT_NAMESPACE:
            raise Invalid("the default namespace cannot be deleted")
        for job in tx.state.jobs:
            if job.namespace == self.name and job.status != "dead":
                raise Invalid(f'the namespace "{self.name}" has non-terminal jobs, such as "{job.id}"')
        for variable in tx.state.variables_by_namespace[self.name] if self.name in tx.state.namespaces else ():
            raise Invalid(f'the namespace "{self.name}" has variables, such as "{variable.path}"')
        for volume in (each for each in tx.state.volumes if each.namespace == self.name):
            raise Invalid(f'the namespace "{self.name}" has volumes, such as "{volume.id}"')
        tx.delete(tx.state.namespaces, self.name)


class PutPool(Command[None], frozen=True):
    pool: Pool

    def apply(self, tx: Transaction) -> None:
        check_naming("node pool", self.pool.name, self.pool.description)
        _refuse_built_in(self.pool.name)
        upsert(tx, tx.state.pools, self.pool)


class DeletePool(Command[None], frozen=True):
    name: str

    def apply(self, tx: Transaction) -> None:
        _refuse_built_in(self.name)
        if any(node.node_pool == self.name for node in tx.state.nodes):
            raise Invalid(f'the node pool "{self.name}" has nodes')
        if any(job.node_pool == self.name and job.status != "dead" for job in tx.state.jobs):
            raise Invalid(f'the node pool "{self.name}" has non-terminal jobs')
        tx.delete(tx.state.pools, tx.state.pools[self.name].name)


def _refuse_built_in(pool: str) -> None:
    if pool in BUILT_IN_POOLS:
        raise Invalid(f'the built-in node pool "{pool}" cannot be changed')
