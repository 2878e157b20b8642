"""Agents that lose their data, their server or their disk space, under running tasks."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from harness import SECOND, Cluster
from multi import FOREVER, HOUR, QUICK_HEARTBEAT, Fleet, alive, until

RESTARTS = {"Attempts": 10, "Mode": "delay", "Interval": HOUR, "Delay": SECOND // 5}


@pytest.fixture
def fleet(agents):
    return Fleet(agents, "a", server=QUICK_HEARTBEAT)


def serve(fleet, **group):
    """Returns the job, the PID of its task, and the ledger of all its runs."""
    pids = fleet.ledger()
    job = fleet.run("service", f"echo rows > ../alloc/data/rows; {pids.write('$$')}; {FOREVER}", group=group)
    job.wait(1)
    return job, int(pids.wait(1)[0]), pids


def has_rows(fleet):
    return any((fleet.clients["a"].folder / "data/alloc").glob("*/alloc/data/rows"))


def health(agent):
    with contextlib.suppress(OSError):
        return agent.api.request("GET", "/v1/agent/health").json()["client"]["message"]
    return ""


def empty_the_server(fleet):
    fleet.server.kill()
    shutil.rmtree(fleet.server.folder / "data")
    fleet.server.start().wait_healthy()
    until(lambda: "another cluster" in health(fleet.clients["a"]), "the node to be refused")


def check_recovery_from_a_snapshot(fleet, job, pid, snapshot):
    client = fleet.clients["a"]
    empty_the_server(fleet)
    client.kill()
    client.start()
    until(lambda: "another cluster" in health(client), "the node to be refused after its restart too")
    assert "another cluster" in client.log.read_text() and fleet.api.get("/v1/nodes") == []

    fleet.api.put("/v1/operator/snapshot", snapshot)
    until(lambda: health(client) == "ok", "the node to join")
    fleet.run("batch", "true").wait(1, "complete")
    assert alive(pid) and has_rows(fleet) and len(job.allocs()) == 1


def test_a_node_waits_out_an_empty_server_and_carries_on_after_the_restore(fleet):
    job, pid, _ = serve(fleet)
    check_recovery_from_a_snapshot(fleet, job, pid, fleet.api.request("GET", "/v1/operator/snapshot").body)


def test_so_does_one_that_was_upgraded_from_the_release(released_agent):
    with Cluster(released_agent) as cluster:
        fleet = Fleet(cluster, "a", server=QUICK_HEARTBEAT)
        job, pid, _ = serve(fleet)
        snapshot = fleet.api.request("GET", "/v1/operator/snapshot").body
        cluster.command = Cluster.command_of(os.environ["AGENT"])
        for agent in (fleet.server, fleet.clients["a"]):
            agent.stop()
            agent.start().wait_healthy()
        fleet.run("batch", "true").wait(1, "complete")
        check_recovery_from_a_snapshot(fleet, job, pid, snapshot)


def test_the_release_can_read_what_this_server_stores(fleet, released_agent):
    """Servers on etcd read each other's log, and are upgraded one at a time."""
    job, pid, _ = serve(fleet)
    fleet.server.stop()
    fleet.cluster.command = Cluster.command_of(released_agent)
    fleet.server.start().wait_healthy()
    fleet.run("batch", "true").wait(1, "complete")
    assert alive(pid) and len(job.allocs("running")) == 1


def test_deleting_its_identity_ends_a_nodes_tasks_and_moves_it_to_the_new_cluster(fleet):
    _, pid, _ = serve(fleet)
    empty_the_server(fleet)
    (client := fleet.clients["a"]).stop()
    (client.folder / "data/client/identity.json").unlink()
    client.start().wait_healthy()
    fleet.run("batch", "true").wait(1, "complete")
    until(lambda: not alive(pid), "the old task to end")


def test_work_that_an_older_state_does_not_know_is_stopped_and_keeps_its_files(fleet):
    snapshot = fleet.api.request("GET", "/v1/operator/snapshot").body
    _, pid, _ = serve(fleet)
    fleet.api.put("/v1/operator/snapshot", snapshot)
    until(lambda: not alive(pid), "the task to end")
    fleet.run("batch", "true").wait(1, "complete")
    assert has_rows(fleet)
    fleet.clients["a"].api.request("GET", "/v1/client/gc")
    assert not has_rows(fleet)


def test_a_client_that_restarts_without_its_server_goes_on_supervising(fleet):
    _, pid, pids = serve(fleet, RestartPolicy=RESTARTS)
    _, impatient, _ = serve(fleet, StopAfterClientDisconnect=3 * SECOND)
    fleet.server.kill()
    fleet.clients["a"].kill()
    os.kill(pid, signal.SIGKILL)
    fleet.clients["a"].start()
    assert alive(pids.wait(2)[1])
    until(lambda: not alive(impatient), "the other to be stopped")


def test_restarting_a_client_changes_nothing_about_its_services(fleet):
    job, _, _ = serve(fleet, Services=[{"Name": "db", "Provider": "nomad"}])
    before = until(lambda: fleet.api.get("/v1/service/db"), "the service"), job.allocs()[0]["TaskStates"]
    fleet.clients["a"].stop()
    fleet.clients["a"].start().wait_healthy()
    fleet.run("batch", "true").wait(1, "complete")
    assert (fleet.api.get("/v1/service/db"), job.allocs()[0]["TaskStates"]) == before


def test_a_task_whose_driver_has_been_switched_off_is_ended(fleet):
    job, pid, _ = serve(fleet)
    (client := fleet.clients["a"]).stop()
    client.config.write_text(
        client.config.read_text().replace("config {\n    enabled = true", "config {\nenabled = false")
    )
    client.start()
    [alloc] = job.wait(1, "failed")
    until(lambda: not alive(pid), "the task to end")
    assert any("not enabled" in each["DisplayMessage"] for each in alloc["TaskStates"]["main"]["Events"])


def test_a_frozen_keeper_shows_on_its_node_and_in_the_work_that_waits(fleet):
    _, pid, _ = serve(fleet)
    (keeper := psutil.Process(pid).parent()).suspend()
    job = fleet.run("batch", "true")
    until(lambda: not fleet.node("a")["Drivers"]["raw_exec"]["Healthy"], "the node to show it")
    assert f"PID {keeper.pid}" in health(fleet.clients["a"])
    until(lambda: "does not answer" in str(job.allocs()[0]["TaskStates"]), "the allocation to show it")
    keeper.resume()
    job.wait(1, "complete")
    until(lambda: fleet.node("a")["Drivers"]["raw_exec"]["Healthy"], "the node to recover")


@pytest.mark.usefixtures("may_mount")
def test_work_that_ends_while_its_client_is_down_with_a_full_disk_does_not_run_again(agents):
    fleet = Fleet(agents)
    fleet.join("a", client="disk_total_mb = 10000")
    (client := fleet.clients["a"]).stop()
    data, runs, gate = client.folder / "data", fleet.ledger(), fleet.gate()
    old = data.rename(client.folder / "old")
    data.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", data], check=True)
    shutil.copytree(old, data, dirs_exist_ok=True)
    client.start().wait_healthy()
    job = fleet.run("batch", f"{gate.wait()}; {runs.write('$$')}", count=20, group={"RestartPolicy": RESTARTS})
    job.wait(20)
    with pytest.raises(OSError, match="No space"):
        (data / "filler").write_bytes(bytes(2**23))
    client.stop()
    gate.open()
    pids = runs.wait(20)
    until(lambda: not any(map(alive, pids)), "the tasks to end")
    (data / "filler").unlink()
    client.start()
    job.wait(20, "complete")
    assert runs.lines() == pids
