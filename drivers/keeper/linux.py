"""The system calls for namespaces that Python's `os` lacks."""

import contextlib
import ctypes
import itertools
import os
import signal

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_IPC, _NEW_USERS, _NEW_PIDS = 0x20000, 0x8000000, 0x10000000, 0x20000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 1, 4, 24, 38


def keep_mounts_to_myself() -> bool:
    """False if this process may not mount at all."""
    if _LIBC.unshare(_NEW_MOUNTS):
        return False
    _call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    return True


def mount_memory(folder: str) -> None:
    _call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", 0, b"mode=755")


def bind(source: str, target: str) -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_REC, None)


def enter_namespaces_of(pid: int) -> None:
    """Only children get the new process IDs. They lose every capability when they run a program, and can gain none."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)  # so that those inside cannot read our memory
    with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        _call("setns", handle.fileno(), _NEW_USERS | _NEW_MOUNTS | _NEW_PIDS | _NEW_IPC)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("prctl", _PR_CAPBSET_DROP, 0, 0, 0, 0)
    with contextlib.suppress(OSError):  # past the last that this kernel has
        for capability in itertools.count(1):
            _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def end_with_parent() -> None:
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _call(name: str, *arguments: int | bytes | None) -> None:
    if getattr(_LIBC, name)(*(ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)):
        raise OSError(f"{name} failed: {os.strerror(ctypes.get_errno()).lower()}")
