"""All that a driver is told about a task, gathered from its job, its allocation and its node."""

from collections.abc import Mapping

from yurt.actors.client.allocation.folders import log_prefix
from yurt.actors.client.context import NodeContext
from yurt.actors.client.task.environment import Environment, cpu_mhz
from yurt.actors.client.task.mounts import Source, host_volumes, mounts_of
from yurt.drivers.contract import Launch
from yurt.model.allocation import Allocation
from yurt.model.job.spec import Task
from yurt.model.text.signals import signal_number


def kill_signal(context: NodeContext, task: Task) -> int:
    return signal_number(task.kill_signal or context.driver(task.driver).capabilities.kill_signal)


def kill_timeout_ns(context: NodeContext, task: Task) -> int:
    return min(task.kill_timeout_ns, context.limits.max_kill_timeout_ns)


def prepare_launch(
    context: NodeContext,
    alloc: Allocation,
    task: Task,
    environment: Environment,
    published: Mapping[str, Source],
    attempt: int,
) -> Launch:
    """Raises `Invalid` if the task refers to a volume that is not there."""
    folder, unknown = context.folder(alloc.id), list[str]()
    sources = {**host_volumes(alloc, context.node), **published}
    return Launch(
        alloc=alloc,
        task=task,
        task_id=context.task_id(alloc.id, task.name),
        attempt=attempt,
        config=environment.expand_config(task.config, unknown),
        unknown_variables=unknown,
        env=environment.variables,
        folder=f"{folder}/{task.name}",
        user=context.driver(task.driver).user_of(task),
        logs=task.logs,
        log_prefix=log_prefix(folder, task.name),
        kill_signal=kill_signal(context, task),
        kill_timeout_ns=kill_timeout_ns(context, task),
        cores=alloc.cores_of(task),
        cpu_mhz=cpu_mhz(task, context.node),
        mounts=mounts_of(task, sources, environment.expand),
    )
