"""A node keeps one empty folder ready for its next allocation. Taking it spares nine folders and a thread."""

import contextlib
from pathlib import Path

from yurt.actors.client.allocation.folders import make_own, make_shared
from yurt.drivers.process.isolation import user_of
from yurt.model.allocation import Allocation

_PRIVATE = ".spare"
"""Another user who could open the spare would later be inside an allocation's folder, without knowing its ID."""
_READY = f"{_PRIVATE}/ready"
_TASK = "task"


def make_spare(root: Path) -> None:
    """It blocks. The spare gets its name only once it is whole."""
    with contextlib.suppress(OSError):  # an allocation that then makes its own folder reports the cause
        if not (root / _READY).exists():
            (root / _PRIVATE).mkdir(mode=0o700, exist_ok=True)
            make_shared(draft := root / _PRIVATE / "draft")
            make_own(draft, _TASK)
            draft.rename(root / _READY)


def take_spare(folder: Path, alloc: Allocation) -> bool:
    """Whether the allocation now has all of its folder."""
    task, *others = alloc.group.tasks
    if others or user_of(task) or task.dispatch_payload or alloc.previous_allocation:
        return False
    try:
        (folder.parent / _READY).rename(folder)  # which fails if there is one from before a restart
        (folder / _TASK).rename(folder / task.name)
    except OSError:
        return False
    return True
