"""The web page: plain files from the package. It holds no data, and asks the API for all that it shows."""

from functools import cache
from pathlib import Path

from aiohttp import web

from yurt.api.http.serving import Request, Response, Routes
from yurt.model.errors import NotFound

routes = Routes()

_FOLDER = Path(__file__).parents[2] / "page"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@routes.get("/")
@routes.get("/ui")
async def enter(request: Request) -> Response:
    _check_enabled(request)
    return web.Response(status=307, headers={"Location": "/ui/"})


@routes.get("/ui/static/{path:.+}")
async def asset(request: Request) -> web.FileResponse:
    _check_enabled(request)
    if not (file := _files().get(request.params["path"])):
        raise NotFound("the page has no such file")
    return _send(file)


@routes.get("/ui/{view:.*}")
async def view(request: Request) -> web.FileResponse:
    """The page reads the path itself."""
    _check_enabled(request)
    return _send(_FOLDER / "index.html")


def _check_enabled(request: Request) -> None:
    """The routes stay, since a client would relay a path that it has none for."""
    if not request.app.about.serves_page:
        raise NotFound("this agent's config switches the web page off: see ui.enabled")


@cache
def _files() -> dict[str, Path]:
    return {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*") if file.suffix in _TYPES}


def _send(file: Path) -> web.FileResponse:
    return web.FileResponse(file, headers=_HEADERS | {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"})
