import sys

import pytest

from yurt import Cluster, NotFound

from support import shell, spec

pytestmark = pytest.mark.anyio

WORK = """
import sys
def add(a, b, *, scale=1): return {"sum": (a + b) * scale, "python": sys.executable}
async def later(): return [1]
def broken(): raise ValueError("out of luck")
def opaque(): return object()
"""


@pytest.fixture
async def run(tmp_path, monkeypatch):
    (tmp_path / "hosts_own.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    async with Cluster() as cluster:

        async def run(**config):
            job = await cluster.submit(spec("batch", {"Name": "main", "Driver": "subprocess", "Config": config}))
            return (await job.wait()).allocations[-1]

        yield run


async def test_a_function_of_the_host_program_returns_its_value(run):
    alloc = await run(function="hosts_own:add", args=[1, 2], kwargs={"scale": 10})
    assert await alloc.result() == {"sum": 30, "python": sys.executable}
    assert await (await run(function="hosts_own:later")).result() == [1]
    assert await (await run(function="builtins:len", args=["x" * 200_000])).result() == 200_000


@pytest.mark.parametrize(
    ("name", "message"), [("broken", "out of luck"), ("opaque", "cannot be written as JSON"), ("absent", "absent")]
)
async def test_a_function_that_fails_says_why_and_has_no_result(run, name, message):
    alloc = await run(function=f"hosts_own:{name}")
    assert alloc.client_status == "failed" and message in await alloc.logs(stderr=True)
    with pytest.raises(NotFound, match="no result"):
        await alloc.result()


async def test_a_module_and_a_command_use_the_agents_python(run):
    assert await (await run(module="platform")).logs() != ""
    assert (
        await (await run(command="python", args=["-c", "import sys, hosts_own; print(sys.prefix)"])).logs()
        == f"{sys.prefix}\n"
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [({}, "exactly one"), ({"function": "no_colon"}, "package.module:name"), ({"modul": "x"}, '"module"')],
)
async def test_a_bad_config_fails_validation(run, config, message):
    events = (await run(**config)).task_states["main"].events
    assert message in next(each.display_message for each in events if each.type == "Failed Validation")


@pytest.mark.usefixtures("root")
async def test_a_task_runs_as_its_user_and_can_write_to_its_folders():
    async with Cluster() as cluster:
        job = await cluster.submit(
            spec("batch", shell("touch local/a secrets/b $NOMAD_ALLOC_DIR/data/c && id -un", User="nobody"))
        )
        assert await (await job.wait()).allocations[0].logs() == "nobody\n"


async def test_work_dir_is_where_the_task_starts(run, tmp_path):
    assert await (await run(function="os:getcwd", work_dir=str(tmp_path))).result() == str(tmp_path)
    assert (await run(function="os:getcwd", work_dir="relative")).client_status == "failed"


@pytest.mark.usefixtures("two_cores")
async def test_whole_cores_are_reserved_and_a_task_is_pinned_to_them():
    script = "echo $NOMAD_CPU_CORES $(nproc) $NOMAD_MEMORY_MAX_LIMIT; exec sleep 100"
    async with Cluster(nodes=0) as cluster:
        await cluster.add_node(attributes={"cpu.numcores": "2"})
        task = shell(script, Resources={"Cores": 1, "MemoryMB": 16, "MemoryMaxMB": 32})
        job = await cluster.submit(spec("service", task, count=2))
        assert sorted([await anext(each.follow_logs()) for each in await job.wait_running()]) == ["0 1 32", "1 1 32"]
        third = await cluster.plan(spec("service", task, ID="third"))
        assert third.unplaced["work"].dimension_exhausted == {"cores": 1}


async def test_a_port_in_a_tasks_own_resources_is_known_to_it_and_to_its_siblings():
    networks = [{"DynamicPorts": [{"Label": "http"}]}]
    tasks = [shell("echo $NOMAD_PORT_http $NOMAD_PORT_a_http", name, Resources={"Networks": networks}) for name in "ab"]
    async with Cluster() as cluster:
        [alloc] = (await (await cluster.submit(spec("batch", *tasks))).wait()).allocations
        a, b = alloc.ports["a_http"], alloc.ports["b_http"]
        assert [await alloc.logs(name) for name in "ab"] == [f"{a} {a}\n", f"{b} {a}\n"]
