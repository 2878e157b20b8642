"""python -m simulator FIRST [LAST] [--trace]"""

import argparse
import faulthandler
import logging
import sys
import traceback

import anyio

from simulator.run import simulate

_LONGEST_SECONDS = 30


async def main():
    parser = argparse.ArgumentParser(description="Run the simulator on one seed, or on a range of them.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--trace", action="store_true", help="print every step and event")
    options = parser.parse_args()
    logging.getLogger("yurt").addHandler(logging.NullHandler())
    seeds, failures = range(options.first, (options.last or options.first) + 1), 0
    for seed in seeds:
        faulthandler.dump_traceback_later(_LONGEST_SECONDS, exit=True)  # actors that never rest would hold time still
        try:
            await simulate(seed, print if options.trace else None)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error!r:.300}", flush=True)
            if options.trace:
                traceback.print_exception(error, file=sys.stdout)
    print(f"{len(seeds) - failures} of {len(seeds)} seeds passed")
    return bool(failures)


sys.exit(anyio.run(main))
