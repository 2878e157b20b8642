"""What the web page changes, what a token lets it do, and how it gets over a break."""

import re

import pytest
from playwright.sync_api import expect

from harness import Cluster, job_of, shell_task, wait_for

JOB_FILE = """
variable "release" { default = "one" }
job "pasted" {
  group "work" {
    task "main" {
      driver = "raw_exec"
      env { RELEASE = var.release }
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
      vault { policies = ["app"] }
    }
  }
}
"""


@pytest.fixture(scope="module")
def api():
    with Cluster() as shared:
        shared.start_dev()
        shared.wait_nodes(1)
        yield shared.api


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def press_and_agree(page, name):
    press(page, name)
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def state(page):
    return page.locator(".title .pill")


def service(**fields):
    return job_of("service", shell_task("exec sleep 600"), **fields)


def test_a_job_is_stopped_and_purged_only_once_the_user_agrees(page, api, expected_failures):
    api.put("/v1/jobs", {"Job": service(ID="doomed")})
    page.goto(f"{api.address}/ui/jobs/doomed")
    press(page, "Stop")
    press(page, "Cancel")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not api.get("/v1/job/doomed")["Stop"]

    press_and_agree(page, "Stop")
    expect(state(page)).to_have_text("stopped")
    assert api.get("/v1/job/doomed")["Stop"]

    expected_failures.append("404.*/doomed")  # the view may hear of the purge before it is left
    press_and_agree(page, "Purge")
    expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert api.request("GET", "/v1/job/doomed").status == 404


def test_canaries_are_promoted(page, api):
    group = {"Count": 2, "Update": {"Canary": 1, "MaxParallel": 2, "MinHealthyTime": 1, "HealthCheck": "task_states"}}
    api.put("/v1/jobs", {"Job": service(ID="site", group=group)})
    page.goto(f"{api.address}/ui/jobs/site")
    deployment = page.get_by_role("region", name="Deployment")
    expect(deployment.locator(".pill")).to_have_text("successful")

    api.put("/v1/jobs", {"Job": job_of("service", shell_task("exec sleep 601"), ID="site", group=group)})
    expect(deployment).to_contain_text(re.compile("Version 1.*1 healthy.*1 of 2"))
    expect(page.get_by_text("canary", exact=True)).to_have_count(1)
    press_and_agree(page, "Promote")
    expect(deployment.locator(".pill")).to_have_text("successful")
    expect(page.get_by_role("button", name="2 stopped")).to_be_visible()


def test_a_job_file_runs_only_as_it_was_planned(page, api, expected_failures):
    expected_failures.append(r"400.*/v1/jobs")
    page.goto(f"{api.address}/ui/run")
    plan, run = page.get_by_role("region", name="Plan"), page.get_by_role("button", name="Run")
    page.get_by_label("Job file in HCL").fill('job "pasted" {')
    press(page, "Plan")
    expect(plan).to_contain_text("input.hcl:1")

    page.get_by_label("Job file in HCL").fill(JOB_FILE)
    press(page, "Plan")
    expect(plan).to_contain_text(re.compile(r"work: 1 to place.*vault is not supported.*Env\[RELEASE\]: one"))
    page.get_by_text("Variables", exact=True).click()
    page.get_by_label("Variables in HCL").fill('release = "two"')
    expect(run).to_be_disabled()

    press(page, "Plan")
    expect(run).to_be_enabled()
    api.put("/v1/jobs", {"Job": service(ID="pasted")})
    run.click()
    expect(plan).to_contain_text("Plan it again")
    assert api.get("/v1/job/pasted")["Version"] == 0

    press(page, "Plan")
    run.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("pasted")
    assert api.get("/v1/job/pasted")["TaskGroups"][0]["Tasks"][0]["Env"] == {"RELEASE": "two"}
    assert api.get("/v1/job/pasted/submission", version=1)["Source"] == JOB_FILE


def test_a_node_is_made_ineligible_and_drained(agents, page):
    api = agents.start_dev().api
    node = agents.wait_nodes(1)["dev"]
    api.put("/v1/jobs", {"Job": job_of("batch", shell_task("exec sleep 600"))})  # a drain waits for batch work
    page.goto(f"{api.address}/ui/clients/{node}")
    expect(page.get_by_role("button", name="1 running")).to_be_visible()
    press_and_agree(page, "Make ineligible")
    expect(state(page)).to_have_text("ineligible")

    press(page, "Drain")
    page.get_by_label("Deadline").select_option("10 minutes")
    page.get_by_label("Leave system jobs running").check()
    press(page.get_by_role("dialog"), "Drain")
    expect(state(page)).to_have_text("draining")
    drain = api.get(f"/v1/node/{node}")["DrainStrategy"]
    assert (drain["Deadline"], drain["IgnoreSystemJobs"]) == (600 * 10**9, True)

    press_and_agree(page, "Cancel drain")
    expect(state(page)).to_have_text("ready")


def test_a_token_gets_what_it_may_read_and_no_more(agents, page, expected_failures):
    expected_failures.append("403")
    api = agents.start_server(extra="acl { enabled = true }").api
    api.token = api.put("/v1/acl/bootstrap")["SecretID"]
    api.put("/v1/acl/policy/reader", {"Name": "reader", "Rules": 'namespace "default" { policy = "read" }'})
    reader = api.put("/v1/acl/token", {"Type": "client", "Policies": ["reader"]})

    page.goto(f"{api.address}/ui/jobs")
    expect(page.get_by_role("status")).to_have_text("Not live")
    page.get_by_role("link", name="Enter a token").click()
    page.get_by_label("Secret ID").fill(reader["AccessorID"])
    press(page, "Use token")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Secret ID").fill(reader["SecretID"])
    press(page, "Use token")
    expect(page.get_by_role("status")).to_have_text("Live")  # though it may not follow nodes
    assert page.evaluate("[Object.values(sessionStorage), localStorage.length]") == [[reader["SecretID"]], 0]

    api.put("/v1/jobs", {"Job": service(ID="guarded")})
    page.get_by_role("link", name="guarded").click()
    press(page, "Stop")
    press(page.get_by_role("dialog"), "Stop")
    expect(page.get_by_role("dialog")).to_contain_text("Permission denied")

    api.delete(f"/v1/acl/token/{reader['AccessorID']}")
    expect(page.locator("main")).to_contain_text("Permission denied")
    expect(page.locator(".feed")).to_have_text("Not live")


def test_the_page_says_when_it_is_cut_off_and_then_catches_up(agents, page, expected_failures):
    expected_failures.append("net::ERR_")
    server = agents.start_server()
    server.api.put("/v1/jobs", {"Job": service(ID="before")})
    page.goto(f"{server.api.address}/ui/jobs")
    expect(page.locator("tbody a")).to_have_text(["before"])

    page.context.set_offline(True)  # so that it cannot be back in time to hear of the changes
    server.kill()
    expect(page.get_by_role("status")).to_have_text("Not live")
    expect(page.locator("tbody a")).to_have_text(["before"])
    server.start().wait_healthy()
    server.api.delete("/v1/job/before", purge="true")
    evaluation = server.api.put("/v1/jobs", {"Job": service(ID="meanwhile")})["EvalID"]
    wait_for(lambda: server.api.get(f"/v1/evaluation/{evaluation}")["Status"] == "complete", "the cluster to settle")

    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.locator("tbody a")).to_have_text(["meanwhile"])
