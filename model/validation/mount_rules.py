"""What can be wrong with a task's `volume_mount` blocks."""

from yurt.model.errors import Problem, did_you_mean
from yurt.model.job.blocks import VolumeMount
from yurt.model.job.spec import Group, Task
from yurt.model.validation.rules import Problems, distinct, each, one_of, unless

_CANNOT_MOUNT = ("raw_exec", "subprocess")
_PROPAGATIONS = ("private", "host-to-task", "bidirectional")


def volume_mounts(task: Task, group: Group) -> Problems:
    if task.volume_mounts and task.driver in _CANNOT_MOUNT:
        why = f"the {task.driver} driver cannot mount a volume, as its tasks see the host's own files; use exec"
        yield Problem(("VolumeMounts",), why)
    yield from distinct([mount.destination for mount in task.volume_mounts], "VolumeMounts", "mount destination")
    yield from each("VolumeMounts", task.volume_mounts, lambda mount: _mount(mount, task, group))


def _mount(mount: VolumeMount, task: Task, group: Group) -> Problems:
    if mount.volume not in group.volumes and "${" not in mount.volume:
        hint = did_you_mean(mount.volume, list(group.volumes))
        yield Problem(("Volume",), f'the group has no volume "{mount.volume}"{hint}')
    yield from unless(mount.destination.strip("/"), "Destination", 'a volume_mount needs a destination other than "/"')
    yield from one_of(mount.propagation_mode or "private", _PROPAGATIONS, "PropagationMode", "propagation mode")
    if task.is_isolated and mount.propagation_mode == "bidirectional":
        yield Problem(("PropagationMode",), "an exec task can mount nothing, so its mounts cannot be bidirectional")
