"""Short tasks a second through one node, beside the rate at which bare Python starts the same processes.

    python benchmarks/short_tasks.py [--tasks N] [--rounds N] [--durable] [--against COMMAND] [--nomad PATH]

A round starts a fresh agent, submits one batch job of N shell tasks, and stops the clock when the API's summary
counts them all as complete. Only then does it check that each task ran exactly once.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "conformance"))

from harness import Cluster, job_of, shell_task

_DEADLINE_SECONDS = 600
_NO_RETRIES = {"RestartPolicy": {"Attempts": 0}, "ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}


def _script(marks: Path) -> str:
    return f'echo $$ >> "{marks}/$NOMAD_ALLOC_INDEX"'


def _check(marks: Path, count: int) -> None:
    runs = {path.name: len(path.read_text().split()) for path in marks.iterdir()}
    if runs != dict.fromkeys(map(str, range(count)), 1):
        raise SystemExit("not every task ran exactly once")


def _run_job(cluster: Cluster, count: int) -> float:
    marks = Path(tempfile.mkdtemp(dir=cluster.folder))
    job = job_of("batch", shell_task(_script(marks)), group={"Count": count} | _NO_RETRIES)
    began, index, counts = time.monotonic(), 0, {"Complete": 0}
    cluster.api.put("/v1/jobs", {"Job": job})
    while counts["Complete"] < count:
        reply = cluster.api.request("GET", f"/v1/job/{job['ID']}/summary", index=index, wait="5s")
        index, counts = reply.headers["X-Nomad-Index"], reply.json()["Summary"]["work"]
        if counts["Failed"] or counts["Lost"] or time.monotonic() > began + _DEADLINE_SECONDS:
            raise SystemExit(f"the job did not complete: {counts}")
    seconds = time.monotonic() - began
    _check(marks, count)
    return count / seconds


def through_agent(command: str, count: int, *, durable: bool) -> float:
    with Cluster(command) as cluster:
        size = {"cpu": 20 * count + 1000, "memory": 16 * count + 1024}
        if durable:
            cluster.start_server()
            cluster.start_client("node", **size)
        else:
            cluster.start_dev(**size)
        cluster.wait_nodes(1)
        _run_job(cluster, 1)
        return _run_job(cluster, count)


def bare_processes(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        for index in range(count):
            subprocess.run(["/bin/sh", "-c", _script(Path(folder))], env={"NOMAD_ALLOC_INDEX": str(index)}, check=True)
        seconds = time.monotonic() - began
        _check(Path(folder), count)
        return count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--durable", action="store_true", help="a server and a client with data folders, not -dev")
    parser.add_argument("--against", help="another Yurt's command, such as the last release's, to measure it too")
    parser.add_argument("--nomad", help="the nomad binary, to measure it too")
    parser.add_argument("--nomad-tasks", type=int, default=200, help="fewer, since each costs it two processes")
    options = parser.parse_args()
    through = partial(through_agent, durable=options.durable)
    runs: dict[str, Callable[[], float]] = {
        "Yurt": partial(through, f"{sys.executable} -m yurt", options.tasks),
        "bare processes": partial(bare_processes, options.tasks),
    }
    if options.against:
        runs["the other Yurt"] = partial(through, options.against, options.tasks)
    if options.nomad:
        runs["Nomad"] = partial(through, options.nomad, options.nomad_tasks)
    rounds = [{name: run() for name, run in runs.items()} for _ in range(options.rounds)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in runs}
    for name, median in medians.items():
        rates = ", ".join(f"{each[name]:.0f}" for each in rounds)
        print(f"{name:15} {median:6.0f} tasks/s  ({rates})  Yurt is {medians['Yurt'] / median:.2f}x")


if __name__ == "__main__":
    main()
