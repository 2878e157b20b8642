"""How soon writes resume after the leader's death, and how many writes etcd takes beside SQLite.

    python benchmarks/failover.py [--jobs N] [--kills N] [--rounds N]

A round starts one server on SQLite, and then three on three members of etcd, all on this machine. Each takes N new
jobs from one connection and N from 32, and is then checked to have them all. Then the leader gets SIGKILL, and
the clock runs until one of the others has acknowledged a write.
"""

import argparse
import contextlib
import random
import statistics
import sys
import time
from pathlib import Path

from measure import Client, Cluster, job_of, require, shell_task

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from harness import Agent, wait_for
from several import NO_ETCD, Etcd, Servers

_YURT = f"{sys.executable} -m yurt"
_CONNECTIONS = (1, 32)
_DEADLINE_SECONDS = 600


def _job() -> dict[str, object]:
    """With no node to run on, it costs a job and two evaluations."""
    return {"Job": job_of("batch", shell_task("true"))}


def jobs_a_second(cluster: Cluster, through: Agent, count: int) -> list[float]:
    cluster.server, rates = through, []
    client = Client(cluster, time.monotonic() + _DEADLINE_SECONDS)
    for connections in _CONNECTIONS:
        before, requests = len(client.get("/v1/jobs")), [client.encode("PUT", "/v1/jobs", _job()) for _ in range(count)]
        rates.append(count / client.flood(requests, connections).seconds)
        require(len(client.get("/v1/jobs")) == before + count, "not every job was stored")
    return rates


def seconds_without_a_leader(servers: Servers) -> float:
    leader = servers.leader()
    survivor, before = servers.but(leader)[0].api, len(leader.api.get("/v1/jobs"))

    def is_acknowledged() -> bool:
        with contextlib.suppress(OSError):
            return survivor.request("PUT", "/v1/jobs", _job()).status == 200
        return False

    time.sleep(random.random())  # to fall anywhere between two renewals of the lease
    began = time.monotonic()
    leader.kill()
    wait_for(is_acknowledged, "writes to resume", every=0.01)
    seconds = time.monotonic() - began
    require(len(survivor.get("/v1/jobs")) > before, "jobs were lost with the leader")
    leader.start().wait_healthy()
    return seconds


def one_round(jobs: int, kills: int) -> tuple[dict[str, list[float]], list[float]]:
    with Cluster(_YURT) as cluster:
        rates = {"SQLite": jobs_a_second(cluster, cluster.start_server(), jobs)}
    with Cluster(_YURT) as cluster, Etcd(cluster.folder) as etcd:
        servers = Servers(cluster, etcd.start())
        for name in "abc":
            servers.add(name)
        leader = servers.leader()
        rates["etcd, at the leader"] = jobs_a_second(cluster, leader, jobs)
        rates["etcd, through a follower"] = jobs_a_second(cluster, servers.but(leader)[0], jobs)
        return rates, [seconds_without_a_leader(servers) for _ in range(kills)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=3, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if NO_ETCD:
        raise SystemExit(f"this {NO_ETCD}")
    rates, pauses = zip(*(one_round(options.jobs, options.kills) for _ in range(options.rounds)), strict=True)
    print(f"{'jobs/s, by connections':25}", *(f"{count:6}" for count in _CONNECTIONS))
    for name in rates[0]:
        columns = zip(*(each[name] for each in rates), strict=True)
        print(f"{name:25}", *(f"{statistics.median(column):6.0f}" for column in columns))
    if seconds := [each for of_round in pauses for each in of_round]:
        print(f"writes resumed after {statistics.median(seconds):.1f} s, and at worst {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
