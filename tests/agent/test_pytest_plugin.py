import subprocess
import sys

import pytest

JOB = {"ID": "nap", "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t", "Driver": "docker"}]}]}


@pytest.fixture
def run_tests(tmp_path):
    def run(source, *options):
        (tmp_path / "test_it.py").write_text(f"import sys, pytest\nJOB = {JOB}\n{source}")
        command = [sys.executable, "-m", "pytest", "--strict-markers", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    return run


@pytest.mark.parametrize(
    ("mark", "options"),
    [
        ("@pytest.mark.anyio", ["-pno:asyncio"]),
        ("@pytest.mark.asyncio", []),
        ("", ["--asyncio-mode=auto"]),
        ("@pytest.mark.asyncio(loop_scope='module')", []),
        ("@pytest.mark.asyncio", ["-o", "asyncio_default_test_loop_scope=session"]),
        ("@pytest.mark.asyncio", ["-o", "asyncio_default_fixture_loop_scope=session"]),
    ],
)
def test_the_async_fixture_under_either_plugin(run_tests, mark, options):
    source = f"""
{mark}
@pytest.mark.yurt(nodes=7)
async def test_it(yurt_cluster):
    assert len(await yurt_cluster.nodes()) == 7
    assert (await (await yurt_cluster.submit(JOB)).wait()).ok
"""
    assert " 1 passed" in (output := run_tests(source, *options)), output


def test_a_failure_shows_the_recent_events(run_tests):
    output = run_tests("""
@pytest.mark.anyio
async def test_async(yurt_cluster):
    yurt_cluster.script(exit_code=3)
    assert (await (await yurt_cluster.submit(JOB)).wait()).ok

def test_plain(yurt_server):
    yurt_server.call(yurt_server.cluster.submit, JOB)
    assert False

def test_mistaken(yurt_cluster):
    pass
""")
    assert output.count("Yurt's recent events") == 2, output
    assert "nap.g[0] on node-1: run, failed" in output
    assert "a plain test takes yurt_server" in output


def test_other_tests_pay_for_no_import(run_tests):
    output = run_tests("""
def test_it():
    loaded = {name for name in sys.modules if name.startswith(("yurt", "numpy", "aiohttp", "msgspec"))}
    assert loaded == {"yurt", "yurt.agent", "yurt.agent.pytest_plugin"}
""")
    assert " 1 passed" in output, output
