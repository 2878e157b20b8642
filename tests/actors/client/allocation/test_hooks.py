"""Hooks are torn down in reverse however an allocation ends, and by nothing else."""

import contextlib
from dataclasses import replace

import pytest

from yurt.actors.server.commands.jobs import StopJob
from yurt.model.errors import Invalid

from support import KEY, crash, mock, open_lab

pytestmark = pytest.mark.anyio


@pytest.fixture
async def lab():
    async with open_lab("a") as lab:
        lab.steps, lab.errors = [], {}

        def hook(name):
            def step(text):
                lab.steps.append(text)
                if text in lab.errors:
                    raise lab.errors[text]

            @contextlib.asynccontextmanager
            async def noting(context):
                step(f"+{name}")
                yield
                await context.runtime.sleep(1)
                step(f"-{name}")

            return noting

        node = lab.local["a"]
        node.context = replace(node.context, hooks=(*node.context.hooks, *map(hook, "xyz")))
        node.restart()
        yield lab


async def ending(lab):
    await lab.advance("1m")
    [alloc] = lab.allocs()
    return " ".join(lab.steps), alloc.client_status, lab.folder(alloc).exists()


@pytest.mark.parametrize(("exit_code", "status"), [(0, "complete"), (1, "failed")])
async def test_the_end_is_reported_once_all_is_torn_down(lab, exit_code, status):
    await lab.submit("batch", mock("5s", config={"exit_code": exit_code}))
    await lab.advance("7s")
    assert lab.allocs()[0].client_status == "running"
    assert await ending(lab) == ("+x +y +z -z -y -x", status, True)


@pytest.mark.parametrize(
    "error", [Invalid("no room"), pytest.param(KeyError("no room"), marks=pytest.mark.logs_errors)]
)
async def test_a_hook_that_fails_undoes_those_before_it(lab, error):
    lab.errors["+z"] = error
    await lab.submit("service")
    assert await ending(lab) == ("+x +y +z -y -x", "failed", True)
    assert "no room" in lab.allocs()[0].task_states["main"].events[-1].setup_error


@pytest.mark.logs_errors
async def test_a_tear_down_that_fails_does_not_hold_up_the_rest(lab):
    lab.errors["-y"] = OSError("busy")
    await lab.submit("service")
    await lab.do(StopJob(key=KEY))
    assert await ending(lab) == ("+x +y +z -z -y -x", "complete", True)


@pytest.mark.logs_errors
async def test_a_restart_or_a_crash_tears_nothing_down_and_the_next_run_takes_over(lab):
    await lab.submit("service")
    lab.local["a"].restart()
    await lab.advance("5s")
    crash(lab.actor("allocation"))
    assert await ending(lab) == (" ".join(["+x +y +z"] * 3), "running", True)
    assert lab.events(lab.allocs()[0]).count("Started") == 1


@pytest.mark.logs_errors
async def test_an_allocation_whose_runner_is_given_up_is_torn_down_all_the_same(lab):
    await lab.submit("service")
    runner = lab.actor("allocation")
    while runner.is_alive:
        crash(runner)
        await lab.advance("0s")
    steps, status, _ = await ending(lab)
    assert (steps.endswith("+z -z -y -x"), steps.count("-"), status) == (True, 3, "failed")
