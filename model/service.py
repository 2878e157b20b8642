"""A service that a running allocation offers, as others look it up."""

from yurt.model.record import Record


class Registration(Record, frozen=True, kw_only=True):
    id: str
    service_name: str
    namespace: str
    job_id: str
    alloc_id: str
    node_id: str
    datacenter: str
    address: str
    port: int
    tags: tuple[str, ...] = ()
    create_index: int = 0
    modify_index: int = 0
