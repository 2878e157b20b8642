"""What makes a CSI volume valid, and the blocks of a job that use or serve one."""

import re
from collections.abc import Iterable

from yurt.model.csi import Capability, VolumeSpec
from yurt.model.errors import InvalidFields, Problem
from yurt.model.job.blocks import MountOptions, PluginBlock
from yurt.model.job.spec import Group, Job
from yurt.model.validation.rules import Problems, between, durations, each, one_of, unless, within

ACCESS_MODES = (
    "single-node-writer", "single-node-reader-only", "multi-node-reader-only", "multi-node-single-writer",
    "multi-node-multi-writer",
)  # fmt: skip
"""In the order of their numbers in CSI, from 1."""
ATTACHMENT_MODES = ("file-system", "block-device")

_MOST_BYTES = 2**63 - 1


def check_volume(volume: VolumeSpec) -> None:
    if problems := list(_volume(volume)):
        raise InvalidFields(problems)


def _volume(volume: VolumeSpec) -> Problems:
    yield from _name(volume.id, "ID", "a volume")
    yield from unless(volume.namespace != "*", "Namespace", "a volume needs one namespace, not the wildcard")
    yield from unless(volume.plugin_id, "PluginID", "a volume needs a plugin_id")
    yield from unless(volume.capabilities, "RequestedCapabilities", "a volume needs at least one capability block")
    yield from each("RequestedCapabilities", volume.capabilities, _capability)
    if volume.capabilities:
        yield from _mount_options(volume.mount_options, [each.attachment_mode for each in volume.capabilities])
    yield from between(volume.most_bytes, 0, _MOST_BYTES, "RequestedCapacityMax", "capacity_max")
    yield from between(volume.least_bytes, 0, volume.most_bytes or _MOST_BYTES, "RequestedCapacityMin", "capacity_min")
    yield from unless(not (volume.snapshot_id and volume.clone_id), "CloneID", "use snapshot_id or clone_id, not both")


def _name(name: str, field: str, owner: str) -> Iterable[Problem]:
    is_valid = re.fullmatch(r"[^/\x00-\x1f]{1,128}", name) and name.strip(".")
    return unless(is_valid, field, f'{owner} needs an id of up to 128 characters, without "/"')


def _capability(capability: Capability) -> Problems:
    for value, allowed, field, setting in (
        (capability.access_mode, ACCESS_MODES, "AccessMode", "access_mode"),
        (capability.attachment_mode, ATTACHMENT_MODES, "AttachmentMode", "attachment_mode"),
    ):
        if value:
            yield from one_of(value, allowed, field, setting)
        else:
            yield Problem((field,), f"a CSI volume needs an {setting}, one of: {', '.join(allowed)}")


def _mount_options(options: MountOptions | None, attachment_modes: list[str]) -> Iterable[Problem]:
    is_usable = options in (None, MountOptions()) or set(attachment_modes) != {"block-device"}
    return unless(is_usable, "MountOptions", "a block device takes no mount_options")


def volume_blocks(group: Group, job: Job) -> Problems:
    sources = set()
    for name, volume in group.volumes.items():
        if volume.per_alloc:
            has_slots = not job.runs_on_every_node and not (group.update and group.update.canary)
            words = "per_alloc cannot be used with canaries, or in a job that runs on every node"
            yield from within(name, unless(has_slots, "PerAlloc", words))
        if volume.type == "csi":
            yield from within(name, _capability(Capability(volume.access_mode, volume.attachment_mode)))
            yield from within(name, _mount_options(volume.mount_options, [volume.attachment_mode]))
            if (source := volume.source_for(0)) in sources:
                yield Problem((name, "Source"), f'the group asks for the CSI volume "{source}" twice')
            sources.add(source)


def plugin_block(block: PluginBlock) -> Problems:
    yield from _name(block.id, "ID", "a csi_plugin block")
    yield from one_of(block.type, ("controller", "node", "monolith"), "Type", "type of CSI plugin")
    yield from durations(block)
