import asyncio
import threading
from functools import partial

import anyio
import pytest

from yurt.runtime import actor as actor_module
from yurt.runtime.actor import CRASH_LIMIT, Actor
from yurt.runtime.clock import VIRTUAL_EPOCH_NS, VirtualClock
from yurt.runtime.dispatcher import Promise
from yurt.runtime.entropy import Entropy
from yurt.runtime.errors import CalledOff, Crashed, Overloaded, Stopped, Unsupported, YurtError
from yurt.runtime.kernel import Runtime
from yurt.runtime.messages import Ask, Message
from yurt.runtime.units import HOUR, MILLISECOND, SECOND

pytestmark = pytest.mark.anyio


class Do(Ask, frozen=True):
    """Has the actor run a function of itself."""

    action: object


class Note(Message, frozen=True):
    text: object


class Puppet(Actor):
    answers = (Do,)

    def __init__(self, seen):
        self.seen = seen

    def receive(self, message):
        return message.action(self) if isinstance(message, Do) else self.seen.append(message.text)


def fail(error):
    raise error


@pytest.fixture
async def runtime():
    async with Runtime(VirtualClock()) as started:
        yield started


@pytest.fixture
def seen():
    return []


@pytest.fixture
async def puppet(runtime, seen):
    return runtime.spawn("puppet", lambda: Puppet(seen))


async def test_messages_arrive_in_order_and_an_ask_gets_the_result(puppet, seen):
    for number in range(100):
        puppet.tell(Note(number))
    assert await puppet.ask(Do(lambda me: len(me.seen))) == 100
    assert seen == list(range(100))


async def test_idle_actors_hold_no_task(runtime):
    before = len(asyncio.all_tasks())
    for number in range(500):
        runtime.spawn(str(number), lambda: Puppet([])).tell(Note("hello"))
    await runtime.settle()
    assert len(asyncio.all_tasks()) == before


async def test_an_expected_error_goes_to_the_asker_and_the_actor_carries_on(puppet):
    first = await puppet.ask(Do(lambda me: me))
    with pytest.raises(YurtError, match="no"):
        await puppet.ask(Do(lambda _: fail(YurtError("no"))))
    assert await puppet.ask(Do(lambda me: me)) is first


@pytest.mark.logs_errors
async def test_a_crash_fails_what_was_owed_drops_what_was_begun_and_keeps_the_mail(runtime, puppet, seen, caplog):
    first = await puppet.ask(Do(lambda me: me))
    child = await puppet.ask(Do(lambda me: me.spawn("child", lambda: Puppet(seen))))
    await puppet.ask(Do(lambda me: me.set_timer("t", SECOND, Note("old timer"))))
    owed = asyncio.ensure_future(puppet.ask(Do(lambda me: me.defer())))
    await anyio.wait_all_tasks_blocked()
    puppet.tell(Do(lambda _: fail(KeyError("bug"))))
    puppet.tell(Note("later mail"))
    with pytest.raises(Crashed) as caught:
        await owed
    await runtime.advance(HOUR)
    assert isinstance(caught.value.__cause__, KeyError) and "puppet crashed" in caplog.text
    assert seen == ["later mail"] and await puppet.ask(Do(lambda me: me)) is not first
    with pytest.raises(Stopped):
        await child.ask(Do(print))


@pytest.mark.logs_errors
async def test_a_child_that_keeps_crashing_is_given_up_to_its_parent(runtime, seen):
    class Parent(Puppet):
        def child_failed(self, child, error):
            seen.append((child.name, str(error)))

    class Hopeless(Actor):
        def started(self):
            seen.append("start")
            raise ValueError("always")

    await runtime.spawn("parent", lambda: Parent(seen)).ask(Do(lambda me: me.spawn("child", Hopeless)))
    await runtime.settle()
    assert seen == ["start"] * CRASH_LIMIT + [("child", "always")]


@pytest.mark.logs_errors
async def test_a_root_that_keeps_crashing_fails_the_runtime():
    with pytest.raises(Crashed, match="hopeless"):
        async with Runtime() as runtime:
            runtime.spawn("hopeless", lambda: fail(ValueError()))
            await runtime.wait_closed()


async def test_timers_fire_in_order_at_their_times_and_a_key_holds_one(runtime, puppet, seen):
    def set_timers(me):
        for key, seconds in (("c", 3), ("a", 9), ("b", 2), ("a", 1), ("never", 1)):
            me.set_timer(
                key, seconds * SECOND, Do(lambda me, key=key: seen.append((key, me.now_ns() - VIRTUAL_EPOCH_NS)))
            )
        me.cancel_timer("never")

    await puppet.ask(Do(set_timers))
    await runtime.advance(HOUR)
    assert seen == [("a", SECOND), ("b", 2 * SECOND), ("c", 3 * SECOND)]
    assert runtime.clock.now_ns() == VIRTUAL_EPOCH_NS + HOUR


async def test_a_timer_that_is_cancelled_while_in_the_mailbox_is_not_delivered(runtime, puppet, seen):
    await puppet.ask(Do(lambda me: me.set_timer("first", SECOND, Do(lambda me: me.cancel_timer("second")))))
    await puppet.ask(Do(lambda me: me.set_timer("second", SECOND, Note("too late"))))
    await runtime.advance(SECOND)
    assert seen == []


async def test_the_real_clock_fires_timers_too():
    fired = anyio.Event()
    async with Runtime() as runtime:
        runtime.clock.after(HOUR, lambda: pytest.fail("an hour has not passed"))
        began = runtime.clock.now_ns()
        runtime.clock.after(5 * MILLISECOND, fired.set)
        await fired.wait()
        assert runtime.clock.now_ns() - began >= 4 * MILLISECOND


async def test_virtual_time_waits_for_work_beside_an_actor(runtime, puppet, seen):
    async def in_a_thread():
        await runtime.in_thread(lambda: sum(range(10**5)))
        return Do(lambda me: me.set_timer("t", SECOND, Note("after the work")))

    puppet.tell(Do(lambda me: me.beside(in_a_thread)))
    await runtime.advance(SECOND)
    assert seen == ["after the work"]


async def test_threads_take_the_next_job_without_a_turn_of_the_event_loop(runtime):
    done = threading.Semaphore(0)
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(runtime.in_thread, done.release)
        await asyncio.sleep(0)
        assert all(done.acquire(timeout=10) for _ in range(10))  # this blocks the loop


async def test_cancelling_waits_for_threads_that_have_begun_and_drops_the_rest(runtime):
    begun, go_on, finished, returned = threading.Semaphore(0), threading.Event(), [], []

    def work(number):
        begun.release()
        go_on.wait(10)
        finished.append(number)

    async def call(number):
        try:
            await runtime.in_thread(partial(work, number))
        finally:
            returned.append(number)

    async with anyio.create_task_group() as group:
        for number in range(3):
            group.start_soon(call, number)
        await asyncio.sleep(0)
        assert all(begun.acquire(timeout=10) for _ in range(2))
        group.cancel_scope.cancel()
        with anyio.CancelScope(shield=True):
            await anyio.wait_all_tasks_blocked()
        assert returned == [2]
        go_on.set()
    assert sorted(finished) == [0, 1]


async def test_a_closed_runtime_keeps_no_thread():
    async with Runtime() as runtime:
        thread = await runtime.in_thread(threading.current_thread)
    thread.join(10)
    assert not thread.is_alive()
    with pytest.raises(Stopped):
        await runtime.in_thread(int)


async def test_stopping_an_actor_cancels_its_work(runtime, puppet):
    ended = anyio.Event()

    async def endless():
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    await puppet.ask(Do(lambda me: me.beside(endless, endless=True)))
    puppet.stop()
    await ended.wait()
    with pytest.raises(Stopped):
        await puppet.ask(Do(print))


async def test_an_actor_hears_when_an_asker_gives_up(runtime, puppet, seen):
    asking = asyncio.ensure_future(puppet.ask(Do(lambda me: me.defer(if_abandoned=lambda _: Note("gone")))))
    await anyio.wait_all_tasks_blocked()
    asking.cancel()
    await asyncio.wait([asking])
    await runtime.settle()
    assert seen == ["gone"]


async def test_a_full_mailbox_refuses_askers(puppet, monkeypatch):
    monkeypatch.setattr(actor_module, "MAILBOX_LIMIT", 10)
    for number in range(10):
        puppet.tell(Note(number))
    with pytest.raises(Overloaded):
        await puppet.ask(Do(print))


async def test_the_callers_exception_leaves_the_runtime_as_it_is():
    with pytest.raises(ZeroDivisionError):
        async with Runtime():
            raise ZeroDivisionError


def test_a_seed_repeats_its_ids_but_not_across_boots():
    def first_id(boot):
        entropy = Entropy(7)
        entropy.begin_boot(boot)
        return entropy.uuid()

    assert first_id(1) == first_id(1) != first_id(2)


async def test_an_actor_that_gives_way_lets_the_event_loop_go_first():
    order = []

    class Polite(Actor):
        def started(self):
            asyncio.get_running_loop().call_soon(order.append, "loop")
            self.give_way(Message())

        def receive(self, message):
            order.append("actor")

    async with Runtime() as runtime:
        runtime.spawn("polite", Polite)
        await runtime.settle()
    assert order == ["loop", "actor"]


async def test_an_actor_that_keeps_giving_way_takes_turns_with_other_tasks():
    order = []

    async def request():
        for _ in range(3):
            order.append("request")
            await asyncio.sleep(0)

    class Busy(Actor):
        def started(self):
            self.request_task = asyncio.ensure_future(request())
            self.give_way(Message())

        def receive(self, message):
            order.append("actor")
            if order.count("actor") < 3:
                self.give_way(Message())

    async with Runtime() as runtime:
        runtime.spawn("busy", Busy)
        await runtime.settle()
    assert order == ["request", "actor"] * 3


@pytest.mark.logs_errors
async def test_each_life_of_an_actor_ends_with_its_hook_and_the_tree_shows_in_the_statistics():
    ends = []

    class Child(Actor):
        def started(self):
            self.set_timer("later", 10**12, Message())
            self.beside(asyncio.Event().wait, endless=True)

        def receive(self, message):
            raise RuntimeError("a planted bug")

        def stopped(self):
            ends.append("child")

    class Parent(Actor):
        def started(self):
            self.spawn("child", Child).tell(Message())

        def stopped(self):
            ends.append("parent")

    async with Runtime() as runtime:
        parent = runtime.spawn("parent", Parent)
        await runtime.settle()
        await anyio.wait_all_tasks_blocked()
        parent.tell(Message())
        [(name, mail, *_, [child])] = runtime.statistics()
        assert (name, mail, child.name, child.crashes, child.work, child.timers) == ("parent", 1, "child", 1, 1, 1)
    assert ends == ["child", "child", "parent"]


async def test_virtual_time_goes_on_while_work_waits_for_an_answer():
    class Slowly(Ask, frozen=True):
        pass

    class Slow(Actor):
        answers = (Slowly,)

        def receive(self, message):
            if isinstance(message, Slowly):
                self.reply = self.defer()
                self.set_timer("answer", 10**9, Message())
            else:
                self.reply.send("at last")

    heard, stop = [], Promise()

    class Asker(Actor):
        def started(self):
            async def work():
                heard.append(await slow.call(Slowly()))
                with pytest.raises(CalledOff):
                    await slow.call(Slowly(), unless=stop)
                heard.append("called off")

            self.beside(work)

    async with Runtime(VirtualClock()) as runtime:
        slow = runtime.spawn("slow", Slow)
        runtime.spawn("asker", Asker)
        await runtime.advance(10**9)
        stop.keep(None)
        await runtime.settle()
        assert heard == ["at last", "called off"]


async def test_an_ask_that_an_actor_does_not_know_fails_and_harms_nothing(puppet):
    class Unheard(Ask, frozen=True):
        pass

    with pytest.raises(Unsupported, match="puppet does not know the request Unheard"):
        await puppet.ask(Unheard())
    assert await puppet.ask(Do(lambda _: "still here")) == "still here"


async def test_actors_run_in_a_task_whether_mail_or_a_timer_wakes_them():
    tasks, done = [], asyncio.Event()

    class Curious(Actor):
        def started(self):
            tasks.append(asyncio.current_task())
            self.set_timer("once", 1, Message())

        def receive(self, message):
            tasks.append(asyncio.current_task())
            done.set()

    async with Runtime() as runtime:
        runtime.spawn("curious", Curious)
        await done.wait()
    assert len(tasks) == 2 and all(tasks)


def test_actors_outlive_a_keyboard_interrupt_in_one_of_them():
    with asyncio.Runner() as runner:
        runtime = runner.run(Runtime().__aenter__())
        puppet = runtime.spawn("puppet", lambda: Puppet([]))
        with pytest.raises(KeyboardInterrupt):
            runner.run(puppet.ask(Do(lambda _: fail(KeyboardInterrupt()))))
        assert runner.run(puppet.ask(Do(lambda _: "still here"))) == "still here"
        with pytest.raises(RuntimeError, match="another event loop"):
            asyncio.run(puppet.ask(Do(bool)))
        runner.run(runtime.__aexit__())
