"""What a command may do because the process is its own: choose the event loop, the logging and the limits."""

import contextlib
import gc
import logging
import resource
import signal
import sys
from collections.abc import Awaitable, Callable

import anyio

from yurt.agent.config.files import LOG_LEVELS

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
