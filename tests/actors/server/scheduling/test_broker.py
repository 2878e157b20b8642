"""The broker with workers that do only what the test says, and then with real ones."""

from functools import partial

import pytest

from yurt.actors.server.commands.children import Dispatch
from yurt.actors.server.commands.cluster import ConfigureScheduler
from yurt.actors.server.commands.collection import BeginPass
from yurt.actors.server.commands.evaluations import ApplyPlan, FailEvaluation
from yurt.actors.server.commands.jobs import EvaluateJob
from yurt.actors.server.scheduling import worker as worker_module
from yurt.actors.server.scheduling.broker import Broker
from yurt.actors.server.scheduling.worker import Ack, Nack, Ready
from yurt.model.settings import Preemption, SchedulerConfig
from yurt.runtime.actor import Actor
from yurt.scheduler.garbage import FORCED
from yurt.scheduler.schedule import schedule
from yurt.state.journal import MemoryJournal

from support import KEY, assert_not_overcommitted, counts, mock, open_lab

pytestmark = pytest.mark.anyio


class Bench:
    """Replaces a lab's broker with one whose workers only note what they are given."""

    def __init__(self, lab):
        self.lab, self.given = lab, []
        lab.actor("eval broker").stop()

    async def start(self):
        bench, context = self, self.lab.server._context

        class Idle(Actor):
            def started(self):
                bench.broker.tell(Ready(self.me))

            def receive(self, message):
                bench.given.append((self.me, context.state.evals[message.eval_id]))

        self.broker = self.lab.runtime.spawn("broker", partial(Broker, context, lambda *_: Idle()))
        context.broker = self.broker
        await self.lab.advance("0s")

    async def finish(self, position):
        worker, evaluation = self.given[position]
        await self.lab.do(FailEvaluation(evaluation.id, 0))  # any way of closing it will do
        await self.answer(Ack(worker))

    async def answer(self, message):
        self.broker.tell(message)
        await self.lab.advance("0s")


async def test_the_highest_priority_goes_first_and_then_the_oldest():
    async with open_lab() as lab:
        bench = Bench(lab)
        for name, priority in (("low", 10), ("old", 50), ("high", 90), ("new", 50)):
            await lab.submit("batch", ID=name, Priority=priority)
        await bench.start()
        for position in range(3):
            await bench.finish(position)
        assert [evaluation.job_id for _, evaluation in bench.given] == ["high", "old", "new", "low"]


async def test_a_job_is_with_one_worker_at_a_time():
    async with open_lab(num_schedulers=3) as lab:
        bench = Bench(lab)
        await bench.start()
        await lab.submit("batch")
        second = await lab.do(EvaluateJob(key=KEY))
        await lab.submit("batch", ID="other")
        assert [evaluation.job_id for _, evaluation in bench.given] == ["job", "other"]
        await bench.finish(0)
        assert bench.given[2][1].id == second.eval_id


@pytest.mark.parametrize("how", ["nack", "timeout"])
async def test_g13_after_three_deliveries_an_evaluation_fails_and_has_a_delayed_follow_up(how):
    async with open_lab() as lab:
        bench = Bench(lab)
        await bench.start()
        eval_id = (await lab.submit("batch")).eval_id
        while lab.state.evals[eval_id].is_open:
            if how == "nack":
                await bench.answer(Nack(bench.given[-1][0]))
            await lab.advance("1s")
        follow_up = lab.state.evals[lab.state.evals[eval_id].next_eval]
        assert [evaluation.id for _, evaluation in bench.given] == [eval_id] * 3
        assert (lab.state.evals[eval_id].status, follow_up.triggered_by) == ("failed", "failed-follow-up")
        await lab.advance("6m")
        assert follow_up.id in [evaluation.id for _, evaluation in bench.given]


@pytest.mark.logs_errors
async def test_g13_a_broken_pass_fails_with_no_follow_up(monkeypatch):
    monkeypatch.setattr(worker_module.garbage, "find", lambda *_: 1 / 0)
    async with open_lab() as lab:
        await lab.advance("1s")
        await lab.do(BeginPass(FORCED))
        await lab.advance("4m")
        assert [(each.status, each.next_eval) for each in lab.state.evals] == [("failed", "")]


async def test_g14_a_pass_from_an_earlier_term_does_nothing():
    journal = MemoryJournal()
    async with open_lab("a", journal=journal) as lab:
        await lab.submit("batch", mock("0s"))
        lab.actor("eval broker").stop()
        stale = await lab.do(BeginPass(FORCED))
    async with open_lab(journal=journal) as lab:
        await lab.advance("0s")
        assert stale not in lab.state.evals and KEY in lab.state.jobs
        await lab.server.collect_garbage()
        assert KEY not in lab.state.jobs


async def test_freed_room_wakes_only_what_it_can_serve(monkeypatch):
    planned = []
    monkeypatch.setattr(worker_module, "schedule", lambda *args: planned.append(args[2].job_id) or schedule(*args))
    async with open_lab("a") as lab:
        await lab.submit("batch", mock(memory=5000), ID="too-big")
        await lab.submit("batch", mock("1s", memory=500), ParameterizedJob={})
        children = [(await lab.do(Dispatch(key=KEY))).job.id for _ in range(100)]
        await lab.advance("1m")
        assert lab.state.summaries[KEY].children.dead == 100
        assert planned == ["too-big", *children, *children[2:]]


async def test_several_workers_never_overcommit_a_node():
    async with open_lab("a", "b", num_schedulers=4) as lab:
        lab.actor("eval broker").stop()
        for number in range(12):
            await lab.submit("service", mock(memory=450), ID=str(number))
        lab.server._context.broker = lab.runtime.spawn("broker", partial(Broker, lab.server._context))
        await lab.advance("30s")
        assert_not_overcommitted(lab.state)
        assert (
            sorted(str(counts(lab.state, job.key)) for job in lab.state.jobs)
            == ["{'queued': 1}"] * 8 + ["{'running': 1}"] * 4
        )


async def test_room_freed_while_a_worker_holds_a_blocked_evaluation_is_not_missed():
    async with open_lab("a", num_schedulers=2) as lab:
        await lab.submit("service", mock(memory=900), ID="hog")
        await lab.submit("service", mock(memory=900))
        await lab.do(ConfigureScheduler(SchedulerConfig(preemption_config=Preemption(service_scheduler_enabled=True))))
        bench = Bench(lab)
        await bench.start()
        ((worker, blocked),) = bench.given
        plan = schedule(lab.state, lab.server.feasibility, blocked, lab.state.jobs[KEY], 0, lab.runtime.entropy)
        await lab.add_node("b")
        assert await lab.do(ApplyPlan(plan)) is None
        await bench.answer(Ack(worker))
        assert [evaluation.id for _, evaluation in bench.given] == [blocked.id] * 2
