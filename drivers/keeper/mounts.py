"""Taking away what is mounted in a folder, so that deleting the folder cannot delete a volume's data."""

import contextlib
import os

from yurt.drivers.keeper import linux


def unmount_beneath(folder: str) -> bool:
    """Returns whether nothing is left mounted there."""
    points = _mount_points(folder)
    for point in reversed(points):
        with contextlib.suppress(OSError):
            linux.unmount(point)
    return not (points and _mount_points(folder))


def _mount_points(folder: str) -> list[bytes]:
    prefix = os.fsencode(os.path.realpath(folder)) + b"/"
    with open("/proc/self/mounts", "rb") as table:
        points = [line.split(b" ")[1].decode("unicode_escape").encode("latin-1") for line in table]
    return [point for point in points if point.startswith(prefix)]
