import json
import re
import urllib.request

from harness import shell_task, wait_for
from single import FOREVER, NEVER, batch, events, group_of, idle_job, service


def test_the_example_runs_as_it_is_and_keeps_its_source(op, yurt, tmp_path):
    file, values = tmp_path / "example.nomad.hcl", tmp_path / "values.hcl"
    values.write_text('greeting = "hej"\n')
    yurt("init", file)
    assert "already exists" in yurt("job init -short", file, code=1)
    output = yurt("job run -var-file", values, file)
    assert "Deployment completed successfully" in output and "Warning" not in output and "\x1b" not in output
    address = re.search(r"127\.0\.0\.1:\d+", yurt("service info example"))[0]
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}").read() == b"hej\n"
    assert "Status = success" in yurt("alloc checks", op.allocs("example")[0]["ID"])
    assert op.read("example", "/submission", version=0)["Variables"] == values.read_text()
    assert yurt.run("job inspect -hcl example").stdout == file.read_text()
    plan = yurt("plan", file, NOMAD_VAR_greeting="hola", code=1)
    assert '+/- Env[GREETING]: "hej" => "hola"' in plan and "1 create/destroy update" in plan


def test_the_submission_keeps_only_the_variables_that_concern_the_job(op, yurt, tmp_path):
    yurt("init", file := tmp_path / "job.hcl")
    yurt("job run -detach", file, NOMAD_VAR_greeting="hola", NOMAD_VAR_password="secret")
    assert op.read("example", "/submission", version=0)["VariableFlags"] == {"greeting": "hola"}


def test_validate_and_output_need_no_agent(alone, tmp_path):
    alone("job init -short", file := tmp_path / "job.hcl")
    assert "#" not in file.read_text()
    assert json.loads(alone("job run -output", file))["Job"]["ID"] == "example"
    file.write_text(file.read_text().replace('provider = "nomad"', "").replace("type = ", 'region = "eu"\ntype = ', 1))
    output = alone("validate", file)
    assert "Job validation successful" in output and "Consul is not supported" in output
    file.write_text(file.read_text().replace("memory = 64", "memory = 1"))
    assert re.search(r"job\.hcl:\d+:\d+: memory.*MemoryMB", alone("validate", file, code=1), re.DOTALL)


def test_exit_codes_tell_no_room_from_failure(op, yurt):
    job = batch(shell_task("true", Resources={"CPU": 20, "MemoryMB": 99999}))
    assert 'Dimension "memory" exhausted on 1 nodes' in yurt("job run -", stdin=json.dumps(job), code=2)
    assert "Placement Failure\n" in yurt("job status", job["ID"])
    assert "Job not updated" in yurt("job run -check-index 1 -", stdin=json.dumps(job), code=1)


def test_a_failed_deployment_is_followed_through_its_rollback(op, yurt):
    job = service(group={"Update": {"MinHealthyTime": 10**8, "ProgressDeadline": 0, "AutoRevert": True}})
    op.submit(job)
    op.wait_deployed(job)
    group_of(job)["Tasks"] = [shell_task("exit 1")]
    output = yurt("job run -", stdin=json.dumps(job), code=1)
    assert re.search("rolling back to job version 0.*yurt alloc status.*completed successfully", output, re.DOTALL)
    assert 'args[1]: "exit 1" => "exec sleep 3600"' in yurt("job history -p -version 2", job["ID"])


def test_a_terminal_shows_a_deployment_live_until_it_is_promoted(op, yurt, tmp_path):
    job = service(group={"Count": 2, "Update": {"MinHealthyTime": 10**8, "Canary": 1}})
    op.submit(job)
    op.wait_deployed(job)
    (file := tmp_path / "job.json").write_text(json.dumps(job | {"Meta": {"release": "2"}}))
    terminal = yurt.at_terminal("job run", file)
    terminal.expect("yurt deployment promote")
    terminal.expect("work: 1 of 2 healthy")
    deployment = op.read(job, "/deployment")["ID"][:8]
    yurt("deployment pause", deployment)
    terminal.expect("Deployment is paused")
    yurt("deployment resume -detach", deployment)
    yurt("job promote -detach", job["ID"])
    assert "F\x1b[J" in terminal.expect("Deployment completed successfully")
    assert terminal.process.wait(30) == 0
    assert f"{deployment} {job['ID']} 1 successful" in yurt("job deployments", job["ID"])


def test_stop_asks_when_the_id_is_not_whole(op, yurt):
    op.submit(job := idle_job())
    assert "-yes" in yurt("stop", job["ID"][:-1], code=1)
    assert "Cancelling" in yurt("stop", job["ID"][:-1], stdin="n\n")
    assert not op.read(job)["Stop"]
    yurt("stop", job["ID"][:-1], stdin="y\n")
    assert op.read(job)["Stop"]


def test_scale_revert_and_eval(op, yurt):
    op.submit(job := idle_job())
    op.wait_eval(yurt("job scale -detach", job["ID"], "work", 1).split()[-1])
    assert "work 1 0" in yurt("job scaling-events", job["ID"])
    yurt("job revert -detach", job["ID"], 0)
    assert (op.read(job)["Version"], group_of(op.read(job))["Count"]) == (2, 0)
    short = yurt("job eval -detach", job["ID"]).split('"')[1]
    assert f"Job ID = {job['ID']}" in yurt("eval status", short)


def test_dispatch_and_force_make_children(op, yurt):
    on_request = batch(shell_task("cat local/in", DispatchPayload={"File": "in"}), ParameterizedJob={})
    op.submit(on_request)
    first, again = (yurt("job dispatch -idempotency-token t", on_request["ID"], "-", stdin="hi\n") for _ in range(2))
    child = first.split()[4]
    assert (op.wait_log(op.outcome(child)), again.split()[4]) == ("hi\n", child)
    op.submit(scheduled := batch(Periodic={"Spec": NEVER}))
    yurt("job periodic force", scheduled["ID"])
    assert re.search(r"Next Periodic Launch = \d{4}-.*/periodic-", yurt("job status", scheduled["ID"]), re.DOTALL)


def test_restart_works_in_place_or_by_replacing(op, yurt):
    job = service(FOREVER, shell_task(FOREVER, "side"), group={"Count": 2})
    op.submit(job)
    op.wait_deployed(job)
    old = op.allocs(job)
    assert "no task" in yurt("job restart -task absent", job["ID"], code=1)
    yurt("job restart -task side -batch-size 100%", job["ID"])
    wait_for(lambda: all(len(events(op.fresh(each), "side", "Started")) == 2 for each in old), "both restarts")
    assert [len(events(op.fresh(each), "main", "Started")) for each in old] == [1, 1]
    assert "canceled" in yurt("job restart -reschedule -batch-wait ask", job["ID"], stdin="n\n")
    assert [op.fresh(each)["DesiredStatus"] for each in old] == ["stop", "run"]
    assert len(op.wait_allocs(job, "running", count=2)) == 2
