"""python -m simulator FIRST [LAST] [--trace]"""

import argparse
import sys
import traceback

import anyio

from simulator.run import simulate


async def main():
    parser = argparse.ArgumentParser(description="Run the simulator on one seed, or on a range of them.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--trace", action="store_true", help="print every step and event")
    options = parser.parse_args()
    seeds, failures = range(options.first, (options.last or options.first) + 1), 0
    for seed in seeds:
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
