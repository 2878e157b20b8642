"""Which nodes can give an allocation the volumes of its slot.

Unlike the rules in `feasibility`, these bind only new placements: a plugin that falls ill stops nothing that runs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from yurt.model.allocation import Allocation
from yurt.model.csi import Claim, CsiVolume, StorageKey, claim_on
from yurt.model.job.blocks import Volume
from yurt.model.job.spec import Group, Job
from yurt.scheduler.place.feasibility import Mask
from yurt.state import plugins
from yurt.state.store import State


class Obstacle(NamedTuple):
    reason: str
    allowed: Mask
    remedy: str
    rivals: Collection[Claim] = ()
    is_passing: bool = False
    """It goes when other work ends."""


def claims_of(state: State, alloc: Allocation) -> Iterator[Claim]:
    """Those that its placement makes."""
    for name, wanted in alloc.group.volumes.items():
        if wanted.type == "csi" and (volume := state.volumes.get((alloc.job.namespace, wanted.source_for(alloc.slot)))):
            yield claim_on(volume, wanted, name, alloc)


def has_own_volumes(group: Group) -> bool:
    """Whether it asks for any that `feasibility` does not deal with."""
    return any(each.type == "csi" or each.per_alloc for each in group.volumes.values())


def slots_to_try(state: State, job: Job, group: Group) -> list[int]:
    """Those that may be waiting for a node. Without `per_alloc`, one stands for all."""
    if not any(each.per_alloc for each in group.volumes.values()):
        return [0]
    current = (each for each in state.allocs_by_job[job.key] if each.job.job_modify_index == job.job_modify_index)
    served = (each for each in current if not each.is_terminal or each.finished_its_work)
    return sorted(set(range(group.count)) - {each.slot for each in served if each.group_name == group.name})


def might_serve(state: State, job: Job, group: Group, nodes: Mask, *, once_emptied: bool) -> bool:
    """Whether any of the nodes could give some waiting allocation its volumes."""
    volumes = Volumes(state)
    for slot in slots_to_try(state, job, group):
        masks = [each.allowed for each in volumes.obstacles(job, group, slot) if not (once_emptied and each.is_passing)]
        if np.all([nodes, *masks], axis=0).any():
            return True
    return False


class Volumes:
    """The claims in the state, with those of the placements that are being planned."""

    def __init__(self, state: State, placements: Iterable[Allocation] = ()) -> None:
        self._state = state
        self._planned: dict[StorageKey, list[Claim]] = defaultdict(list)
        self._planned_on: dict[str, set[StorageKey]] = defaultdict(set)
        for alloc in placements:
            self.take(alloc)

    def take(self, alloc: Allocation) -> None:
        for claim in claims_of(self._state, alloc):
            self._planned[claim.storage].append(claim)
            self._planned_on[claim.node_id].add(claim.storage)

    def obstacles(self, job: Job, group: Group, slot: int, heir_of: str = "") -> Iterator[Obstacle]:
        """An heir may be placed in spite of its predecessor's claim. It then waits for that to be released."""
        needed: set[StorageKey] = set()
        for wanted in group.volumes.values():
            source = wanted.source_for(slot)
            if wanted.type == "host":
                yield from [self._host_volume(source, wanted.read_only)] if wanted.per_alloc else ()
            elif (volume := self._state.volumes.get((job.namespace, source))) and not volume.is_being_deleted:
                needed.add(volume.storage)
                yield from self._everywhere(volume, wanted, heir_of)
                yield from self._by_node(volume, needed)
            else:
                remedy = f'Register the volume "{source}", with `yurt volume register` or `yurt volume create`.'
                yield Obstacle(f"missing CSI Volume {source}", self._only(()), remedy)

    def _host_volume(self, source: str, read_only: bool) -> Obstacle:
        offering = (node.id for node in self._state.nodes if node.offers_volume(source, read_only=read_only))
        return Obstacle(
            f"missing host volume {source}", self._only(offering), f'Give a node the host_volume "{source}".'
        )

    def _everywhere(self, volume: CsiVolume, wanted: Volume, heir_of: str) -> Iterator[Obstacle]:
        state, claim, nowhere = self._state, claim_on(volume, wanted), self._only(())
        if claim.capability not in volume.capabilities:
            reason = f"CSI volume {volume.id} does not offer {wanted.access_mode} access as a {wanted.attachment_mode}"
            yield Obstacle(reason, nowhere, "Ask for the modes of one of the volume's capability blocks.")
        claims = (*state.claims_by_storage[volume.storage], *self._planned[volume.storage])
        if rivals := [each for each in claims if each.alloc_id != heir_of and each.excludes(claim)]:
            reason = (
                f"CSI volume {volume.id} has exhausted its available {'reader' if claim.read_only else 'writer'} claims"
            )
            yield Obstacle(
                reason,
                nowhere,
                "Give each allocation a volume of its own, or wait for the claim.",
                rivals,
                is_passing=True,
            )
        if state.plugins[volume.plugin_id].may_attach and not any(
            plugins.healthy(state, volume.plugin_id, "controller")
        ):
            yield Obstacle(f"CSI plugin {volume.plugin_id} has no healthy controller", nowhere, _see_plugin(volume))

    def _by_node(self, volume: CsiVolume, needed: set[StorageKey]) -> Iterator[Obstacle]:
        name, instances = volume.plugin_id, list(plugins.healthy(self._state, volume.plugin_id, "node"))
        served = self._only(each.node_id for each in instances)
        yield Obstacle(f"CSI plugin {name} is missing or unhealthy", served, _see_plugin(volume))
        beyond = self._only(each.node_id for each in instances if not each.reaches(volume.topologies))
        remedy = "Run the plugin on a node in the volume's topology."
        yield Obstacle(f"CSI volume {volume.id} is in another topology", ~beyond, remedy)
        limited = (each for each in instances if each.max_volumes)
        full = self._only(each.node_id for each in limited if self._load(name, each.node_id, needed) > each.max_volumes)
        yield Obstacle(
            f"CSI plugin {name} has the maximum number of volumes",
            ~full,
            "Add a node that runs the plugin.",
            is_passing=True,
        )

    def _load(self, plugin_id: str, node_id: str, needed: set[StorageKey]) -> int:
        held = {each.storage for each in self._state.claims_by_node[node_id]} | self._planned_on[node_id] | needed
        return sum(owner == plugin_id for owner, _ in held)

    def _only(self, node_ids: Iterable[str]) -> Mask:
        fleet = self._state.fleet
        mask = np.zeros(len(fleet.nodes), dtype=np.bool_)
        mask[[fleet.rows[each] for each in node_ids]] = True
        return mask


def _see_plugin(volume: CsiVolume) -> str:
    return f"See `yurt plugin status {volume.plugin_id}`, and run or repair the plugin's job."
