"""Finding what an ID names, and explaining it. The state has all the facts but a task's last words."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import anyio
from msgspec.structs import replace

from yurt.actors.rpc.requests import ReadFile, ReadLog, SeekLog
from yurt.actors.server.server import Server
from yurt.model.acl.access import Access
from yurt.model.allocation import Allocation
from yurt.model.errors import Invalid, NotFound, did_you_mean
from yurt.model.evaluation import CORE
from yurt.model.explanation import KINDS, Explanation
from yurt.model.text.prose import joined, named
from yurt.runtime.errors import YurtError
from yurt.scheduler.why import allocation, evaluation, job, node
from yurt.scheduler.why.inquiry import Inquiry
from yurt.state.rights import EVERYTHING
from yurt.state.store import State

_EXPLAINERS: dict[str, Callable[[Inquiry, Any], Explanation]] = dict(
    zip(KINDS, (job.explain, allocation.explain, evaluation.explain, node.explain), strict=True)
)
_TAIL_BYTES = 2048
_TAIL_LINES = 5
_PATIENCE_SECONDS = 2


async def why(server: Server, name: str, namespace: str, kind: str = "", access: Access = EVERYTHING) -> Explanation:
    """`name` is an ID, the start of one, or a node's name. What the caller may not read is not found."""

    def query(state: State) -> tuple[Inquiry, Explanation]:
        inquiry = Inquiry(state, server.feasibility, server.runtime.clock.now_ns(), server.config.retention, access)
        found_kind, subject = _find(inquiry, name, namespace, kind)
        return inquiry, _EXPLAINERS[found_kind](inquiry, subject)

    inquiry, answer = await server.read(query)
    if not inquiry.culprit or not access.allows("namespace", inquiry.culprit[0].job.namespace, "read-logs", "read-fs"):
        return answer
    with anyio.move_on_after(_PATIENCE_SECONDS), contextlib.suppress(YurtError):  # its node may be gone
        answer = replace(answer, stderr=await _last_words(server, *inquiry.culprit))
        first = await _first_words(server, *inquiry.first_culprit) if inquiry.first_culprit else []
        if first and first[-1:] != answer.stderr[-1:]:
            answer = replace(
                answer, causes=[*answer.causes, f"At the first failure, the last line of stderr was: {first[-1]}"]
            )
    return answer


def _find(inquiry: Inquiry, name: str, namespace: str, kind: str) -> tuple[str, Any]:
    state, may_read = inquiry.state, inquiry.may_read
    if kind not in ("", *KINDS):
        raise Invalid(f"the kind must be {joined(KINDS, 'or')}")
    nodes = state.nodes if inquiry.access.allows("node", "", "read") else ()
    exact: dict[str, Iterable[Any]] = {
        "job": (each for each in [state.jobs.get((namespace, name))] if each and may_read(namespace)),
        "allocation": (each for each in [state.allocs.get(name)] if each and may_read(each.job.namespace)),
        "node": (each for each in nodes if name in (each.id, each.name)),
    }
    visible: dict[str, Iterable[Any]] = {
        "job": (each for each in state.jobs if namespace in (each.namespace, "*") and may_read(each.namespace)),
        "allocation": (each for each in state.allocs if may_read(each.job.namespace)),
        "evaluation": (each for each in state.evals if each.type != CORE and may_read(each.namespace)),
        "node": nodes,
    }
    found = next(
        (hits for key, some in exact.items() if kind in ("", key) and (hits := [(key, each) for each in some])), None
    )
    found = found or [
        (key, each) for key, some in visible.items() if kind in ("", key) for each in some if each.id.startswith(name)
    ]
    if len(found) > 1:
        raise Invalid(f'"{name}" could mean {named(f"{key} {each.id}" for key, each in found)}')
    if not found:
        jobs = [
            each.id for each in state.jobs if each.namespace == namespace and not each.parent_id and may_read(namespace)
        ]
        raise NotFound(f'{kind or joined(KINDS, "or")} "{name}" not found{did_you_mean(name, jobs)}')
    return found[0]


async def _last_words(server: Server, alloc: Allocation, task: str) -> list[str]:
    position, data = await server.ask_alloc(SeekLog(alloc.id, task, "stderr", _TAIL_BYTES, from_end=True)), b""
    while (
        len(data) < _TAIL_BYTES and (chunk := await server.ask_alloc(ReadLog(alloc.id, task, "stderr", position))).data
    ):
        position, data = chunk.end, data + chunk.data
    return _tail(data)


async def _first_words(server: Server, alloc: Allocation, task: str) -> list[str]:
    if not (failure := alloc.task_states[task].first_failure):
        return await _last_words(server, alloc, task)
    number, end = failure.stderr_end
    start = max(end - _TAIL_BYTES, 0)
    return _tail(await server.ask_alloc(ReadFile(alloc.id, f"alloc/logs/{task}.stderr.{number}", start, end - start)))


def _tail(data: bytes) -> list[str]:
    return [line for line in data[-_TAIL_BYTES:].decode(errors="replace").splitlines() if line.strip()][-_TAIL_LINES:]
