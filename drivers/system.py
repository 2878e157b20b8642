"""What real tasks need of the operating system. Servers and simulated nodes need none of it."""

import sys
from pathlib import Path

from yurt.model.errors import Invalid


def has_linux() -> bool:
    return sys.platform == "linux" and Path("/proc/self/stat").exists()


def require_linux() -> None:
    if not has_linux():
        lack = "/proc is not mounted" if sys.platform == "linux" else f"this is {sys.platform}"
        raise Invalid(f"Yurt runs real tasks only on Linux, and {lack}, so use -simulate or Cluster(simulate=True).")
