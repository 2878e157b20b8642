"""What stands before every route: the check on who is asking, and the statuses of errors."""

import ipaddress

from aiohttp import hdrs, web
from aiohttp.typedefs import Middleware

from yurt.api.conventions import ABOUT, Handler
from yurt.model.errors import Forbidden, Invalid, NotFound
from yurt.runtime.errors import Crashed, Overloaded, YurtError

_STATUSES: dict[type[YurtError], int] = {
    Invalid: 400,
    Forbidden: 403,
    NotFound: 404,
    Overloaded: 429,
    Crashed: 500,
    YurtError: 503,
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refuse_browsers(request: web.Request, *, on_loopback: bool) -> None:
    """The API runs commands, so no web page may reach it: neither across origins, nor by a name that it points here."""
    host, origin = request.headers.get(hdrs.HOST, "localhost"), request.headers.get(hdrs.ORIGIN)
    if on_loopback and not host.startswith("127.0.0.1:"):
        name = host.rpartition("]")[0][1:] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name):
            raise Forbidden(f'this agent only answers to loopback names, not to "{name}"')
    if origin not in (None, f"http://{host}") or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise Forbidden("requests from other web origins are refused")


def guard(*, on_loopback: bool) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refuse_browsers(request, on_loopback=on_loopback)
            if (region := request.query.get("region")) and region not in ("global", request.app[ABOUT].region):
                raise Invalid(f'this cluster\'s region is "{request.app[ABOUT].region}", not "{region}"')
            return await handler(request)
        except web.HTTPNotFound:
            return web.Response(status=404, text=f"Yurt has no route {request.method} {request.path}")
        except YurtError as error:
            return web.Response(
                status=next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), text=str(error)
            )

    return middleware
