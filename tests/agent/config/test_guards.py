"""The config's guards, on real agents."""

import os

from harness import shell_task
from multi import Fleet, alive, until
from single import FOREVER, Operator, assert_refused, batch, events, idle_job, template


def plugin(setting):
    return f'plugin "raw_exec" {{ config {{ {setting} }} }}\n'


def told(alloc):
    return " ".join(each["DisplayMessage"] for each in events(alloc))


def test_subprocess_is_held_to_the_guards_of_raw_exec_and_no_log_level_hides_a_warning(agents):
    agents.start_dev(drivers="raw_exec,subprocess", extra=plugin('denied_host_uids = "abc"') + 'log_level = "OFF"')
    [node_id] = agents.wait_nodes(1).values()
    assert "denied_host_uids must be IDs and ranges" in agents.server.log.read_text()
    for driver in ("raw_exec", "subprocess"):
        alloc = Operator(agents).finish(batch(shell_task("true", Driver=driver)))
        assert "denied_host_uids" in told(alloc) and not events(alloc, kind="Started")
        assert "denied_host_uids" in agents.api.get(f"/v1/node/{node_id}")["Drivers"][driver]["HealthDescription"]


def test_denied_variables_and_functions_are_out_of_a_tasks_reach(agents):
    agents.env |= {"KEY_OF_HOST": "1", "KEPT": "2"}
    agents.start_dev(client='template { function_blacklist = ["file"] }', extra=plugin('denied_envvars = ["KEY_*"]'))
    op, script = Operator(agents), "echo $KEY_OF_HOST $KEY_OF_JOB $KEPT $(cat local/out)"
    task = shell_task(script, Env={"KEY_OF_JOB": "3"}, Templates=[template('{{ env "KEY_OF_HOST" }}')])
    assert op.output(batch(task)) == "2\n"
    assert "function_denylist" in told(op.finish(batch(shell_task("true", Templates=[template('{{ file "a" }}')]))))
    assert "WARNING" not in agents.server.log.read_text()


def test_a_running_task_is_ended_when_its_agent_returns_with_a_guard_against_it(agents):
    fleet = Fleet(agents, "a")
    ledger, client = fleet.ledger(), fleet.clients["a"]
    job = fleet.run("service", f"{ledger.write('$$')}; {FOREVER}")
    [stub], [pid] = job.wait(1), ledger.wait(1)
    client.stop()
    client.config.write_text(client.config.read_text() + plugin(f"denied_host_uids = {os.geteuid()}"))
    client.start()
    until(lambda: "denied_host_uids" in told(fleet.alloc(stub)) and not alive(pid), "the task to be ended")


def test_a_servers_switches_and_limits(agents):
    server = """
        enable_event_broker = false
        job_max_priority    = 60
        job_max_source_size = "10B"
        search { limit_results = 1, min_term_length = 3 }
    """
    agents.start_server(server=server, extra="ui { enabled = false }\ntelemetry { prometheus_metrics = false }")
    op, api = Operator(agents), agents.api
    assert {api.request("GET", path).status for path in ("/", "/ui/jobs", "/ui/static/main.js")} == {404}
    assert [api.request("GET", "/v1/metrics", format=each).status for each in ("prometheus", "")] == [415, 200]
    assert_refused(api.request("GET", "/v1/event/stream"), "enable_event_broker")
    assert_refused(op.try_submit(idle_job(Priority=61)), "job_max_priority")
    assert_refused(op.try_submit(idle_job(), EvalPriority=61), "between 1 and 60")
    for name, source, status in (("web-1", "x" * 10, 200), ("web-2", "x" * 11, 404)):
        op.submit(idle_job(ID=name, Priority=60), Submission={"Source": source, "Format": "hcl2"})
        assert api.request("GET", f"/v1/job/{name}/submission", version=0).status == status
    assert_refused(api.request("PUT", "/v1/search/fuzzy", {"Text": "we"}), "at least 3")
    found = api.put("/v1/search/fuzzy", {"Text": "web", "Context": "jobs"})
    assert (len(found["Matches"]["jobs"]), found["Truncations"]["jobs"]) == (1, True)


def test_a_client_with_its_page_off_does_not_relay_the_servers(agents):
    agents.start_server(server="search { fuzzy_enabled = false }")
    client = agents.start_client("a", extra="ui { enabled = false }").wait_healthy()
    agents.wait_nodes(1)
    assert [each.api.request("GET", "/ui/").status for each in (agents.server, client)] == [200, 404]
    assert_refused(client.api.request("PUT", "/v1/search/fuzzy", {"Text": "web"}), "fuzzy_enabled")
