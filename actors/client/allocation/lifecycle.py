"""Which of a group's tasks should run now, and which should be killed, given the states of all.

    prestart -> main -> poststart            then, however they end: poststop

A phase begins when the one before it has got going: its sidecars and main tasks have started, and its other tasks
have finished. Killing goes in the order leader, other tasks, sidecars, so that helpers outlast what they help.
"""

from collections.abc import Mapping

from yurt.model.job.spec import Group, Task
from yurt.model.task_state import TaskEvent, TaskState, event
from yurt.runtime.messages import Ask, Message


class Run(Message, frozen=True):
    pass


class Kill(Message, frozen=True):
    why: TaskEvent | None = None
    skip_delay: bool = False
    failure: str = ""
    """If there is one, the task has failed, however it ends."""


Order = Run | Kill


class RestartTask(Message, frozen=True):
    reason: str
    counts_as_failure: bool = False
    """If so, it uses one of the restart policy's attempts."""


class Rewind(Ask[TaskState], frozen=True):
    """End the task if it runs, and wait for a new order even if it was dead."""


def orders(group: Group, states: Mapping[str, TaskState], stop: Kill | None) -> dict[str, Order]:
    """For the tasks that are not dead. One with no order waits, or keeps the order that it has."""
    alive = [task for task in group.tasks if states[task.name].state != "dead"]
    working = [task for task in alive if task.hook != "poststop"]
    if not working:
        had_a_life = any(state.started_at or state.failed for state in states.values())
        if stop and stop.failure:  # time has run out for these too
            return {task.name: stop if states[task.name].started_at else Kill() for task in alive}
        return {task.name: Run() if had_a_life else Kill() for task in alive}
    if kill := stop or _reason_to_kill(group, states, working):
        first = min(map(_place_in_killing, working))
        waiting = {task.name for task in working if states[task.name].started_at is None}
        return {task.name: kill for task in working if _place_in_killing(task) == first or task.name in waiting}
    begun = ["prestart"]
    for hook, following in (("prestart", "main"), ("main", "poststart")):
        if not all(_has_got_going(task, states[task.name]) for task in group.tasks if task.hook == hook):
            break
        begun.append(following)
    return {task.name: Run() for task in working if task.hook in begun}


def _reason_to_kill(group: Group, states: Mapping[str, TaskState], working: list[Task]) -> Kill | None:
    for task in group.tasks:
        if states[task.name].failed:
            return Kill(event("Sibling Task Failed", f'Task\'s sibling "{task.name}" failed', failed_sibling=task.name))
    if any(task.leader and states[task.name].state == "dead" for task in group.tasks):
        return Kill(event("Leader Task Dead", "Leader Task in Group dead"))
    if all(task.is_sidecar for task in working):
        return Kill(event("Main Tasks Dead", "Main tasks in the group died"))
    return None


def _place_in_killing(task: Task) -> int:
    return 0 if task.leader else 2 if task.is_sidecar else 1


def _has_got_going(task: Task, state: TaskState) -> bool:
    if task.hook == "main" or task.is_sidecar:
        return state.started_at is not None
    return state.state == "dead"
