"""HTTP itself, as it looks on the socket."""

import gzip
import http.client
import json
import socket
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import pytest

from harness import Cluster
from single import idle_job


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.start_dev()
        cluster.api.put("/v1/jobs", {"Job": idle_job() | {"ID": "a"}})
        yield cluster
        assert "Traceback" not in cluster.server.log.read_text()


@pytest.fixture
def wire(cluster):
    host, port = cluster.api.address.removeprefix("http://").split(":")
    with socket.create_connection((host, port), timeout=30) as link, link.makefile("rwb", buffering=0) as stream:
        yield stream


def ask(wire, line, *headers):
    wire.write("\r\n".join([line, "Host: localhost", *headers, "", ""]).encode())


def hear(wire, method="GET"):
    """It reads no further than the answer goes, so a stray byte spoils the next."""
    shared = SimpleNamespace(readline=wire.readline, close=bool, flush=bool)
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: shared), method=method)
    reply.begin()
    body = b""
    while len(body) < reply.length:
        body += wire.read(reply.length - len(body))
    return reply, body


def test_requests_that_are_sent_together_are_answered_in_order(wire):
    for line in ("HEAD /v1/job/a", "GET /v1/job/a", "GET /v1/job/b", "GET /v1/regions"):
        ask(wire, f"{line} HTTP/1.1")
    (head, _), (whole, job), (missing, _), (_, regions) = hear(wire, "HEAD"), hear(wire), hear(wire), hear(wire)
    assert (json.loads(job)["ID"], missing.status, json.loads(regions)) == ("a", 404, ["global"])
    for name in ("Content-Type", "X-Nomad-KnownLeader", "X-Nomad-LastContact"):
        assert head.headers[name] == whole.headers[name] is not None
    assert parsedate_to_datetime(whole.headers["Date"]) >= parsedate_to_datetime(head.headers["Date"])


@pytest.mark.parametrize(
    "request_lines", [("GET /v1/job/a HTTP/1.0",), ("GET /v1/job/a HTTP/1.1", "Connection: close")]
)
def test_the_connection_closes_for_a_caller_that_expects_it(wire, request_lines):
    ask(wire, *request_lines)
    assert json.loads(hear(wire)[1])["ID"] == "a"
    assert wire.read(1) == b""


def test_a_long_answer_is_compressed_on_request(wire):
    ask(wire, "GET /v1/job/a HTTP/1.1", "Accept-Encoding: gzip")
    assert json.loads(gzip.decompress(hear(wire)[1]))["ID"] == "a"


def test_a_caller_that_waits_is_invited_to_send_its_body(wire):
    body = json.dumps({"Job": idle_job()}).encode()
    ask(wire, "PUT /v1/jobs HTTP/1.1", "Expect: 100-continue", f"Content-Length: {len(body)}")
    assert (wire.readline(), wire.readline()) == (b"HTTP/1.1 100 Continue\r\n", b"\r\n")
    wire.write(body)
    assert json.loads(hear(wire)[1])["EvalID"]
    ask(wire, "GET /v1/jobs HTTP/1.1", "Expect: a miracle")
    assert hear(wire)[0].status == 417


def test_a_wrong_method_is_told_the_right_ones(wire):
    ask(wire, "DELETE /v1/jobs HTTP/1.1")
    reply, body = hear(wire)
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD, POST, PUT")
    assert b"not DELETE" in body
