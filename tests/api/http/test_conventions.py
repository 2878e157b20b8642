import base64
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cluster, shell_task
from single import FOREVER, UNKNOWN_ID, Operator, batch, idle_job, job_path, service, until_exists


@pytest.fixture(scope="module")
def op():
    with Cluster() as cluster:
        cluster.start_dev()
        yield Operator(cluster)
        assert "Traceback" not in cluster.server.log.read_text()


def test_a_callers_mistake_is_400_and_names_the_cause(op):
    job = idle_job()
    op.submit(job)
    for method, path, body, cause in [
        ("PUT", "/v1/jobs", b"{not json", "JSON"),
        ("PUT", "/v1/jobs", [], "object"),
        ("PUT", "/v1/jobs", {}, "Job"),
        ("PUT", "/v1/jobs", {"Job": service(Priority="high")}, "Priority"),
        ("PUT", "/v1/jobs", {"Job": service(Priority=101)}, "Priority"),
        ("PUT", "/v1/jobs", {"Job": service(Namespace="absent")}, "absent"),
        ("PUT", "/v1/jobs", {"Job": batch(ID=job["ID"])}, "type"),
        ("PUT", "/v1/job/other", {"Job": job}, "path"),
        ("PUT", job_path(job, "/dispatch"), {"Payload": "not base64!"}, "Payload"),
        ("PUT", job_path(job, "/scale"), {"Target": {"Group": "wrok"}, "Count": 1}, '"work"'),
        ("PUT", "/v1/jobs", {"Job": service(NodePool="absent")}, "node pool"),
        ("PUT", "/v1/job/absent/dispatch", {}, "not found"),
        ("PUT", f"/v1/node/{UNKNOWN_ID}/purge", {}, "not found"),
        ("GET", "/v1/jobs?index=x", None, "index"),
        ("GET", "/v1/jobs?wait=soon", None, "wait"),
        ("GET", "/v1/jobs?region=mars", None, "mars"),
        ("PUT", "/v1/operator/scheduler/configuration", {"SchedulerAlgorithm": "luck"}, "luck"),
    ]:
        reply = op.api.request(method, path, body)
        assert (reply.status, cause in reply.text) == (400, True), (path, reply.text)
    assert op.read(job)["Version"] == 0


def test_what_is_missing_is_404_and_a_wrong_method_405(op):
    paths = [
        "job/absent",
        *(f"{kind}/{UNKNOWN_ID}" for kind in ("allocation", "evaluation", "node", "deployment", "client/fs/ls")),
    ]
    assert [
        (each.status, "not found" in each.text) for each in (op.api.request("GET", f"/v1/{path}") for path in paths)
    ] == [(404, True)] * 6
    assert "no route" in op.api.request("GET", "/v1/quotas").text
    assert op.api.request("DELETE", "/v1/jobs").status == 405


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://example.com"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:1"}, 200),
    ],
)
def test_web_pages_cannot_reach_the_api(op, headers, status):
    connection = http.client.HTTPConnection(op.api.address.removeprefix("http://"))
    connection.request("GET", "/v1/jobs", headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_a_blocking_query_returns_the_change_that_woke_it(op):
    job = idle_job()
    op.settle(job)
    index = op.api.request("GET", job_path(job)).headers["X-Nomad-Index"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(op.read, job, index=index, wait="60s")
        op.settle(idle_job())
        op.submit(job | {"Priority": 7})
    assert waiting.result()["Priority"] == 7 and op.read(job, index=10**9, wait="10ms")["Priority"] == 7


def test_lists_take_prefixes_and_pages(op):
    for name in "cab":
        op.submit(idle_job(ID=f"page-{name}"))
    first = op.api.request("GET", "/v1/jobs", prefix="page-", per_page=2)
    rest = op.api.get("/v1/jobs", prefix="page-", per_page=2, next_token=first.headers["X-Nomad-NextToken"])
    assert [[each["ID"][-1] for each in page] for page in (first.json(), rest)] == [["a", "b"], ["c"]]


def test_validate_plan_and_run_all_report_what_has_no_effect(op):
    job = service(shell_task(FOREVER, Vault={"Policies": ["x"]}), group={"Count": 0})
    answers = op.api.put("/v1/validate/job", {"Job": job}), op.plan(job), op.submit(job)
    assert ["vault is not supported" in answer["Warnings"] for answer in answers] == [True] * 3


def test_links_and_pipes_lead_nowhere_outside_an_allocations_folder(op, tmp_path):
    (tmp_path / "outside").write_text("swordfish")
    links = f"ln -s {tmp_path}/outside out; ln -s ../secrets s; ln -s real in"
    script = f"cd local; echo swordfish > ../secrets/key; mkfifo pipe; echo ok > real; {links}"
    alloc = op.finish(batch(script))
    replies = {name: op.fs("cat", alloc, path=f"main/local/{name}") for name in ("out", "s/key", "pipe", "in")}
    assert {name: reply.status for name, reply in replies.items()} == {"out": 403, "s/key": 403, "pipe": 400, "in": 200}


def test_a_followed_log_ends_with_its_task(op):
    job = batch("echo one; echo two")
    op.submit(job)
    assert op.log(op.wait_allocs(job)[0], follow="true") == "one\ntwo\n"


def test_a_shells_own_variable_in_braces_fails_with_a_hint(op):
    alloc = op.finish(batch("for x in a; do echo ${x}; done"))
    assert "write $x" in json.dumps(alloc["TaskStates"])
    assert op.output(batch("for x in a; do echo $${x} ${x:-b}; done")) == "a a\n"


@pytest.mark.usefixtures("nomad_cli")
def test_the_real_cli_plans_runs_inspects_reads_and_stops(op, tmp_path):
    (file := tmp_path / "job.hcl").write_text(
        'job "cli" {\nupdate { min_healthy_time = "10ms" }\ntask "t" {\ndriver = "raw_exec"\n'
        'config {\ncommand = "/bin/sh"\nargs = ["-c", "echo hello; exec sleep 100"]\n}\n}\n}'
    )

    def nomad(*arguments, code=0):
        done = op.cli(*map(str, arguments))
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    assert "(1 create)" in nomad("job", "plan", file, code=1)
    assert "Deployment completed successfully" in nomad("job", "run", file)
    assert json.loads(nomad("job", "inspect", "cli"))["Job"]["Stable"] is True
    op.wait_log(op.allocs("cli")[0], task="t")
    assert nomad("alloc", "logs", "-job", "cli") == "hello\n"
    nomad("job", "stop", "cli")
    assert "dead (stopped)" in nomad("job", "status", "cli")


def test_a_file_can_be_followed(op, tmp_path):
    alloc = op.start(
        service(f"echo one > local/f; echo ready; {until_exists(tmp_path / 'go')}; echo two >> local/f; {FOREVER}")
    )
    op.wait_log(alloc)
    with op.stream(f"/v1/client/fs/stream/{alloc['ID']}", path="main/local/f", origin="end", offset=3) as frames:
        first = next(frames)
        (tmp_path / "go").touch()
        assert [base64.b64decode(frame["Data"]) for frame in (first, next(frames))] == [b"ne\n", b"two\n"]


def test_a_scaling_block_is_a_policy_whose_id_lasts(op):
    job = service(group={"Count": 0, "Scaling": {"Min": 0, "Max": 3, "Policy": {"cooldown": "1m"}}})
    op.submit(job)
    [stub] = op.api.get("/v1/scaling/policies", job=job["ID"])
    op.submit(job | {"Priority": 60})
    policy = op.api.get(f"/v1/scaling/policy/{stub['ID']}")
    assert (policy["Max"], policy["Policy"], policy["Target"]["Group"]) == (3, {"cooldown": "1m"}, "work")


def test_a_namespace_can_limit_the_drivers_of_its_jobs(op):
    op.api.put("/v1/namespace/strict", {"Capabilities": {"DisabledTaskDrivers": ["raw_exec"]}})
    reply = op.try_submit(service(Namespace="strict"))
    assert (reply.status, "raw_exec" in reply.text) == (400, True)


def test_a_node_pool_can_be_made_before_its_nodes_and_deleted_after_its_jobs(op):
    op.api.put("/v1/node/pools", {"Name": "gpu"})
    job = batch(NodePool="gpu")
    op.submit(job)
    assert [each["ID"] for each in op.api.get("/v1/node/pool/gpu/jobs")] == [job["ID"]]
    assert (op.api.get("/v1/node/pool/gpu/nodes"), op.api.request("DELETE", "/v1/node/pool/gpu").status) == ([], 400)
    op.api.delete(job_path(job), purge="true")
    op.api.delete("/v1/node/pool/gpu")


def test_a_page_token_carries_any_job_id(op):
    names = [f"päge-{each}" for each in ("%41", "é", "☃")]
    for name in names:
        op.submit(idle_job(ID=name))
    first = op.api.request("GET", "/v1/jobs", prefix="päge", per_page=1)
    rest = op.api.get("/v1/jobs", prefix="päge", next_token=first.headers["X-Nomad-NextToken"])
    assert [each["ID"] for each in first.json() + rest] == names


def test_hcl_that_is_sent_to_the_server_reads_none_of_its_files(op, tmp_path):
    (tmp_path / "secret").write_text("swordfish")
    reply = op.api.request("PUT", "/v1/jobs/parse", {"JobHCL": f'job "x" {{ name = file("{tmp_path}/secret") }}'})
    assert (reply.status, "swordfish" in reply.text) == (400, False)


def test_a_body_past_the_limit_or_nested_too_deeply_is_refused_and_the_agent_goes_on(op):
    deep = b'{"Job": {"Meta": {}, "Multiregion": ' + b'{"a":' * 900 + b"1" + b"}" * 902
    assert [
        op.api.request("PUT", "/v1/jobs", each).status for each in (b" " * (32 * 2**20 + 1), b"[" * 10**5, deep)
    ] == [413, 400, 400]
    assert op.api.get("/v1/status/leader")
