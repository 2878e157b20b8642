import pytest

from yurt.actors.client.task.transitions import AFTER_EVENT, Goal, Life, Phase

HAS_NO_PROCESS = {Phase.IDLE, Phase.SUPPLYING, Phase.ENDED, Phase.BACKING_OFF, Phase.REWOUND, Phase.DEAD}


def pursued(phase, goal):
    life, path = Life(phase), [phase]
    life.goal = goal
    while entered := life.pursue():
        path.append(entered)
        assert len(path) < len(Phase), f"it never rests: {path}"
    return path


@pytest.mark.parametrize("phase", Phase)
def test_a_goal_never_skips_over_a_process_that_may_exist(phase):
    for goal in Goal:
        assert phase in HAS_NO_PROCESS or HAS_NO_PROCESS.isdisjoint(pursued(phase, goal))


@pytest.mark.parametrize("phase", Phase)
def test_a_task_that_is_to_be_killed_dies_and_starts_nothing(phase):
    waiting, seen = [phase], set()
    while waiting:
        *_, resting = path = pursued(waiting.pop(), Goal.KILL)
        assert not {Phase.SUPPLYING, Phase.STARTING} & set(path[1:])
        waiting += [] if resting in seen else AFTER_EVENT.get(resting, {}).values()
        seen.add(resting)
    assert Phase.DEAD in seen or phase is Phase.REWOUND  # which is left at once, for the goal that it sets itself
