"""The JSON that `job run -output` prints."""

import json

import pytest

from yurt.jobspec.job_file import Inputs, read
from yurt.jobspec.source import Source
from yurt.model.errors import Invalid
from yurt.model.validation.unhonoured import warnings
from yurt.runtime.units import SECOND

JOB = """
job "a" {
  vault { policies = ["p"] }
  dynamic "group" {
    for_each = { web = 2, db = 1 }
    iterator = pool
    labels   = [pool.key]
    content {
      count = pool.value
      disconnect { lost_after = "1s" }
      service {
        connect {
          sidecar_service {}
        }
      }
      task "t" {
        driver = "raw_exec"
        action "hello" { command = "echo" }
        dynamic "template" {
          for_each = range(pool.value)
          content {
            data        = pool.key
            destination = "local/${template.key}"
            once        = true
          }
        }
      }
    }
  }
  task "lone" { driver = "raw_exec" }
}
"""


def reading(text):
    return read(Source.of("job", text), Inputs())


def test_unset_fields_are_null_or_zero_as_in_nomad_and_newer_ones_are_left_out():
    written = reading(JOB).written
    lone = written["TaskGroups"][0]
    assert (written["Priority"], written["Dispatched"], lone["Count"], lone["Tasks"][0]["User"]) == (
        None,
        False,
        None,
        "",
    )
    assert "Disconnect" not in lone and "Actions" not in lone["Tasks"][0] and "Vault" not in written


def test_dynamic_blocks_nest_and_everything_reaches_the_job():
    job = reading(JOB).job()
    assert [(group.name, group.count) for group in job.groups] == [("lone", 1), ("db", 1), ("web", 2)]
    [task] = job.groups[2].tasks
    assert [(each.data, each.destination, each.once) for each in task.templates] == [
        ("web", "local/0", True),
        ("web", "local/1", True),
    ]
    assert (job.groups[2].lost_after_ns, task.action("hello").command, task.vault["Policies"]) == (
        SECOND,
        "echo",
        ["p"],
    )
    assert any("connect" in each for each in warnings(job))


def test_the_json_reads_back_the_same_bare_or_wrapped():
    written = reading(JOB).written
    for data in (written, {"Job": written}):
        assert reading(json.dumps(data))[::2] == (written, [])


def test_json_keys_match_in_any_case_and_errors_still_find_them():
    text = '{"job": {"id": "a", "taskgroups": [{"name": "g",\n"count": -1, "tasks": [{"name": "t", "driver": "d"}]}]}}'
    assert reading(text).written["TaskGroups"][0]["Count"] == -1
    with pytest.raises(Invalid, match="job:2:1: count: the count cannot be negative"):
        reading(text).job()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('{"ID": "a", "Priorty": 1}', 'job:1:13: there is no field "Priorty", so it has no effect; did you mean'),
        ('job "a" {\ntask "t" {\nresources { iops = 1 }\n}\n}', "job:3:13: resources.iops has no effect"),
        ('job "a" {\ntask "t" { kill_timeout = 5 }\n}', "job:2:27: kill_timeout is 5 nanoseconds"),
        ('job "a" {\ntask "t" {\nconfig {\na = 1\na {}\n}\n}\n}', 'job:4:1: the argument "a" has no effect'),
    ],
)
def test_nothing_is_dropped_in_silence(text, warning):
    [found] = reading(text).warnings
    assert found.startswith(warning)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('dynamic "grup" {\nfor_each = []\ncontent {}\n}', 'did you mean "group"'),
        ('dynamic "group" {\nfor_each = 1\ncontent {}\n}', "for_each must be a list, set or map"),
        ('dynamic "group" {\nfor_each = [1]\ncontent {}\n}', 'written as group "name"'),
        ('dynamic "group" { for_each = [] }', "one content"),
        ('group "g" { task "t" {} }', "a block on one line"),
        ("update {}\nupdate {}", '"update" was already set'),
        ('group "g" {\nscaling {}\n}', "needs a max"),
        ("meta = { a = null }", 'meta has an item "a" that must be a string, not null'),
    ],
)
def test_what_nomad_refuses(body, message):
    with pytest.raises(Invalid, match=message):
        reading(f'job "a" {{\n{body}\n}}')
