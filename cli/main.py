"""The entry point."""

import gc
import os
import sys

import click

from yurt.cli.flags import INTERRUPTED, reporting
from yurt.cli.tree import ROOT


def main() -> None:
    # Scheduling does no linear algebra, so numpy need not start a thread for each core. Tasks do not inherit this.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(250_000)  # imports leave no garbage
    is_colourless = os.environ.get("NO_COLOR") or os.environ.get("NOMAD_CLI_NO_COLOR")
    try:
        with reporting(failure_code=1):
            sys.exit(ROOT.main(prog_name="yurt", standalone_mode=False, color=False if is_colourless else None))
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
