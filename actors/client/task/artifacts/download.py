"""Fetching one URL into a file. No error from here shows the URL or a header, which may hold credentials."""

import os
import ssl
import urllib.request
from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from typing import IO

import aiohttp
import tenacity
from yarl import URL

from yurt.actors.client.task.artifacts.source import quoted
from yurt.model.errors import Invalid
from yurt.runtime.dispatcher import Dispatcher
from yurt.runtime.errors import Unavailable

_ATTEMPTS = 4
_MOST_REDIRECTS = 10
_SILENCE_SECONDS = 60
_PIECE_BYTES = 2**20
_REDIRECTS = (301, 302, 303, 307, 308)
_TRANSIENT = (408, 425, 429, 500, 502, 503, 504)


async def download(runtime: Dispatcher, url: str, headers: Mapping[str, str], file: IO[bytes], most_bytes: int) -> None:
    """Raises `Unavailable` if a failure that may pass has not, and `Invalid` for any other."""
    retrying = tenacity.AsyncRetrying(
        sleep=runtime.sleep,
        wait=tenacity.wait_exponential(multiplier=0.5),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        retry=tenacity.retry_if_exception_type(Unavailable),
        reraise=True,
    )
    await retrying(_attempt, runtime, url, headers, file, most_bytes)
    await runtime.in_thread(partial(file.seek, 0))


async def _attempt(runtime: Dispatcher, url: str, headers: Mapping[str, str], file: IO[bytes], most_bytes: int) -> None:
    file.seek(0)
    await runtime.in_thread(file.truncate)
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    try:
        async with (
            # A checksum is of the file as it is published, so it is not to be encoded on the way.
            aiohttp.ClientSession(
                timeout=timeout, auto_decompress=False, headers={"Accept-Encoding": "identity"}
            ) as session,
            await _follow(runtime, session, URL(url, encoded=True), headers) as response,
        ):
            _check_status(response.status)
            _check_size(response.content_length or 0, most_bytes)
            async for piece in response.content.iter_chunked(_PIECE_BYTES):
                _check_size(file.tell() + len(piece), most_bytes)
                await runtime.in_thread(partial(file.write, piece))
    except aiohttp.ClientConnectorCertificateError as error:
        reason = getattr(error.certificate_error, "verify_message", "it could not be verified")
        raise Invalid(f"the server's certificate is not trusted: {reason}") from None
    except aiohttp.ClientSSLError:
        raise Invalid("the TLS handshake failed") from None
    except aiohttp.ClientConnectorError as error:
        reason = os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else "the host was not found"
        raise Unavailable(f"cannot connect: {reason.lower()}") from None
    except TimeoutError:
        raise Unavailable(f"the server was silent for {_SILENCE_SECONDS} seconds") from None
    except (ValueError, OverflowError):
        raise Invalid("its URL, a header or a redirect is not valid") from None
    except aiohttp.ClientError:
        raise Unavailable("the server's answer was cut short, or was not HTTP") from None


async def _follow(
    runtime: Dispatcher, session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str]
) -> aiohttp.ClientResponse:
    for _ in range(_MOST_REDIRECTS + 1):
        if url.scheme not in ("http", "https"):
            raise Invalid("it leads to a URL that is neither HTTP nor HTTPS")
        proxy = _proxy(url)
        is_plain = url.scheme == "http" and not (proxy or "").startswith("https:")
        trust = (
            None if is_plain else await runtime.in_thread(ssl.create_default_context)
        )  # in an agent, aiohttp has none
        response = await session.get(url, headers=headers, allow_redirects=False, proxy=proxy, ssl=trust or True)
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            return response
        response.close()
        earlier, url = url, url.join(URL(quoted(response.headers["Location"].partition("#")[0]), encoded=True))
        if (url.scheme, url.host, url.port) != (earlier.scheme, earlier.host, earlier.port):
            headers = {}  # they were meant for the server that the job named
    raise Invalid(f"it was redirected more than {_MOST_REDIRECTS} times")


def _proxy(url: URL) -> str | None:
    """aiohttp would read these variables itself, but then lend the agent's `.netrc` to every job."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)


def _check_status(status: int) -> None:
    if status != HTTPStatus.OK:
        raise (Unavailable if status in _TRANSIENT else Invalid)(f"bad response code: {status}")


def _check_size(size_bytes: int, most_bytes: int) -> None:
    if size_bytes > most_bytes:
        raise Invalid(f"it is over the limit of {most_bytes} bytes")
