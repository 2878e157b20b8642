"""Rules of the source's layout that `lint-imports` cannot hold."""

import ast
import sys
from pathlib import Path

import grimp

from yurt.drivers import registry

ROOT = Path(__file__).parents[1]


def test_no_files_import_each_other_even_for_their_types():
    graph = grimp.build_graph("yurt", cache_dir=None)
    pairs = ((one, other) for one in graph.modules for other in graph.find_modules_directly_imported_by(one))
    assert [pair for pair in pairs if graph.chain_exists(*reversed(pair))] == []


def test_only_drivers_and_the_assembly_name_a_driver():
    folders = "actors", "api", "jobspec", "model", "runtime", "scheduler", "state"
    naming = {
        str(file.relative_to(ROOT))
        for folder in folders
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if (isinstance(node, ast.Constant) and node.value in registry.installed())
        or getattr(node, "attr", "") == "is_isolated"
    }
    assert naming == {"model/job/spec.py"}  # for `Task.is_isolated`, which was released


def test_a_client_loads_no_scheduler(agents):
    agents.start_server()
    agents.command = [sys.executable, "-X", "importtime", "-m", "yurt"]
    client = agents.start_client("a")
    agents.wait_nodes(1)
    client.api.get("/v1/metrics")
    loaded = {line.rpartition("|")[2].strip() for line in client.log.read_text().splitlines()}
    assert "yurt.actors.client.node.actor" in loaded and not {"numpy", "yurt.scheduler"} & loaded
