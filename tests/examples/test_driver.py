"""`examples/driver/`, installed as a user would, though into a folder of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import shell_task
from single import Operator, batch
from support import run_yurt

EXAMPLE = Path(__file__).parents[2] / "examples" / "driver"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = "--no-index", "--no-build-isolation", "--disable-pip-version-check"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, EXAMPLE], check=True)
    return site


@pytest.fixture
def env(site):
    return os.environ | {"PYTHONPATH": str(site)}


def test_it_passes_the_contract(env, tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:asyncio", shutil.copy(EXAMPLE / "test_shell.py", tmp_path)]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, " passed in " in done.stdout) == (0, True), done.stdout


def test_its_job_runs_and_its_options_are_checked_without_an_agent(env, tmp_path):
    assert "Hello from /" in run_yurt("run", EXAMPLE / "hello.nomad.hcl", env=env).stdout
    (wrong := tmp_path / "wrong.hcl").write_text((EXAMPLE / "hello.nomad.hcl").read_text().replace("script", "scrip"))
    done = run_yurt("job", "validate", wrong, env=env)
    assert 'did you mean "script"' in done.stdout + done.stderr


def test_its_plugin_block_is_read_and_its_fingerprint_shows(agents, site, env, tmp_path):
    agents.env["PYTHONPATH"] = str(site)
    agents.start_dev(drivers="shell", extra='plugin "shell" {\nconfig {\nprogram = "no-such-shell"\n}\n}')
    agents.wait_nodes(1)
    assert (
        "there is no no-such-shell on the PATH"
        in Operator(agents).submit(batch(shell_task("", Driver="shell", Config={"script": "true"})))["Warnings"]
    )
    (config := tmp_path / "agent.hcl").write_text('plugin "shell" {\nconfig {\nprogam = "bash"\n}\n}')
    assert 'unknown setting "plugin.shell.config.progam"' in run_yurt("agent", "-config", config, env=env).stderr


def test_a_broken_driver_costs_only_itself(tmp_path):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[yurt.drivers]\nbroken = absent:Driver\nraw_exec = absent:Driver\n")
    done = run_yurt("run", EXAMPLE.parent / "sysbatch.nomad.hcl", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, 'the driver "broken" cannot be used' in done.stderr) == (0, True), done.stderr
