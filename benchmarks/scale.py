"""Workloads at sizes that only Yurt is asked to meet. Each prints its figures beside their limits.

python benchmarks/scale.py [--only NAME ...] [--shrink N]

Exits with 1 if a figure is past its limit, or the work was not done right.
"""

import argparse
import contextlib
import dataclasses
import math
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import fleet
from measure import Client, Cluster, job_of, pss_mib, require, shell_task
from workloads import _HAS_DISK, _NO_RETRIES, WORKLOADS, Run, Sizes, _percentile, _place

_AGENT = f"{sys.executable} -m yurt"
_PATIENCE_SECONDS = 1200
_SLOTS = 16
_QUICK_GC = "\n".join(
    f'{name} = "5s"' for name in ("job_gc_interval", "job_gc_threshold", "eval_gc_threshold", "batch_eval_gc_threshold")
)


class Result(NamedTuple):
    name: str
    value: float
    limit: float = math.inf


def _deadline() -> float:
    return time.monotonic() + _PATIENCE_SECONDS


@contextlib.contextmanager
def _timed_reads(cluster: Cluster, path: str) -> Iterator[list[float]]:
    """Each is timed from when it was due, so that a stall counts for all the reads that it held up."""
    client, seconds, is_over = Client(cluster, _deadline()), [], threading.Event()

    def read() -> None:
        due = time.monotonic()
        while not is_over.wait(max((due := due + 0.25) - time.monotonic(), 0)):
            client.call("GET", path)
            seconds.append(time.monotonic() - due)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield seconds
        require(reader.is_alive(), "a read failed")
    finally:
        is_over.set()
        reader.join()


def million(shrink: int) -> Iterator[Result]:
    task = shell_task("exec sleep 3600", Resources={"CPU": 10, "MemoryMB": 16})
    jobs = [job_of("service", task, group={"Count": 1000}, **_HAS_DISK) for _ in range(1000 // shrink)]
    with Cluster(_AGENT) as cluster:
        # So many nodes would otherwise be heard only every few minutes.
        cluster.start_server(server="max_heartbeats_per_second = 10000", extra="simulation { enabled = true }")
        cluster.start_client("live", client='meta { disk = "none" }')
        live, client = f"/v1/node/{cluster.wait_nodes(1)['live']}", Client(cluster, _deadline())
        with_disk = set(fleet._simulate(client, 4000 // shrink, {"disk": "ssd"}))
        fleet._simulate(client, 1000 // shrink, {"disk": "none"})
        with _timed_reads(cluster, live) as reads:
            rate = _place(client, jobs, 1000, Sizes.connections)
        yield Result("seconds to place them", 1000 * len(jobs) / rate, 60)
        yield Result("small reads meanwhile, p99 (ms)", 1000 * _percentile(reads, 99), 250)
        yield Result("server's memory (GiB)", psutil.Process(cluster.server.process.pid).memory_info().rss / 2**30, 3)
        require(len(client.get(live)["Events"]) == 1, "the live node missed a heartbeat")
        cluster.server.kill()
        began = time.monotonic()
        cluster.server.start().wait_healthy()
        client = Client(cluster, _deadline())
        stubs = client.get("/v1/jobs")
        yield Result("seconds until it serves after a kill", time.monotonic() - began, 30)
        require([each["JobSummary"]["Summary"]["work"]["Starting"] for each in stubs] == [1000] * len(jobs), "lost")
        for job in jobs[::50]:
            homes = [each["NodeID"] for each in client.get(f"/v1/job/{job['ID']}/allocations")]
            require(len(homes) == 1000 and with_disk.issuperset(homes), f"{job['ID']} is placed wrongly")


def _start_slots(cluster: Cluster, server: str = "") -> tuple[Client, str, dict[str, Any]]:
    """A node with room for `_SLOTS` tasks, and a job to dispatch. Each task leaves its job's ID in `marks`."""
    cluster.start_server(server=server)
    cluster.start_client("node", cpu=20 * _SLOTS)
    node_id, client = cluster.wait_nodes(1)["node"], Client(cluster, _deadline())
    task = shell_task(f'echo "$NOMAD_JOB_ID" >> {cluster.folder}/marks')
    job = job_of("batch", task, group=_NO_RETRIES, ParameterizedJob={})
    client.put("/v1/jobs", {"Job": job})
    return client, node_id, job


def _dispatch(client: Client, job: dict[str, Any], count: int) -> None:
    client.flood([client.encode("PUT", f"/v1/job/{job['ID']}/dispatch", {})] * count, _SLOTS)


def _await_dead(client: Client, job: dict[str, Any], count: int) -> float:
    client.watch(f"/v1/job/{job['ID']}/summary", lambda summary: summary["Children"]["Dead"] >= count)
    return time.monotonic()


def _require_each_ran_once(cluster: Cluster, count: int) -> None:
    marks = (cluster.folder / "marks").read_text().split()
    require(len(marks) == len(set(marks)) == count, f"{len(marks)} marks from {len(set(marks))} of {count} tasks")


def deep_queue(shrink: int) -> Iterator[Result]:
    count = 10_000 // shrink
    with Cluster(_AGENT) as cluster:
        client, node_id, job = _start_slots(cluster)
        client.put(f"/v1/node/{node_id}/eligibility", {"Eligibility": "ineligible"})
        _dispatch(client, job, count)
        client.watch("/v1/evaluations", lambda pending: not pending, status="pending", per_page=1)
        client.put(f"/v1/node/{node_id}/eligibility", {"Eligibility": "eligible"})
        times = [_await_dead(client, job, count * tenths // 10) for tenths in (0, 2, 8, 10)]
        _require_each_ran_once(cluster, count)
    first, last = (count / 5 / (end - start) for start, end in (times[:2], times[2:]))
    yield Result("tasks/s in the first fifth", first)
    yield Result("tasks/s in the last fifth", last)
    yield Result("the faster over the slower", max(first, last) / min(first, last), 1.5)


def soak(shrink: int) -> Iterator[Result]:
    samples, done = [], 0
    with Cluster(_AGENT) as cluster:
        client, _, job = _start_slots(cluster, _QUICK_GC)
        end = time.monotonic() + 600 / shrink
        while (began := time.monotonic()) < end:
            _dispatch(client, job, 100)
            _await_dead(client, job, done := done + 100)
            samples.append((pss_mib(cluster), _descriptors(cluster), _data_mib(cluster)))
            time.sleep(max(began + 1 - time.monotonic(), 0))
        _require_each_ran_once(cluster, done)
    yield Result("tasks", done)
    for name, values in zip(("memory (MiB)", "descriptors", "data (MiB)"), zip(*samples, strict=True), strict=True):
        middle, last = (statistics.median(values[len(values) * n // 3 : len(values) * (n + 1) // 3]) for n in (1, 2))
        yield Result(f"{name} in the middle third", middle)
        yield Result(f"{name} in the last third", last, 1.1 * middle)


def _descriptors(cluster: Cluster) -> int:
    total = 0
    for pid in cluster.pids():
        with contextlib.suppress(psutil.Error):
            total += psutil.Process(pid).num_fds()
    return total


def _data_mib(cluster: Cluster) -> float:
    total = 0
    for folder, _, names in os.walk(cluster.folder):
        for name in names if folder != str(cluster.folder) else ():
            with contextlib.suppress(FileNotFoundError):
                total += Path(folder, name).stat().st_size
    return total / 2**20


def _figures(workload: str, sizes: Sizes) -> dict[str, float]:
    return {figure.name: figure.value for figure in WORKLOADS[workload](Run(_AGENT, sizes, _deadline()))}


def crowded(shrink: int) -> Iterator[Result]:
    figures = _figures("footprint", Sizes(sleepers=2000 // shrink))
    yield from (Result(name, value) for name, value in figures.items() if not name.startswith("idle"))


def growth(shrink: int) -> Iterator[Result]:
    usual = Sizes()
    for workload, grown, names in (
        ("churn", ["churn_tasks"], ["tasks/s"]),
        ("footprint", ["sleepers"], ["PSS per running task (KiB)"]),
        ("register", ["registrations"], ["jobs/s, evaluations drained"]),
        ("placement", ["nodes", "jobs"], ["allocations/s", "server PSS per allocation (KiB)"]),
        ("spread", ["nodes", "spread_jobs"], ["allocations/s"]),
        ("system", ["nodes"], ["allocations/s"]),
    ):
        large = dataclasses.replace(usual, **{name: getattr(usual, name) * max(10 // shrink, 1) for name in grown})
        rounds = [(_figures(workload, usual), _figures(workload, large)) for _ in range(3)]
        for name in names:
            ratio = statistics.median(after[name] / before[name] for before, after in rounds)
            ratio = 1 / ratio if "/s" in name else ratio
            yield Result(f"{workload}: {'time' if '/s' in name else 'memory'} per item, at 10x over 1x", ratio, 1.5)


_WORKLOADS: dict[str, Callable[[int], Iterator[Result]]] = {
    each.__name__: each for each in (million, deep_queue, crowded, growth, soak)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=_WORKLOADS, default=list(_WORKLOADS))
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, for a quick look")
    options, missed = parser.parse_args(), False
    for name in options.only:
        for result in _WORKLOADS[name](options.shrink):
            limit = "" if result.limit == math.inf else f"at most {result.limit:,.1f}"
            missed |= (is_over := result.value > result.limit)
            print(f"{name:11}{result.name:48}{result.value:10,.2f}  {limit}{', MISSED' * is_over}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
