"""Three etcd members, three servers and two clients, under steady submissions, through one fault after another."""

import contextlib
import http.client
import itertools
import threading
import time
from collections import Counter

import pytest

from multi import FOREVER, Job, Ledger, alive, spec, until
from several import Etcd, Servers, address, answer, paused

pytestmark = pytest.mark.usefixtures("etcd_binary")


class Submitter(threading.Thread):
    """Sends batch jobs through one server, each once, whatever the answer. Each writes its name when it runs."""

    def __init__(self, server, ledger):
        super().__init__(daemon=True)
        self.server, self._ledger, self.is_done = server, ledger, threading.Event()
        self.acknowledged, self.refusals = [], []

    def run(self):
        for number in itertools.count():
            if self.is_done.wait(0.2):
                return
            name = f"{self.server.name}-{number}"
            with contextlib.suppress(OSError, http.client.HTTPException):
                job = spec("batch", self._ledger.write(name), ID=name)
                reply = self.server.api.request("PUT", "/v1/jobs", {"Job": job})
                self.acknowledged.append(name) if reply.status == 200 else self.refusals.append(reply)


class Scene:
    def __init__(self, cluster, etcd):
        self.etcd, self.servers = etcd, Servers(cluster, etcd)
        for name in "abc":
            self.servers.add(name, server="bootstrap_expect = 3")
        self.clients = [self.servers.add_client(name) for name in ("one", "two")]
        self.runs, self.daemons = Ledger(cluster.folder / "runs"), Ledger(cluster.folder / "daemons")
        self.submitters = [Submitter(server, self.runs) for server in self.servers.all]

    def register(self, job):
        def is_taken():
            return self.servers.leader().api.request("PUT", "/v1/jobs", {"Job": job}).status == 200

        until(is_taken, "a job to be taken")

    def await_progress(self, servers=None):
        """Until each of these servers has taken a new job, and that has run."""
        for each in self.submitters:
            if each.server in (servers or self.servers.all):
                before = len(each.acknowledged)
                [name, *_] = until(lambda each=each, before=before: each.acknowledged[before:], "a job to be taken")
                until(lambda name=name: name in self.runs.lines(), f"{name} to run")


def kill_the_leader(scene):
    old = scene.servers.leader()
    old.kill()
    others = scene.servers.but(old)
    new = scene.servers.leader(others)
    until(lambda: sorted(new.api.get("/v1/status/peers")) == sorted(map(address, others)), "two peers")
    scene.await_progress(others)
    old.start().wait_healthy()


def pause_the_leader(scene):
    old = scene.servers.leader()
    others = scene.servers.but(old)
    early = http.client.HTTPConnection(old.api.address.removeprefix("http://"), timeout=60)
    with contextlib.closing(early):
        with paused(old.process):
            new = scene.servers.leader(others)
            until(lambda: new.api.request("PUT", "/v1/namespace/meanwhile", {}).status == 200, "a write")
            early.request("GET", "/v1/namespace/meanwhile")  # the first thing that it sees when it wakes
            scene.await_progress(others)
        assert early.getresponse().status in (200, 503)  # its own state would say 404


def lose_a_member_of_etcd(scene):
    member = scene.etcd.leader()
    member.kill()
    scene.await_progress()
    member.start()


def lose_all_of_etcd(scene):
    scene.etcd.kill()
    for server in scene.servers.all:
        began = time.monotonic()
        assert server.api.request("PUT", "/v1/namespace/unheard", {}).status == 503
        assert time.monotonic() - began < 10
        until(lambda server=server: "etcd" in server.api.request("GET", "/v1/agent/health").text, "ill health")
        assert server.api.request("GET", "/v1/jobs").status == 503
        stale = server.api.request("GET", "/v1/job/daemon", stale="")
        assert (stale.status, stale.headers["X-Nomad-KnownLeader"]) == (200, "false")
    scene.etcd.start()


def test_nothing_is_lost_run_twice_or_restarted(agents):
    with Etcd(agents.folder) as etcd:
        scene = Scene(agents, etcd)
        for server in scene.servers.all:
            until(lambda server=server: "waiting for etcd" in server.log.read_text(), "a server to wait for etcd")
        etcd.start()
        scene.register(spec("system", f"{scene.daemons.write('$$')}; {FOREVER}", ID="daemon"))
        periodic = {"Spec": "* * * * * * *", "SpecType": "cron"}
        scene.register(spec("batch", scene.runs.write("$NOMAD_JOB_ID"), ID="tick", Periodic=periodic))
        daemons = scene.daemons.wait(2)
        with contextlib.ExitStack() as submitting:
            for submitter in scene.submitters:
                submitter.start()
                submitting.callback(submitter.join)
                submitting.callback(submitter.is_done.set)
            scene.await_progress()
            for fault in (pause_the_leader, kill_the_leader, lose_a_member_of_etcd, lose_all_of_etcd):
                fault(scene)
                scene.await_progress()

        api = scene.servers.leader().api
        api.delete("/v1/job/tick")
        until(lambda: all(job["Status"] == "dead" or job["ID"] == "daemon" for job in api.get("/v1/jobs")), "the end")
        jobs = {job["ID"] for job in api.get("/v1/jobs")} - {"daemon", "tick"}
        assert jobs >= {name for each in scene.submitters for name in each.acknowledged}
        assert Counter(scene.runs.lines()) == dict.fromkeys(jobs, 1)
        ticks = [name for name in jobs if name.startswith("tick/")]
        assert ticks and not any("." in name for name in ticks)  # a second launch in one second would end in ".2"
        assert {reply.status for each in scene.submitters for reply in each.refusals} == {503}

        assert scene.daemons.lines() == daemons and all(map(alive, daemons))
        assert len(Job(api, "daemon").allocs()) == len(Job(api, "daemon").allocs("running")) == 2
        for node in api.get("/v1/nodes"):
            assert [each["Message"] for each in api.get(f"/v1/node/{node['ID']}")["Events"]] == ["Node registered"]
        expected = api.get("/v1/allocations")
        for server in scene.servers.all:
            until(lambda server=server: answer(server, "/v1/allocations", stale="") == expected, "the same state")
