"""What a command may do because the process is its own: choose the event loop, the logging and the limits."""

import contextlib
import gc
import importlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable

import anyio

from yurt.agent.config.files import LOG_LEVELS

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def import_aiohttp_quickly() -> None:
    """On import it reads every certificate that the system trusts, which is a sixth of an agent's start.

    This leaves its default trusting none, so whatever an agent fetches over TLS brings its own context.
    """
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if before is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = before


def run_main(main: Callable[[], Awaitable[int]], log_level: str) -> int:
    logging.basicConfig(level=LOG_LEVELS[log_level.upper()], format="%(asctime)s %(levelname)s %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # the modules hold no garbage
    gc.set_threshold(20_000, 20, 50)  # records hold no cycles, so looking for them often is wasted time
    # A thread that writes the journal needs the interpreter several times, and by default waits 5 ms for each.
    sys.setswitchinterval(0.0001)
    return anyio.run(main, backend_options={"use_uvloop": True})
