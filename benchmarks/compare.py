"""Benchmark an agent beside a peer, from the outside, and check that both really did the work.

    python compare.py --agent "yurt" --peer "nomad" [--only NAME ...] [--rounds N] [--json FILE]

Prints each figure's median over the rounds, and a ratio that is above 1 where the agent is
better. Exits with 1 if any run failed its checks. Needs Linux, orjson, psutil and msgpack.
Run it on a quiet machine, with TMPDIR on a real disk: other copies of an agent share its pages
and so lower its PSS, and fsync is free on tmpfs.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import signal
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from fleet import identify
from measure import Cluster
from workloads import WORKLOADS, Run, Sizes, choose


@dataclass
class Row:
    """One figure of one workload, with each side's value from every round."""

    workload: str
    figure: str
    better: str | None
    samples: dict[str, list[float]] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        return {side: statistics.median(values) for side, values in self.samples.items()}

    @property
    def ratio(self) -> float | None:
        medians = self.medians
        if self.better is None or len(medians) < 2 or min(medians.values()) <= 0:
            return None
        return medians["agent"] / medians["peer"] if self.better == "higher" else medians["peer"] / medians["agent"]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agent", metavar="CMD", help="the command under test")
    parser.add_argument("--peer", metavar="CMD", help="the command to compare it with")
    parser.add_argument(
        "--only", nargs="+", action="extend", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS)
    )
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="runs of each workload (3)")
    parser.add_argument("--timeout", type=positive, default=180, metavar="S", help="seconds allowed for a run (180)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    sizes = parser.add_argument_group("sizes")
    for size in dataclasses.fields(Sizes):
        flag, meaning = "--" + size.name.replace("_", "-"), f"{size.metadata['help']} ({size.default})"
        sizes.add_argument(flag, type=positive, default=size.default, metavar="N", help=meaning)
    arguments = parser.parse_args()
    if not (arguments.agent or arguments.peer):
        parser.error("give --agent, --peer or both")
    return arguments


def run_all(
    sides: dict[str, str], names: list[str], sizes: Sizes, rounds: int, timeout: int
) -> tuple[list[Row], list[str]]:
    """The rows from the runs that passed their checks, and a line for each run that did not."""
    rows: dict[tuple[str, str], Row] = {}
    failures = []
    for name, workload in choose(names).items():
        for number in range(1, rounds + 1):
            for side in list(sides) if number % 2 else reversed(sides):  # take turns to go first
                label = f"{name}, {side}, round {number}"
                os.sync()  # the last run's writes must not slow this one's fsyncs
                began = time.monotonic()
                try:
                    figures = list(workload(Run(sides[side], sizes, began + timeout)))
                except Exception as error:
                    failures.append(f"{label}: {type(error).__name__}: {error}")
                    print(failures[-1], file=sys.stderr)
                    continue
                print(f"{label}: {time.monotonic() - began:.0f} s", file=sys.stderr)
                for figure in figures:
                    row = rows.setdefault((name, figure.name), Row(name, figure.name, figure.better))
                    row.samples.setdefault(side, []).append(figure.value)
    return list(rows.values()), failures


def show(value: float | None) -> str:
    """At least three significant digits, and no exponent."""
    if value is None:
        return "-"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"


def print_table(rows: list[Row], versions: dict[str, str]) -> None:
    both = len(versions) == 2
    table = [["workload", "figure", *(f"{side}: {version}" for side, version in versions.items())] + ["ratio"] * both]
    for row in rows:
        medians = [show(row.medians.get(side)) for side in versions]
        table.append([row.workload, row.figure, *medians] + [show(row.ratio)] * both)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(line)))


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that the agents are ended too
    sides = {side: command for side in ("agent", "peer") if (command := getattr(arguments, side))}
    sizes = Sizes(**{size.name: getattr(arguments, size.name) for size in dataclasses.fields(Sizes)})
    versions = {}
    for side, command in sides.items():
        with Cluster(command) as cluster:
            versions[side] = " ".join(identify(cluster))

    rows, failures = run_all(sides, arguments.only or list(WORKLOADS), sizes, arguments.rounds, arguments.timeout)
    print_table(rows, versions)
    for failure in failures:
        print("FAILED", failure)
    if arguments.json:
        results = [dataclasses.asdict(row) | {"medians": row.medians, "ratio": row.ratio} for row in rows]
        setting = {"versions": versions, "cores": os.cpu_count(), "sizes": dataclasses.asdict(sizes)}
        arguments.json.write_text(json.dumps(setting | {"results": results, "failures": failures}, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
