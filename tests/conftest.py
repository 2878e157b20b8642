import logging
import os
import shutil
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import harness

os.environ.setdefault("AGENT", f"{sys.executable} -m yurt")
if nomad := os.environ.get("NOMAD_CLI") or shutil.which("nomad"):
    os.environ["NOMAD_CLI"] = nomad

# A shell ignores SIGINT in what it runs in the background, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def skip_where_nomad_is_needed_and_missing(monkeypatch):
    if not nomad:
        monkeypatch.setattr(
            harness.Cluster, "cli", lambda *_, **__: pytest.skip("needs the real nomad binary, as NOMAD_CLI")
        )


@pytest.fixture(autouse=True)
def fail_on_crashes(request, caplog):
    """Supervision hides a crash from the caller, so that a test could pass over it."""
    yield
    if not request.node.get_closest_marker("logs_errors"):
        assert [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []


@pytest.fixture
def agents():
    """Agents in processes of their own. None of them may log a traceback."""
    with harness.Cluster() as cluster:
        yield cluster
        for agent in cluster.agents:
            assert "Traceback" not in agent.log.read_text(), agent.log.read_text()[-4000:]
