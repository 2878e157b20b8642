"""An answer in JSON, which most are. It is written in a fraction of the time that `web.Response` takes."""

import gzip
import time
from dataclasses import dataclass
from email.utils import formatdate
from functools import lru_cache, partial

import anyio.to_thread
from aiohttp import hdrs, web

_WORTH_COMPRESSING_BYTES = 1024
_LARGE_BYTES = 2**18

_compress = partial(gzip.compress, compresslevel=1, mtime=0)


@dataclass(slots=True)
class Answer:
    """`prepare`, `write_eof` and `keep_alive` are what aiohttp needs of a response."""

    json: bytes
    index: int | None = None
    status: str = "200 OK"
    next_token: str = ""
    """Quoted as in a URL."""
    knows_leader: bool = True
    last_contact_ms: int = 0
    keep_alive: bool = False

    async def prepare(self, request: web.BaseRequest) -> None:
        body, lines, self.keep_alive = self.json, "", request.keep_alive
        if self.index is not None:
            lines += (
                f"X-Nomad-Index: {self.index}\r\n"
                f"X-Nomad-KnownLeader: {'true' if self.knows_leader else 'false'}\r\n"
                f"X-Nomad-LastContact: {self.last_contact_ms}\r\n"
            )
        if self.next_token:
            lines += f"X-Nomad-NextToken: {self.next_token}\r\n"
        if len(body) >= _WORTH_COMPRESSING_BYTES and "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            body = _compress(body) if len(body) < _LARGE_BYTES else await anyio.to_thread.run_sync(_compress, body)
            lines += "Content-Encoding: gzip\r\n"
        head = (
            f"HTTP/1.1 {self.status}\r\n"
            f"Date: {_date(int(time.time()))}\r\n"
            f"Connection: {'keep-alive' if self.keep_alive else 'close'}\r\n"
            "Content-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"{lines}\r\n"
        ).encode()
        if request.method == hdrs.METH_HEAD:
            await request.writer.write_eof(head)
        elif len(body) < _LARGE_BYTES:
            await request.writer.write_eof(head + body)
        else:
            await request.writer.write(head)  # to spare a copy
            await request.writer.write_eof(body)

    async def write_eof(self) -> None:
        """`prepare` has sent everything."""


@lru_cache(maxsize=1)
def _date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
