"""Metrics under Nomad's names, as JSON or for Prometheus. They are read from the state when they are asked for."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import asdict

from yurt.actors.rpc.requests import HostStats
from yurt.api.http.conventions import access, respond
from yurt.api.http.serving import Request, Response, Routes
from yurt.model.acl.access import Access
from yurt.model.evaluation import CORE
from yurt.model.record import moment
from yurt.model.wire.decode import Json
from yurt.state.store import State

routes = Routes()


class Gauge(NamedTuple):
    name: str
    value: float
    labels: dict[str, str]


@routes.get("/v1/metrics")
async def metrics(request: Request) -> Response:
    gauges: list[Gauge] = []
    now_ns = 0
    for node_id in request.app.about.node_ids[:1]:  # the others share its machine
        stats = await request.app.nodes.ask_node(node_id, HostStats())
        gauges, now_ns = list(_of_host(stats, {"node_id": node_id})), stats["Timestamp"]
    if server := request.app.server:
        gauges += await server.read(
            lambda state: [*_of_queue(state), *_of_jobs(state, access(request)), *_of_nodes(state, access(request))]
        )
        now_ns = server.runtime.clock.now_ns()
    gauges.sort(key=lambda each: each.name)
    if request.query.get("format") == "prometheus":
        if not request.app.about.serves_prometheus:
            return web.Response(status=415, text="this format is switched off: see telemetry.prometheus_metrics")
        return web.Response(
            body=_exposition(gauges), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )
    listed = [{"Name": f"nomad.{name}", "Value": value, "Labels": labels} for name, value, labels in gauges]
    summary = {"Timestamp": f"{moment(now_ns):%Y-%m-%d %H:%M:%S} +0000 UTC", "Gauges": listed}
    return respond(request, summary | {"Counters": [], "Points": [], "Samples": []})


def _of_queue(state: State) -> Iterator[Gauge]:
    waiting = Counter(
        "blocked_evals.total_blocked"
        if each.status == "blocked"
        else "broker.total_waiting"
        if each.wait_until
        else "broker.total_ready"
        for key in state.open_evals_by_job.keys()  # noqa: SIM118 - an index is not iterable
        for each in state.open_evals_by_job[key]
        if each.type != CORE
    )
    for name in ("blocked_evals.total_blocked", "broker.total_waiting", "broker.total_ready"):
        yield Gauge(f"nomad.{name}", waiting[name], {})
    statuses = Counter(job.status for job in state.jobs)
    yield from (Gauge(f"nomad.job_status.{each}", statuses[each], {}) for each in ("pending", "running", "dead"))
    yield Gauge("nomad.heartbeat.active", sum(node.status == "ready" for node in state.nodes), {})
    yield Gauge("raft.appliedIndex", state.index, {})


def _of_jobs(state: State, may: Access) -> Iterator[Gauge]:
    for summary in state.summaries:
        if may.allows("namespace", summary.namespace, "list-jobs"):
            for group, counts in summary.summary.items():
                labels = {"namespace": summary.namespace, "job": summary.job_id, "task_group": group}
                yield from (Gauge(f"nomad.job_summary.{name}", count, labels) for name, count in asdict(counts).items())


def _of_nodes(state: State, may: Access) -> Iterator[Gauge]:
    fleet = state.fleet
    for node in state.nodes if may.allows("node", "", "read") else ():
        row = fleet.rows[node.id]
        labels = {
            "node_id": node.id,
            "host": node.name,
            "datacenter": node.datacenter,
            "node_class": node.node_class or "none",
            "node_pool": node.node_pool,
            "node_status": node.status,
            "node_scheduling_eligibility": node.scheduling_eligibility,
        }
        for name, capacity, used in zip(("cpu", "memory", "disk"), fleet.capacity, fleet.used, strict=True):
            yield Gauge(f"client.allocated.{name}", used[row], labels)
            yield Gauge(f"client.unallocated.{name}", max(capacity[row] - used[row], 0), labels)
        counts = Counter("terminal" if each.has_ended else each.client_status for each in state.allocs_by_node[node.id])
        yield from (
            Gauge(f"client.allocations.{each}", counts[each], labels) for each in ("pending", "running", "terminal")
        )


def _of_host(stats: Json, labels: dict[str, str]) -> Iterator[Gauge]:
    yield Gauge("client.uptime", stats["Uptime"], labels)
    yield from (Gauge(f"client.host.memory.{name.lower()}", value, labels) for name, value in stats["Memory"].items())
    for cpu in stats["CPU"]:
        for name, field in (
            ("user", "User"),
            ("system", "System"),
            ("idle", "Idle"),
            ("total_percent", "TotalPercent"),
        ):
            yield Gauge(f"client.host.cpu.{name}", cpu[field], labels | {"cpu": cpu["CPU"]})
    for disk in {each["Device"]: each for each in stats["DiskStats"]}.values():
        for name, field in (
            ("size", "Size"),
            ("used", "Used"),
            ("available", "Available"),
            ("used_percent", "UsedPercent"),
        ):
            yield Gauge(f"client.host.disk.{name}", disk[field], labels | {"disk": disk["Device"]})


def _exposition(gauges: list[Gauge]) -> bytes:
    from prometheus_client import generate_latest
    from prometheus_client.core import Metric

    class Snapshot:
        def collect(self) -> Iterator[Metric]:
            for name, of_one_name in groupby(gauges, key=lambda each: each.name):
                metric = Metric(f"nomad_{name.replace('.', '_')}", f"nomad.{name}", "gauge")
                for _, value, labels in of_one_name:
                    metric.add_sample(metric.name, labels, value)
                yield metric

    return generate_latest(Snapshot())
