"""`-wait` and `why`, with real processes."""

import json

import pytest
from anyio.to_thread import run_sync

from yurt import Cluster

from harness import shell_task
from single import batch
from support import shell, spec

PIPELINE = """
job "%s" {
  type = "batch"
  group "extract" {
    max_run_duration = "%s"
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "first" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo extracting; echo careful >&2; %s"]
      }
    }
  }
  group "load" {
    after = ["extract"]
    task "second" {
      driver = "raw_exec"
      config {
        command = "/bin/echo"
        args    = ["loading"]
      }
    }
  }
}
"""


@pytest.mark.parametrize("command", ["job run -wait -", "run -"])
def test_a_pipeline_streams_its_output_and_exits_with_its_outcome(yurt, command):
    good = yurt.run(command, stdin=PIPELINE % ("good", "1m", "true"))
    output = good.stdout.partition("NODE")[0]
    assert ("first | extracting" in output, "second | loading" in output, "first | careful" in good.stderr) == (
        True,
    ) * 3
    slow = yurt.run(command, stdin=PIPELINE % ("slow", "1s", "exec sleep 100"), code=1)
    assert "exceeded max_run_duration" in slow.stderr and "loading" not in slow.stdout
    assert 'The group "load" was skipped, because the group "extract" failed.' in slow.stderr


def test_wait_exits_with_2_for_what_can_never_be_placed_and_why_says_why(yurt):
    job = batch(shell_task("true", Resources={"MemoryMB": 10**6}))
    assert '"memory" is exhausted' in yurt("job run -wait -", stdin=json.dumps(job), code=2)
    assert "no node could hold it even when empty" in yurt("why", job["ID"])
    assert json.loads(yurt.run("why -json", job["ID"]).stdout)["Headline"] == f'Job "{job["ID"]}" is pending.'


def test_dispatch_waits_and_status_shows_the_outcome(yurt):
    job = batch(
        "echo $NOMAD_META_code; exit $NOMAD_META_code", ParameterizedJob={"MetaRequired": ["code"], "MaxConcurrent": 1}
    )
    assert "nothing to -wait for" in yurt("job run -wait -", stdin=json.dumps(job), code=1)
    yurt("job run -", stdin=json.dumps(job))
    for code in (0, 1):
        assert f"main | {code}\n" in yurt.run(f"job dispatch -wait -meta code={code}", job["ID"], code=code).stdout
    status = yurt("job status", job["ID"])
    assert "dead (succeeded)" in status and "dead (failed)" in status


@pytest.mark.anyio
async def test_the_first_cause_survives_a_crash_loop_and_every_way_of_asking_agrees(alone):
    script = "if mkdir local/lock 2>/dev/null; then echo disk is full >&2; exit 28; fi; echo lock is held >&2; exit 1"
    async with Cluster() as cluster:
        job = await cluster.submit(spec("batch", shell(script), group={"RestartPolicy": {"Attempts": 9, "Delay": 1}}))
        assert (await job.wait()).status == "failed"
        answer, address = await job.why(), await cluster.serve_http()
        printed = await run_sync(lambda: alone.run("why job", NOMAD_ADDR=address).stdout)
    assert "exited with code 28" in answer.causes[0] and "exited with code 1 " in answer.causes[1]
    assert (answer.causes[-1].endswith("disk is full"), answer.stderr[-1]) == (True, "lock is held")
    assert printed.partition("What happens next")[0] == str(answer).partition("What happens next")[0]
