"""Nodes, variables, namespaces, access control and the operator's commands."""

import json
import re

from harness import free_ports, shell_task, wait_for
from single import idle_job, make_job, service, unique, until_exists


def test_a_drain_is_followed_until_its_allocations_have_stopped(op, yurt, tmp_path):
    slow = shell_task(f"trap '' INT; echo ready; {until_exists(tmp_path / 'go')}", KillTimeout=25 * 10**9)
    alloc, everywhere = op.start(service(slow)), op.start(make_job("system", "exec sleep 100"))
    op.wait_log(alloc)
    terminal = yurt.at_terminal("node drain -enable -self -ignore-system -m kernel")
    terminal.expect("draining")
    assert "0 of 1 stopped" in terminal.expect("of 1 stopped") and terminal.process.poll() is None
    (tmp_path / "go").touch()
    terminal.expect("have stopped")
    assert (terminal.process.wait(30), op.fresh(everywhere)["ClientStatus"]) == (0, "running")
    node = json.loads(yurt("node status -self -json"))
    assert (node["SchedulingEligibility"], node["LastDrain"]["Meta"]) == ("ineligible", {"message": "kernel"})
    yurt("node eligibility -enable", node["ID"][:8])
    assert re.search(r"false eligible ready \S+ \d", yurt("node status -os -allocs"))


def test_node_meta_is_set_and_unset(yurt):
    yurt("node meta apply rack=r1 row=2")
    yurt("node meta apply -unset row")
    assert "Dynamic Meta\nrack = r1\n\n" in yurt("node meta read")
    assert "rack = r1" in yurt("node status -self -verbose -stats")


def test_a_variable_survives_a_trip_through_a_file(op, yurt, tmp_path):
    path, awkward = unique("app"), 'a "${b}" $${c} %{d}\n\\ é'
    yurt("var put", path, "plain=1", "odd.key=-", stdin=awkward)
    for language in ("hcl", "json"):
        (file := tmp_path / language).write_text(yurt.run("var get -out", language, path).stdout)
        yurt("var put", f"@{file}", f"plain={language}")
        assert op.api.get(f"/v1/var/{path}")["Items"] == {"plain": language, "odd.key": awkward}
    assert "Check-and-Set conflict" in yurt("var put", f"@{file}", code=1)
    assert yurt.run("var get -item odd.key", path).stdout == awkward
    assert "Check-and-Set conflict" in yurt("var purge -check-index 1", path, code=1)
    yurt("var purge", path)
    assert yurt("var list -out terse", path) == ""


def test_a_namespace_comes_from_a_file_and_scopes_commands(op, yurt):
    name = unique("team")
    spec = f'name = "{name}"\nmeta {{ owner = "ada" }}\ncapabilities {{ disabled_task_drivers = ["exec"] }}'
    yurt("namespace apply -", stdin=spec)
    yurt("namespace apply -description Payments", name)
    assert re.search("= Payments.*DisabledDrivers = exec.*owner = ada", yurt("namespace status", name), re.DOTALL)
    yurt("job run -detach -", stdin=json.dumps(idle_job(ID="ledger")), NOMAD_NAMESPACE=name)
    assert f"Namespace = {name}" in yurt("job status -namespace * ledger")
    yurt("job stop -purge -namespace * ledger")
    yurt("namespace delete", name)
    assert name not in yurt("namespace list")


def test_scheduler_settings_change_one_at_a_time(yurt):
    yurt("operator scheduler set-config -preempt-batch-scheduler -scheduler-algorithm spread")
    yurt("operator scheduler set-config -preempt-system-scheduler=false")
    shown = yurt("operator scheduler get-config")
    assert re.search("= spread.* System Scheduler = false.* Batch Scheduler = true", shown, re.DOTALL)
    assert "not updated" in yurt("operator scheduler set-config -check-index 1 -preempt-system-scheduler", code=1)


def test_a_snapshot_brings_back_what_was_purged(op, yurt, tmp_path):
    op.settle(job := idle_job())
    yurt("operator snapshot save", file := tmp_path / "backup.snap")
    assert (list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)
    assert json.loads(yurt("operator snapshot inspect -json", file))["Records"]["job"] == 1
    yurt("job stop -purge", job["ID"])
    yurt("operator snapshot restore", file)
    assert op.read(job)["Stop"] is False
    file.write_bytes(file.read_bytes()[:-1])
    assert "damaged" in yurt("operator snapshot inspect", file, code=1)


def with_flags(agents, flags):
    agents.command = ["sh", "-c", f'exec "$@" {flags}', "-", *agents.command]


def test_agent_flags_win_over_its_config(agents, alone):
    with_flags(agents, "-client -node n1 -dc moon -region eu -node-class big -meta b=2 -network-interface lo")
    alone.env["NOMAD_ADDR"] = agents.start_server(extra='client { meta { a = "1" } }').api.address
    node = agents.api.get(f"/v1/node/{agents.wait_nodes(1)['n1']}")
    assert (node["Datacenter"], node["NodeClass"], node["Meta"]) == ("moon", "big", {"a": "1", "b": "2"})
    assert re.search(r"n1\.eu 127\.0\.0\.1 \d+ alive true", alone("server members"))
    assert "registration successful" in alone("job run -detach -", stdin=json.dumps(idle_job(Region="eu")))


def test_a_server_and_a_client_need_a_config_only_for_their_ports(alone, tmp_path):
    http, rpc, other = free_ports(3)
    roles = {
        "server": (f"http = {http}\nrpc = {rpc}", "-server -bootstrap-expect=1"),
        "client": (f"http = {other}", f"-client -servers 127.0.0.1:{rpc} -network-interface lo -node far"),
    }
    for name, (ports, flags) in roles.items():
        (config := tmp_path / f"{name}.hcl").write_text(f'bind_addr = "0.0.0.0"\nports {{\n{ports}\n}}')
        agent = alone.start(
            f"agent {flags} -bind 127.0.0.1 -log-level error -data-dir", tmp_path / name, "-config", config
        )
        assert "at http://127.0.0.1:" in agent.stdout.readline(), agent.stderr.read()
        assert any((tmp_path / name).iterdir())
    wait_for(lambda: "far" in alone("node status -address", f"127.0.0.1:{http}"), "the node to join")


def test_tokens_get_what_their_roles_grant(agents, alone):
    with_flags(agents, "-acl-enabled")
    alone.env["NOMAD_ADDR"] = agents.start_dev().api.address
    assert "Permission denied" in alone("job status", code=1)
    alone.env["NOMAD_TOKEN"] = re.search(r"Secret ID = (\S+)", alone("acl bootstrap"))[1]
    alone("acl policy apply jobs -", stdin='namespace "default" { policy = "read" }')
    alone("acl policy apply -job web nodes -", stdin='node { policy = "read" }')
    assert re.search("JobID = web\n.*Rules\nnode {", alone("acl policy info nodes"), re.DOTALL)
    role = alone("acl role create -name reader -policy jobs -t {{.ID}}").strip()
    token = json.loads(alone("acl token create -role-name reader -ttl 1h -json"))
    assert "Permission denied" in alone("node status -token", token["SecretID"], code=1)
    assert "Policies = jobs,nodes" in alone("acl role update -policy nodes", role)
    assert "ready" in alone("node status -token", token["SecretID"])
    assert re.search(f"Name = ci\n.*{role} reader", alone("acl token update -name ci", token["AccessorID"]), re.DOTALL)
    assert f"ci client false {token['AccessorID']} false" in alone("acl token list")
    alone("acl token delete", token["AccessorID"])
    assert "403" in alone("job status -token", token["SecretID"], code=1)


def test_tls_init_prints_all_that_mutual_tls_needs(agents, alone, tmp_path):
    advice = alone.run("tls init -dir", tmp_path / "tls").stdout
    agents.server = agents._add("dev", "dc1", re.search(r"tls \{.*?\}\n", advice, re.DOTALL)[0], ["-dev"])
    wait_for(lambda: "https://" in agents.server.log.read_text(), "the agent to listen")
    alone.env["NOMAD_ADDR"] = agents.api.address.replace("http", "https")
    assert "is not trusted" in alone("node status", code=1)
    assert "-client-cert" in alone("node status -tls-skip-verify", code=1)
    alone.env |= dict(re.findall(r"export (NOMAD_C\w+)=(\S+)", advice))
    assert "is not trusted" in alone("node status", NOMAD_TLS_SERVER_NAME="other", code=1)
    (tmp_path / "trusted").mkdir()
    (tmp_path / "tls/ca.pem").rename(tmp_path / "trusted/ca.pem")
    alone.env |= {
        "NOMAD_CACERT": "",
        "NOMAD_CAPATH": f"{tmp_path}/trusted",
        "NOMAD_TLS_SERVER_NAME": "server.global.nomad",
    }
    alone("job run -", stdin=json.dumps(service(ID="web")))
    assert alone("exec -job web echo hello") == "hello\n"
