"""`alloc exec`: a command in a running task, over a WebSocket."""

import base64
import contextlib
import secrets

import anyio
import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from yurt.actors.rpc.requests import CloseExec, ExecInput, ExecOutput, ListChecks, OpenExec
from yurt.actors.rpc.streams import Nodes
from yurt.api.http.conventions import flag, job_key, required
from yurt.api.http.serving import Request, Response, Routes
from yurt.model.errors import Invalid, NotFound
from yurt.runtime.errors import YurtError

routes, server_routes = Routes(), Routes()


class _Stdin(msgspec.Struct):
    data: bytes = b""
    close: bool = False


class _Size(msgspec.Struct):
    height: int = 0
    width: int = 0


class _Typed(msgspec.Struct):
    stdin: _Stdin | None = None
    tty_size: _Size | None = None


@routes.add("/v1/client/allocation/{id}/exec", "GET")
async def run(request: Request) -> Response:
    try:
        command = msgspec.json.decode(required(request, "command"), type=list[str])
    except msgspec.DecodeError:
        raise Invalid("the command must be a JSON list of strings") from None
    return await _serve(request, request.params["id"], command)


@server_routes.add("/v1/job/{id:.+}/action", "GET")
async def act(request: Request) -> Response:
    alloc_id, name = required(request, "allocID"), required(request, "action")
    alloc = await request.server.read(lambda state: state.allocs[alloc_id])
    if alloc.job_key != job_key(request):
        raise Invalid(f'allocation {alloc_id} is not of the job "{request.params["id"]}"')
    task = alloc.group.task(required(request, "task"))
    if not (action := task and task.action(name)):
        raise NotFound(f'action "{name}" not found in the task "{required(request, "task")}"')
    return await _serve(request, alloc_id, [action.command, *action.args])


async def _serve(request: Request, alloc_id: str, command: list[str]) -> Response:
    nodes, socket = request.app.nodes, web.WebSocketResponse()
    if not socket.can_prepare(request.raw):
        raise Invalid("this route needs a WebSocket")
    session = alloc_id, required(request, "task"), secrets.token_hex(16)
    opening = OpenExec(*session, command, flag(request, "tty"))
    await nodes.ask_alloc(ListChecks(alloc_id))  # one that is not here fails while that can still be a status
    await request.begin(socket)
    error: Exception | None = None
    try:
        await nodes.ask_alloc(opening)
        async with anyio.create_task_group() as both:
            both.start_soon(_relay_input, nodes, session, socket, both.cancel_scope)
            error = await _relay_output(nodes, session, socket)
            both.cancel_scope.cancel()
    except YurtError as refusal:
        error = refusal
    finally:
        with anyio.move_on_after(5, shield=True), contextlib.suppress(YurtError):
            await nodes.ask_alloc(CloseExec(*session))
    reason = str(error or "").encode()[:120].decode(errors="ignore").encode()  # all that a close frame can hold
    await socket.close(code=WSCloseCode.INTERNAL_ERROR if error else WSCloseCode.OK, message=reason)
    return socket


async def _relay_input(
    nodes: Nodes, session: tuple[str, str, str], socket: web.WebSocketResponse, scope: anyio.CancelScope
) -> None:
    with contextlib.suppress(msgspec.DecodeError):
        async for message in socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                typed = msgspec.json.decode(message.data, type=_Typed)
                stdin, size = typed.stdin or _Stdin(), typed.tty_size
                with contextlib.suppress(YurtError):  # the output side reports that the session has ended
                    await nodes.ask_alloc(
                        ExecInput(*session, stdin.data, stdin.close, (size.height, size.width) if size else None)
                    )
    scope.cancel()


async def _relay_output(nodes: Nodes, session: tuple[str, str, str], socket: web.WebSocketResponse) -> Exception | None:
    try:
        while (frame := await nodes.ask_alloc(ExecOutput(*session))).exit_code is None:
            await socket.send_json({frame.stream: {"data": base64.b64encode(frame.data).decode()}})
        await socket.send_json({"exited": True, "result": {"exit_code": frame.exit_code}})
    except (YurtError, ConnectionError) as error:
        return error
    return None
