"""Sending JSON, which most answers are."""

import time
from collections.abc import Mapping
from email.utils import formatdate
from functools import lru_cache

from aiohttp import HttpVersion11, hdrs, web

_WORTH_COMPRESSING_BYTES = 1024
_WORTH_A_THREAD_BYTES = 2**18


def answer(request: web.BaseRequest, body: bytes, headers: Mapping[str, str]) -> web.StreamResponse:
    compresses = len(body) >= _WORTH_COMPRESSING_BYTES and "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, "")
    if not compresses and request.keep_alive and request.version == HttpVersion11 and request.method != "HEAD":
        return _Plain(body, headers)
    response = web.Response(body=body, headers=headers, zlib_executor_size=_WORTH_A_THREAD_BYTES)
    if compresses:
        response.enable_compression(web.ContentCoding.gzip)
    return response


class _Plain(web.StreamResponse):
    """For the usual request, which leaves nothing to negotiate. It takes half the time of `web.Response`."""

    keep_alive = True

    def __init__(self, body: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(headers=headers)
        self._json = body

    async def prepare(self, request: web.BaseRequest) -> None:
        headers = self.headers
        headers[hdrs.CONTENT_LENGTH], headers[hdrs.DATE] = str(len(self._json)), _date(int(time.time()))
        await request.writer.write_headers(f"HTTP/1.1 {self.status} {self.reason}", headers)
        await request.writer.write_eof(self._json)

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent everything."""


@lru_cache(maxsize=1)
def _date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
