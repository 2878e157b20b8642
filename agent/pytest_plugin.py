"""The pytest plugin. Every test run loads it, so it imports nothing until a test asks for a cluster."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from yurt import Cluster, ClusterServer, Event

_RECENT_EVENTS = pytest.StashKey[Callable[[], "list[Event]"]]()
_DEFAULTS = {"nodes": 3, "seed": 1, "simulate": True}
_EVENTS_SHOWN = 40


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "yurt(**options): arguments for the Cluster of yurt_cluster or yurt_server")
    if config.pluginmanager.hasplugin("asyncio"):
        for scope in ("function", "class", "module", "package", "session"):
            config.pluginmanager.register(_for_pytest_asyncio(scope), f"yurt-asyncio-{scope}")


def _for_pytest_asyncio(loop_scope: str) -> object:
    """A plugin with a cluster for one test, in the event loop of that scope."""
    import pytest_asyncio

    options: dict[str, Any] = {"name": f"_yurt_{loop_scope}_loop_cluster"}
    if "loop_scope" in inspect.signature(pytest_asyncio.fixture).parameters:  # since 0.24
        options["loop_scope"] = loop_scope

    class Plugin:
        @pytest_asyncio.fixture(**options)
        async def cluster(self, request: pytest.FixtureRequest) -> AsyncIterator[Cluster]:
            async with _open_cluster(request) as cluster:
                yield cluster

    return Plugin()


def _loop_scope(config: pytest.Config, marker: pytest.Mark) -> str:
    if scope := marker.kwargs.get("loop_scope") or marker.kwargs.get("scope"):
        return str(scope)
    try:
        return str(config.getini("asyncio_default_test_loop_scope"))
    except ValueError:  # before pytest-asyncio 0.26
        return "function"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call" and _RECENT_EVENTS in item.stash:
        events = item.stash[_RECENT_EVENTS]()[-_EVENTS_SHOWN:]
        report.sections.append(("Yurt's recent events", "\n".join(map(str, events))))
    return report


@pytest.fixture
def yurt_cluster(request: pytest.FixtureRequest) -> Any:
    """For an async test: a `Cluster` of simulated nodes, in virtual time."""
    # The cluster must live in the test's event loop, which belongs to one plugin or the other.
    if "anyio_backend" in request.fixturenames:
        return request.getfixturevalue("_yurt_anyio_cluster")
    if (marker := request.node.get_closest_marker("asyncio")) and request.config.pluginmanager.hasplugin("asyncio"):
        return request.getfixturevalue(f"_yurt_{_loop_scope(request.config, marker)}_loop_cluster")
    pytest.fail("yurt_cluster needs an async test, marked anyio or asyncio; a plain test takes yurt_server", False)


@pytest.fixture
def yurt_server(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[ClusterServer]:
    """For a plain test: a cluster of simulated nodes that serves Nomad's API, with NOMAD_ADDR set."""
    from yurt import Cluster, ClusterServer

    with ClusterServer(Cluster(**_options(request))) as server:
        request.node.stash[_RECENT_EVENTS] = lambda: server.call(server.cluster.recent_events)
        monkeypatch.setenv("NOMAD_ADDR", server.address)
        for name in ("NOMAD_NAMESPACE", "NOMAD_REGION", "NOMAD_TOKEN"):  # they are meant for some other cluster
            monkeypatch.delenv(name, raising=False)
        yield server


@pytest.fixture
async def _yurt_anyio_cluster(request: pytest.FixtureRequest) -> AsyncIterator[Cluster]:
    async with _open_cluster(request) as cluster:
        yield cluster


@contextlib.asynccontextmanager
async def _open_cluster(request: pytest.FixtureRequest) -> AsyncIterator[Cluster]:
    from yurt import Cluster

    options = _options(request)
    async with Cluster(**{"virtual_time": options["simulate"]} | options) as cluster:
        request.node.stash[_RECENT_EVENTS] = cluster.recent_events
        yield cluster


def _options(request: pytest.FixtureRequest) -> dict[str, Any]:
    options: dict[str, Any] = dict(_DEFAULTS)
    for marker in reversed(list(request.node.iter_markers("yurt"))):  # the closest wins
        if marker.args:
            pytest.fail("the yurt marker takes its options by name, as in @pytest.mark.yurt(nodes=5)", False)
        options |= marker.kwargs
    return options
