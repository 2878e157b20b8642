"""The journal and the election, against a real etcd."""

import contextlib
import random
import time
import uuid
from dataclasses import replace

import aiohttp
import anyio
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from yurt.agent import certificates, listening, tls
from yurt.agent.config.blocks import EtcdBlock
from yurt.model.members import Member
from yurt.runtime.clock import Clock
from yurt.state.etcd.election import LEADER_KEY, Election
from yurt.state.etcd.gateway import EtcdSettings, Gateway, Unreachable, under
from yurt.state.etcd.journal import Behind, EtcdJournal, Term
from yurt.state.journal import InDoubt, StorageError

from several import QUICK_START, Etcd

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("etcd_binary")]

MIB = 2**20
QUOTA_BYTES = 24 * MIB


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd"), 1, f"--quota-backend-bytes={QUOTA_BYTES}", *QUICK_START) as etcd:
        etcd.start().leader()
        yield etcd


class Bench:
    """Journals under one prefix, whose terms are given out by hand."""

    def __init__(self, settings, stack):
        self.settings, self.stack = settings, stack
        self.etcd = self.gateway()

    def gateway(self, **changes):
        self.stack.push_async_callback((gateway := Gateway(replace(self.settings, **changes), 30)).aclose)
        return gateway

    async def reader(self, **changes):
        self.stack.push_async_callback((journal := EtcdJournal(replace(self.settings, **changes))).close)
        await journal.open()
        return journal

    async def leader(self, **changes):
        journal = await self.reader(**changes)
        await self.etcd.transact([], self.etcd.put(LEADER_KEY, b""))
        journal.term = Term((await self.etcd.get(LEADER_KEY))[0].revision)
        return journal

    async def stored(self):
        return (await (await self.reader()).open())[1:]

    async def proxy(self, on_write, picks=lambda path, body: b"request_" in body):
        """A way to etcd on which `on_write` is given each write, or what `picks` says, and returns the answer."""
        session = await self.stack.enter_async_context(aiohttp.ClientSession(self.settings.endpoints[0]))

        async def handle(request):
            async def send():
                async with session.post(request.path, data=await request.read()) as answer:
                    return web.Response(status=answer.status, body=await answer.read())

            return await (on_write(send) if picks(request.path, await request.read()) else send())

        app = web.Application(client_max_size=4 * MIB)
        app.router.add_post("/{path:.*}", handle)
        listener = self.stack.enter_context(listening.bind("127.0.0.1", 0, "a proxy"))
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        await self.reader()  # so that the format is written already
        return [f"http://127.0.0.1:{listener.getsockname()[1]}"]


@pytest.fixture
async def bench(etcd):
    async with contextlib.AsyncExitStack() as stack:
        bench = Bench(EtcdSettings(endpoints=etcd.endpoints, prefix=f"/{uuid.uuid4()}", lease_seconds=2), stack)
        yield bench
        await bench.etcd.transact([], *(bench.etcd.delete(under(each)) for each in ("log", "snapshot")))


def noise(size):
    return random.Random(size).randbytes(size)


async def test_an_entry_larger_than_a_request_reaches_a_follower_whole(bench):
    follower, leader, entry = await bench.reader(), await bench.leader(), noise(2 * MIB)
    with pytest.raises(StorageError, match="too large"):
        await bench.etcd.transact([], bench.etcd.put("whole", entry[: 3 * MIB // 2]))
    await leader.append(2, entry, after=1)
    async with contextlib.aclosing(follower.follow()) as batches:
        assert await anext(entries async for entries in batches if entries) == [entry]
    assert await bench.stored() == ([], [entry])


async def test_an_entry_whose_leader_is_replaced_midway_counts_for_nothing(bench):
    successors = []

    async def replace_the_leader(send):
        answer = await send()
        successors.append(await bench.leader())
        return answer

    follower, old = await bench.reader(), await bench.leader(endpoints=await bench.proxy(replace_the_leader))
    with pytest.raises(InDoubt, match="may or may not"):
        await old.append(2, noise(MIB), after=1)
    assert old.term.ended.is_set() and len(await bench.etcd.read(under("log"))) == 1
    assert await follower.catch_up() == []
    await successors[-1].append(2, b"the successor's", after=1)
    assert await follower.catch_up() == [b"the successor's"]
    assert await bench.stored() == ([], [b"the successor's"])


async def test_a_leader_that_was_replaced_can_neither_append_nor_trim(bench):
    old, older = await bench.leader(), await bench.reader()
    older.term = Term(old.term.number)
    await old.append(2, b"in time", after=1)
    await bench.leader()
    for write in (old.append(3, b"too late", after=2), older.compact(2, [b"snapshot"])):
        with pytest.raises(InDoubt):
            await write
    assert await bench.stored() == ([], [b"in time"])


async def test_a_write_whose_answer_is_lost_is_found_out_and_is_harmless_if_it_comes_again(bench):
    sent = []

    async def lose_every_other_answer(send):
        sent.append(send)
        answer = await send()
        return web.Response(status=504) if len(sent) % 2 else answer

    leader = await bench.leader(endpoints=await bench.proxy(lose_every_other_answer))
    for index in (2, 3):
        await leader.append(index, b"entry", after=index - 1)
        await leader.compact(index, [b"first part", b"up to %d" % index])
    await leader.append(4, b"last", after=3)
    for send in sent:
        await send()
    assert await bench.stored() == ([b"first part", b"up to 3"], [b"last"])
    assert not leader.term.ended.is_set()


async def test_an_append_that_is_cut_short_ends_its_term(bench):
    async def cancel(send):
        appending.cancel()
        return await send()

    leader = await bench.leader(endpoints=await bench.proxy(cancel))
    with anyio.CancelScope() as appending:
        await leader.append(2, b"unknown", after=1)
    with pytest.raises(InDoubt, match="interrupted"):
        await leader.append(3, b"as though the first had failed", after=1)


async def test_twice_the_quota_can_be_written_and_a_follower_learns_that_it_is_behind(bench):
    follower, leader, entry = await bench.reader(), await bench.leader(), noise(MIB // 2)
    for index in range(2, 2 + QUOTA_BYTES // len(entry)):
        await leader.append(index, entry, after=index - 1)
        await leader.compact(index, [entry])
    assert not any([entries async for entries in follower.follow()])
    with pytest.raises(Behind):
        await follower.catch_up()
    assert (await follower.open())[1:] == ([entry], [])


async def test_a_long_log_is_read_in_pages_and_a_gap_in_it_is_refused(bench):
    leader, entries = await bench.leader(), [b"%d" % number for number in range(150)]
    for index, entry in enumerate(entries, 2):
        await leader.append(index, entry, after=index - 1)
    assert await bench.stored() == ([], entries)
    await bench.etcd.transact([], bench.etcd.delete(under(f"log/{7:020}")))
    with pytest.raises(StorageError, match="lacks what came between the indexes 6 and 7"):
        await bench.stored()


async def test_a_follower_notices_that_etcd_was_set_back(bench):
    follower, leader = await bench.reader(), await bench.leader()
    await leader.append(2, b"forgotten", after=1)
    assert await follower.catch_up() == [b"forgotten"]
    await bench.etcd.transact([], bench.etcd.delete(under("log")))
    with pytest.raises(Behind):
        await follower.catch_up()


async def test_a_newer_format_is_refused(bench):
    await bench.etcd.transact([], bench.etcd.put("format", b'{"keys":2,"entries":1}'))
    with pytest.raises(StorageError, match="from a newer Yurt"):
        await bench.reader()


async def test_a_leader_keeps_its_term_while_its_event_loop_is_busy_and_hands_it_on_when_it_leaves(bench):
    first, second = (
        Election(
            bench.settings, Member(name="", datacenter="", version="", host="", rpc_port=port, serf_port=0), Clock()
        )
        for port in (1, 2)
    )
    announce, rounds = anyio.create_memory_object_stream(1000)

    async def until(probe):
        while not probe():
            await rounds.receive()
        return probe()

    async with announce, rounds, anyio.create_task_group() as running:
        try:
            for election in (first, second):
                running.start_soon(election.run, lambda: announce.send_nowait(None))
            first.stand()
            term = await until(lambda: first.won_term)
            second.stand()
            busy_until = time.monotonic() + 1.5 * bench.settings.lease_seconds
            while time.monotonic() < busy_until:
                pass
            assert (first.won_term, second.won_term, second.standing.term) == (term, 0, term)
            first.leave()
            assert await until(lambda: second.won_term) > term
            assert [member.rpc_port for member in second.standing.members] == [2]
        finally:
            first.leave()
            second.leave()


async def test_etcd_may_ask_for_a_certificate(tmp_path):
    certificates.make_certificates(tmp_path)
    ca, pair = f"{tmp_path}/ca.pem", {"cert_file": f"{tmp_path}/server.pem", "key_file": f"{tmp_path}/server-key.pem"}
    flags = [f"--trusted-ca-file={ca}", f"--cert-file={pair['cert_file']}", f"--key-file={pair['key_file']}"]
    with Etcd(tmp_path, 1, "--client-cert-auth", *flags, *QUICK_START, scheme="https") as etcd:
        etcd.start()

        def context(**files):
            return tls.for_etcd(EtcdBlock(endpoints=etcd.endpoints, **files))

        settings = EtcdSettings(endpoints=etcd.endpoints, prefix="", lease_seconds=2, tls=context(ca_file=ca, **pair))
        async with contextlib.AsyncExitStack() as stack:
            bench = Bench(settings, stack)
            await (await bench.leader()).append(2, b"private", after=1)
            assert await bench.stored() == ([], [b"private"])
            for lacking in (context(ca_file=ca), context(**pair)):
                with pytest.raises(Unreachable):
                    await bench.gateway(tls=lacking).get("format")


async def test_a_user_who_may_not_compact_is_told_what_to_do_and_keeps_its_snapshot(bench, caplog):
    async def deny(send):
        return web.json_response({"code": 7, "message": "etcdserver: permission denied"}, status=403)

    leader = await bench.leader(endpoints=await bench.proxy(deny, lambda path, _: path.endswith("/compaction")))
    for index in (2, 3):
        await leader.append(index, b"entry", after=index - 1)
        await leader.compact(index, [b"up to %d" % index])
    assert "root role" in caplog.text and "compact = false" in caplog.text
    assert await bench.stored() == ([b"up to 3"], []) and not leader.term.ended.is_set()


@pytest.fixture(params=["simple", "jwt"])
async def guarded(request, tmp_path):
    """A bench whose etcd asks for a user, and a function that makes the tokens given so far stale."""
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (tmp_path / "key.pem").write_bytes(key.private_bytes(*pem))
    tokens = {"simple": "simple", "jwt": f"jwt,priv-key={tmp_path}/key.pem,sign-method=RS256"}[request.param]
    with Etcd(tmp_path, 1, f"--auth-token={tokens}", "--bcrypt-cost=4", *QUICK_START) as etcd:
        member, login = etcd.start().leader(), {"name": "root", "password": "test"}
        assert member.call("auth/user/add", **login) and member.call("auth/role/add", name="root")
        assert member.call("auth/user/grant", user="root", role="root") and member.call("auth/enable")

        async def outdate():
            headers = {"Authorization": member.call("auth/authenticate", **login)["token"]}
            async with aiohttp.request("POST", f"{member.url}/v3/auth/user/changepw", json=login, headers=headers) as r:
                assert r.status == 200

        settings = EtcdSettings(endpoints=etcd.endpoints, prefix="", lease_seconds=2, username="root", password="test")
        async with contextlib.AsyncExitStack() as stack:
            yield Bench(settings, stack), outdate


async def test_every_call_logs_in_again_when_its_token_is_stale(guarded):
    bench, outdate = guarded
    etcd = bench.etcd
    _, start = await etcd.get("a/key")

    async def stale(call):
        await outdate()
        return await call

    lease = await stale(etcd.grant(60))
    assert await stale(etcd.transact([etcd.is_at("a/key", 0)], etcd.put("a/key", b"value", lease)))
    assert await stale(etcd.renew(lease))
    [item] = await stale(etcd.read(under("a")))
    async with contextlib.aclosing(etcd.watch(under("a"), start)) as changes:
        assert await stale(anext(items async for items in changes if items)) == [item]
    await stale(etcd.compact(item.revision))
    await stale(etcd.revoke(lease))
    assert (await stale(etcd.get("a/key")))[0] is None


async def test_a_wrong_password_or_a_missing_user_is_final(guarded):
    bench, _ = guarded
    for changes, words in (({"password": "wrong"}, "authentication failed"), ({"username": ""}, "user name is empty")):
        with pytest.raises(StorageError, match=f"refuses: .*{words}"):
            await bench.gateway(**changes).get("format")
