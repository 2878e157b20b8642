"""`Cluster` in other people's programs: the values that it takes, the names that it gives, and where it runs."""

import copy
import datetime
import inspect
import math
import pickle
import subprocess
import sys
import typing

import msgspec
import pytest

import yurt
import yurt.spec
from yurt import Cluster, Group, Invalid, Job, NotFound, Task
from yurt.spec import SECOND, Reschedule, Resources, Restart, Scaling, Update

from support import shell, spec

pytestmark = pytest.mark.anyio


@pytest.fixture
async def cluster():
    async with Cluster(simulate=True, virtual_time=True) as cluster:
        yield cluster


def calling(function, *args, **kwargs):
    config = {"function": function, "args": args, "kwargs": kwargs}
    return spec("batch", {"Name": "main", "Driver": "subprocess", "Config": config})


@pytest.mark.parametrize(
    ("kind", "of_job", "of_group", "of_task", "in_job", "in_group", "in_task"),
    [
        ("batch", {}, {"reschedule": Reschedule(attempts=0)}, {}, "", "reschedule { attempts = 0 }", ""),
        ("batch", {}, {"reschedule": Reschedule(), "restart": Restart()}, {}, "", "", ""),
        ("batch", {}, {"restart": Restart(attempts=2)}, {}, "", "restart { attempts = 2 }", ""),
        (
            "service",
            *({}, {"restart": Restart(attempts=5, render_templates=True)}, {"restart": Restart(delay_ns=SECOND)}),
            *("", "restart {\nattempts = 5\nrender_templates = true\n}", 'restart { delay = "1s" }'),
        ),
        (
            "service",
            *({"update": Update(max_parallel=3, auto_revert=True)}, {"update": Update(canary=1)}, {}),
            *("update {\nmax_parallel = 3\nauto_revert = true\n}", "update { canary = 1 }", ""),
        ),
        (
            "service",
            *({"update": Update(auto_revert=True)}, {"update": Update(auto_revert=False)}, {}),
            *("update { auto_revert = true }", "update { auto_revert = false }", ""),
        ),
        ("service", {}, {"scaling": Scaling(min=2, max=3)}, {}, "", "scaling {\nmin = 2\nmax = 3\n}", ""),
        ("batch", {}, {}, {"resources": Resources(cores=1)}, "", "", "resources { cores = 1 }"),
    ],
)
async def test_a_typed_block_means_what_it_does_in_a_file(
    cluster, kind, of_job, of_group, of_task, in_job, in_group, in_task
):
    task = Task(name="t", driver="docker", **of_task)
    typed = Job(id="j", type=kind, groups=[Group(name="g", tasks=[task], **of_group)], **of_job)
    text = f'''job "j" {{
        type = "{kind}"
        {in_job}
        group "g" {{
            {in_group}
            task "t" {{
                driver = "docker"
                {in_task}
            }}
        }}
    }}'''
    written = (await cluster.submit(text)).spec
    for same in (typed, copy.deepcopy(typed), pickle.loads(pickle.dumps(typed)), written):
        assert msgspec.json.encode((await cluster.submit(same)).spec.groups) == msgspec.json.encode(written.groups)


@pytest.mark.parametrize("value", [b"\xff", math.nan, -math.inf, {1}, datetime.date.min, [{"a": b""}], Update()])
async def test_an_argument_that_would_change_on_its_way_is_refused_with_its_place(cluster, value):
    with pytest.raises(Invalid, match=r"Tasks\[0\].Config.args\[1\].*JSON cannot hold"):
        await cluster.submit(calling("builtins:max", 1, value))
    with pytest.raises(Invalid, match=r"Config.kwargs.key.*JSON cannot hold"):
        await cluster.submit(calling("builtins:max", key=value))


async def test_bytes_and_loops_are_refused_anywhere(cluster):
    with pytest.raises(Invalid, match=r"Meta.a: JSON cannot hold a value of type bytes"):
        await cluster.submit(spec("batch", Meta={"a": b"b"}))
    (loop := []).append(loop)
    with pytest.raises(Invalid, match="contains itself"):
        await cluster.submit(calling("builtins:len", loop))


async def test_other_arguments_arrive_whole():
    values = [2**63, -0.5, "\N{SNOWMAN}\0", None, True, {"": []}]
    async with Cluster() as cluster:
        [alloc] = (await (await cluster.submit(calling("builtins:repr", values))).wait("1m")).allocations
        assert await alloc.result() == repr(values)


async def test_a_collected_job_keeps_the_outcome_that_its_handle_saw(cluster):
    waited = await cluster.submit(spec("batch", shell("true")))
    unaware, purged = await cluster.job("job"), await cluster.submit(spec("service", ID="purged"))
    assert (await waited.wait()).ok
    fetched = await cluster.job("job")
    await purged.stop(purge=True)
    await cluster.advance("30h")
    assert not await cluster.jobs()
    assert [(await each.wait()).status for each in (waited, fetched, purged)] == ["succeeded", "succeeded", "stopped"]
    with pytest.raises(NotFound, match="collected"):
        await unaware.wait()


@pytest.mark.parametrize("virtual_time", [False, True])
async def test_a_timeout_is_written_the_same_way_in_real_and_virtual_time(virtual_time):
    async with Cluster(simulate=True, virtual_time=virtual_time) as cluster:
        job = await cluster.submit(spec("service"))
        for long in ("1m", 60, datetime.timedelta(minutes=1), math.inf):
            assert await job.wait_running(long)
        for short in ("5ms", 0.005, datetime.timedelta(milliseconds=5), 0):
            with pytest.raises(TimeoutError):
                await job.wait(short)
        with pytest.raises(Invalid, match="soon"):
            await job.wait("soon")


@pytest.mark.parametrize(
    ("driver", "config", "words"),
    [
        ("raw_exec", {"comand": "true"}, 'did you mean "command"'),
        ("exec", {}, "command"),
        ("raw_exec", {"command": "echo", "args": [["a"]]}, "must be a string"),
        ("raw_exec", {"command": "${NOMAD_TAKS_DIR}/run"}, "NOMAD_TAKS_DIR"),
        ("subprocess", {"function": "os.getcwd"}, "package.module:name"),
    ],
)
async def test_a_task_that_could_never_start_fails_in_a_simulation_too(cluster, driver, config, words):
    job = await cluster.submit(spec("batch", {"Name": "main", "Driver": driver, "Config": config}))
    outcome = await job.wait()
    assert outcome.status == "failed"
    assert any(words in each.display_message for each in outcome.allocations[0].task_states["main"].events)


async def test_what_only_a_real_node_could_judge_passes_in_a_simulation(cluster):
    config = {"command": "/not/here", "args": ["${FROM_THE_AGENT}"], "work_dir": "${NOMAD_TASK_DIR}"}
    assert (await (await cluster.submit(spec("batch", shell("", Config=config)))).wait()).ok


def test_every_type_that_the_public_api_takes_or_gives_has_a_public_name():
    def named(hint):
        yield from [hint] if inspect.isclass(hint) and hint.__module__.startswith("yurt") else []
        for each in typing.get_args(hint):
            yield from named(each)

    public = {getattr(module, name) for module in (yurt, yurt.spec) for name in module.__all__}
    classes = list(filter(inspect.isclass, public))
    members = [getattr(each, "fget", each) for one in classes for name, each in vars(one).items() if name[0] != "_"]
    owners = [*classes, *filter(inspect.isfunction, members)]
    assert {each for one in owners for hint in typing.get_type_hints(one).values() for each in named(hint)} <= public


def python(before, options):
    source = f"""
import asyncio, os, signal, sys
{before}
import yurt
async def main():
    async with yurt.Cluster({options}) as cluster:
        print((await (await cluster.submit({spec("batch", shell("true"))})).wait("1m")).status)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=90, check=False)
    return (done.stdout or done.stderr).splitlines()[-1]


@pytest.mark.parametrize("options", ["", "simulate=True, virtual_time=True"])
def test_it_runs_under_plain_asyncio(options):
    """CI runs this beside sniffio too, with which anyio works only inside a task."""
    assert python("", options) == "succeeded"


def test_without_linux_a_simulation_runs_and_real_tasks_are_refused_in_one_sentence():
    elsewhere = """
import anyio, numpy, psutil, zoneinfo
sys.platform = "elsewhere"
sys.modules |= dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"])
for name in ("pidfd_open", "memfd_create", "sched_getaffinity", "geteuid", "O_PATH"):
    vars(os).pop(name, None)
del signal.SIGKILL
"""
    assert python(elsewhere, "simulate=True, virtual_time=True") == "succeeded"
    assert "Invalid: Yurt runs real tasks only on Linux, and this is elsewhere" in python(elsewhere, "")
