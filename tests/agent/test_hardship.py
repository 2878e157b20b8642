"""A fleet under what real machines do to it: crashes, a full disk, and a network between them."""

import contextlib
import ctypes
import http.client
import random
import subprocess
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_for
from multi import FOREVER, QUICK_HEARTBEAT, Fleet, alive, ids, names, spec, until


class Load:
    """Submits batch jobs from two threads until the server stops answering."""

    def __init__(self, fleet):
        self.fleet, self.runs, self.acknowledged = fleet, fleet.ledger(), []

    def submit_until_refused(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for _ in range(200):
                body = spec("batch", self.runs.write("$NOMAD_JOB_ID $NOMAD_ALLOC_INDEX"), count=2)
                self.fleet.api.put("/v1/jobs", {"Job": body})
                self.acknowledged.append(body["ID"])

    def kill_the_server_after(self, jobs, tasks):
        jobs, tasks = len(self.acknowledged) + jobs, len(self.runs.lines()) + tasks
        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(self.submit_until_refused) for _ in range(2)]
            try:
                wait_for(
                    lambda: len(self.acknowledged) >= jobs and len(self.runs.lines()) >= tasks, "load", every=0.002
                )
            finally:
                self.fleet.server.kill()
        assert [writer.exception() for writer in writers] == [None, None]


@pytest.mark.timeout(600)
def test_fifty_kills_of_the_server_under_load_lose_nothing_and_run_nothing_twice(agents):
    fleet, moments = Fleet(agents, "a", "b"), random.Random(1)
    load = Load(fleet)

    def is_connected():
        return all(
            fleet.api.request("GET", "/v1/client/stats", node_id=each).status == 200 for each in fleet.nodes.values()
        )

    for _ in range(50):
        # Some kills come while tasks start and report, and others before the nodes have found the server again.
        if tasks := moments.choice([0, 1, 4]):
            until(is_connected, "the nodes")
        load.kill_the_server_after(moments.randint(1, 12), tasks)
        fleet.server.start().wait_healthy()

    until(lambda: all(job["Status"] == "dead" for job in fleet.api.get("/v1/jobs")), "every job to end")
    jobs = fleet.api.get("/v1/jobs")
    assert ids(jobs) >= set(load.acknowledged)
    assert Counter(load.runs.lines()) == {f"{job_id} {slot}": 1 for job_id in ids(jobs) for slot in (0, 1)}
    assert {job["JobSummary"]["Summary"]["work"]["Complete"] for job in jobs} == {2}


@pytest.mark.usefixtures("may_mount")
def test_a_full_disk_refuses_writes_and_damages_nothing(agents):
    fleet = Fleet(agents)
    fleet.server.stop()
    disk = fleet.server.folder / "data"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], check=True)  # the harness unmounts it
    fleet.server.start().wait_healthy()
    fleet.join("a")
    gate = fleet.gate()
    running = fleet.run("batch", gate.wait())
    running.wait(1)
    with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while filler.write(b"x" * 4096):
            pass
    acknowledged = {running.id}
    while (reply := fleet.api.request("PUT", "/v1/jobs", {"Job": (body := spec("batch", "true"))})).status == 200:
        acknowledged.add(body["ID"])
    assert reply.status == 503 and "disk is full" in reply.text
    assert ids(fleet.api.get("/v1/jobs")) == acknowledged
    gate.open()
    (disk / "filler").unlink()
    running.wait(1, "complete")
    fleet.restart_server()
    assert ids(fleet.api.get("/v1/jobs")) == acknowledged and running.summary() == {"Complete": 1}


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def two_hosts(netns):
    """Two network namespaces with a cable between them. The test itself runs in the first, `10.0.0.1`."""
    near, far = (f"yurt-{uuid.uuid4().hex[:8]}" for _ in range(2))
    with contextlib.ExitStack() as stack:
        for name in (near, far):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {near} link add eth0 type veth peer name eth0 netns {far}")
        for number, name in enumerate((near, far), 1):
            for command in (f"addr add 10.0.0.{number}/30 dev eth0", "link set eth0 up", "link set lo up"):
                ip(f"-n {name} {command}")
        home, inside = (
            stack.enter_context(Path(path).open()) for path in ("/proc/thread-self/ns/net", f"/run/netns/{near}")
        )
        enter = ctypes.CDLL(None).setns
        assert enter(inside.fileno(), 0) == 0
        stack.callback(enter, home.fileno(), 0)
        yield far


def test_a_client_in_a_network_namespace_of_its_own(two_hosts, agents):
    far, yurt = two_hosts, agents.command
    agents.command = ["sh", "-c", 'exec "$@" -allow-insecure', "-", *yurt]
    fleet = Fleet(agents, server=QUICK_HEARTBEAT, extra='addresses { rpc = "10.0.0.1" }')
    agents.command = ["ip", "netns", "exec", far, *yurt]
    fleet.extra = f'client {{\nservers = ["10.0.0.1:{fleet.server.rpc_port}"]\nnetwork_interface = "eth0"\n}}'
    fleet.join("far")
    pids, group = fleet.ledger(), {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
    job = fleet.run("service", f"echo $NOMAD_IP_http; {pids.write('$$')}; {FOREVER}", group=group)
    [alloc], [pid] = job.wait(1), pids.wait(1)

    def log():
        return fleet.api.request("GET", f"/v1/client/fs/logs/{alloc['ID']}", task="main", type="stdout", plain="true")

    until(lambda: log().text == "10.0.0.2\n", "the log")
    ip(f"-n {far} link set eth0 down")
    job.wait(1, "lost")
    assert alive(pid) and log().status == 503
    ip(f"-n {far} link set eth0 up")
    assert names(job.wait(1)) == ["far"]
    until(lambda: not alive(pid), "the lost task to be ended")
