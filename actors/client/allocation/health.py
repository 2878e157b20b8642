"""Whether an allocation of a service is healthy, as a deployment or a drain needs to know. No I/O."""

from collections.abc import Mapping

from yurt.model.allocation import Allocation
from yurt.model.job.policies import Migrate, Update
from yurt.model.task_state import TaskState


def health_policy(alloc: Allocation) -> Update | Migrate | None:
    """None if the node is not to judge it."""
    policy = alloc.group.update if alloc.deployment_id else alloc.group.migrate
    return policy if policy and policy.health_check != "manual" else None


def steady_run(alloc: Allocation, states: Mapping[str, TaskState]) -> int | None:
    """None unless every task that should be up is. Otherwise a number that changes whenever one restarts."""
    for task in alloc.group.tasks:
        state = states[task.name]
        runs_on = task.hook == "main" or task.is_sidecar
        if task.hook != "poststop" and (state.state != "running" if runs_on else state.state == "pending"):
            return None
    return sum(state.restarts for state in states.values())
