"""A server and clients in processes of their own."""

import asyncio
import base64
import json

import aiohttp
import psutil
import pytest
from msgspec import msgpack

from yurt.actors.rpc.peer import PATH

from harness import SECOND, Cluster
from multi import FOREVER, NO_RESCHEDULE, Fleet, alive, names, on, rule, until
from support import run_yurt


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        fleet = Fleet(cluster)
        fleet.start("a", 'reserved {\ncpu = 500\nmemory = 1024\n}\nmeta { rack = "r1" }')
        fleet.join("b")
        yield fleet
        assert not any("Traceback" in agent.log.read_text() for agent in cluster.agents)


@pytest.fixture
def fleet(shared):
    yield shared
    shared.reset()


def test_what_a_client_reserves_is_not_given_out(fleet):
    assert fleet.node("a")["ReservedResources"]["Memory"]["MemoryMB"] == 1024
    assert fleet.run("system", memory=1025).placed() == ["b"]


def test_metadata_changes_while_a_client_runs_and_outlives_its_restart(fleet):
    job = fleet.run("system", Constraints=[rule("${meta.role}", "=", "web")])
    changed = fleet.api.put("/v1/client/metadata", {"NodeID": fleet.nodes["a"], "Meta": {"role": "web", "rack": None}})
    assert changed == {"Meta": {"role": "web"}, "Dynamic": {"role": "web", "rack": None}, "Static": {"rack": "r1"}}
    assert names(job.wait(1)) == ["a"]
    fleet.clients["a"].kill()
    assert fleet.clients["a"].start().wait_healthy().api.get("/v1/client/metadata") == changed
    assert fleet.node("a")["Meta"] == {"role": "web"}


@pytest.mark.parametrize("through", ["server", "a", "b"])
def test_logs_files_and_stats_of_any_node_come_through_any_agent(fleet, through):
    [alloc] = fleet.run("service", f"seq 200000 > local/big; echo ready; {FOREVER}", Constraints=on("a")).wait(1)
    api = fleet.clients.get(through, fleet.server).api

    def read(verb, **query):
        return api.request("GET", f"/v1/client/fs/{verb}/{alloc['ID']}", **query)

    until(lambda: read("logs", task="main", type="stdout", plain="true").text == "ready\n", "the log")
    assert read("cat", path="main/local/big").text.split() == [str(number + 1) for number in range(200000)]
    assert (read("cat", path="absent").status, read("cat", path="main/secrets").status) == (404, 403)
    assert api.get(f"/v1/client/allocation/{alloc['ID']}/stats")["ResourceUsage"]["MemoryStats"]["RSS"] > 0
    assert api.get("/v1/client/stats", node_id=fleet.nodes["a"])["Memory"]["Total"] > 0
    assert api.put(f"/v1/job/{alloc['JobID']}/evaluate", {})["EvalID"]


@pytest.mark.parametrize("through", ["server", "b"])
def test_exec_reaches_a_task_on_another_machine(fleet, through):
    [alloc] = fleet.run("service", Constraints=on("a")).wait(1)
    url = fleet.clients.get(through, fleet.server).api.address

    async def run(tty, script, typed):
        query = {"task": "main", "tty": tty, "command": json.dumps(["/bin/sh", "-c", script])}
        output = b""
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(f"{url}/v1/client/allocation/{alloc['ID']}/exec", params=query) as socket,
        ):
            for frame in typed:
                await socket.send_json(frame)
            while "exited" not in (frame := await socket.receive_json()):
                output += base64.b64decode(frame["stdout"]["data"])
        return output, frame["result"]["exit_code"]

    line = {"stdin": {"data": base64.b64encode(b"hi\n").decode()}}
    assert asyncio.run(run("false", "tr a-z A-Z; exit 3", [line, {"stdin": {"close": True}}])) == (b"HI\n", 3)
    output, _ = asyncio.run(
        run("true", "read x; stty size < /dev/tty", [{"tty_size": {"height": 11, "width": 77}}, line])
    )
    assert output.endswith(b"11 77\r\n")


@pytest.mark.parametrize(
    ("disk", "moves", "expected"),
    [({"Sticky": True}, False, 2), ({"Migrate": True}, True, 2), ({"Sticky": True}, True, 1), ({}, False, 1)],
)
def test_ephemeral_disks_stick_or_migrate(fleet, disk, moves, expected):
    ledger = fleet.ledger()
    count = "$(wc -l < local/runs) $(ls $NOMAD_ALLOC_DIR/data | wc -l)"
    fill = "head -c 900000 /dev/zero > $NOMAD_ALLOC_DIR/data/$NOMAD_ALLOC_ID"
    script = f"echo x >> local/runs; {fill}; {ledger.write(count)}; {FOREVER}"
    job = fleet.run_on("b", "service", script, group={"EphemeralDisk": {"SizeMB": 10} | disk})
    ledger.wait(1)
    if moves:
        fleet.drain("b", -1)
    else:
        fleet.run("service", cpu=1000, memory=900, Constraints=on("a"))  # bin packing alone would now choose "a"
        job.change()
    assert ledger.wait(2) == ["1 1", f"{expected} {expected}"]


def test_a_client_with_anothers_id_but_not_its_secret_is_refused(fleet):
    job = fleet.run("system")
    before = job.wait(2)
    impostor = fleet.cluster.start_client("impostor").wait_healthy()
    own_id = impostor.api.get("/v1/agent/self")["stats"]["client"]["node_id"]
    impostor.kill()
    fleet.api.put(f"/v1/node/{own_id}/purge")
    (impostor.folder / "data/client/identity.json").write_text(
        json.dumps({"id": fleet.nodes["a"], "secret": "a guess"})
    )
    impostor.start()
    until(lambda: "another secret" in impostor.log.read_text(), "the refusal")
    impostor.kill()
    assert fleet.node("a")["Name"] == "a" and {each["ID"] for each in job.wait(2)} == {each["ID"] for each in before}


@pytest.mark.parametrize("client_too", [False, True])
def test_when_the_keeper_is_killed_a_task_has_ended_before_it_starts_again(fleet, client_too):
    pids = fleet.ledger()
    is_alive = "grep -qs '^State:.[^Z]' /proc/$pid/status"
    script = f"for pid in $(cat {pids.path}); do {is_alive} && exit 9; done; {pids.write('$$')}; {FOREVER}"
    group = {"RestartPolicy": {"Attempts": 1, "Delay": SECOND // 100}, "ReschedulePolicy": NO_RESCHEDULE}
    job = fleet.run("service", script, Constraints=on("b"), group=group)
    job.wait(1)
    [first] = pids.wait(1)
    if client_too:
        fleet.clients["b"].kill()
    psutil.Process(int(first)).parent().kill()
    if client_too:
        fleet.clients["b"].start()
    assert [pid for pid in pids.wait(2) if alive(pid)] != [first] and not alive(first)


def test_two_agents_cannot_open_one_data_folder(fleet, tmp_path):
    (other := tmp_path / "ports.hcl").write_text("ports {\nhttp = 0\nrpc = 0\n}")
    for agent in (fleet.server, fleet.clients["a"]):
        done = run_yurt("agent", "-config", agent.config, "-config", other)
        assert done.returncode == 1 and "already in use by another agent" in done.stderr


def test_a_task_of_an_allocation_that_a_restore_forgot_is_ended(agents):
    fleet = Fleet(agents, "a")
    pids = fleet.ledger()
    kept = fleet.run("service", f"{pids.write('kept $$')}; {FOREVER}")
    kept.wait(1)
    saved = fleet.api.request("GET", "/v1/operator/snapshot").body
    fleet.run("service", f"{pids.write('later $$')}; {FOREVER}")
    pid = dict(line.split() for line in pids.wait(2))
    fleet.api.put("/v1/operator/snapshot", saved)
    until(lambda: not alive(pid["later"]), "the forgotten task to end")
    fleet.run("batch", "true").wait(1, "complete")
    assert alive(pid["kept"]) and len(kept.wait(1)) == 1


@pytest.mark.anyio
async def test_a_message_from_a_newer_node_is_refused_or_skipped_and_the_link_stays(fleet):
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(f"http://127.0.0.1:{fleet.server.rpc_port}{PATH}") as link,
    ):
        for number in (1, 2):
            frames = [("tell", 0, "Later", b"\x80"), ("nudge", 0, "", b""), ("ask", number, "Later", b"\x80")]
            await link.send_bytes(msgpack.encode(frames))
            [(kind, answered, _, words)] = msgpack.decode(await link.receive_bytes())
            assert (kind, answered, b"newer Yurt" in words) == ("error", number, True)
