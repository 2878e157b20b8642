"""Why a task failed or keeps restarting, and what becomes of its allocation."""

from yurt.model.allocation import Allocation
from yurt.model.job.policies import Restart
from yurt.model.job.retries import reschedule_due_ns
from yurt.model.job.spec import Task
from yurt.model.task_state import OUT_OF_TIME, TaskEvent, TaskState
from yurt.model.text.duration import format_duration
from yurt.model.text.prose import at, counted
from yurt.model.text.signals import signal_name
from yurt.scheduler.why.inquiry import Inquiry, label

_SYMPTOMS = ("Terminated", "Driver Failure", "Failed Validation", "Setup Failure", "Failed Artifact Download")


def troubled_task(alloc: Allocation) -> Task | None:
    """One that has failed, or else one that has had to be restarted."""
    states = [(task, alloc.task_states.get(task.name, TaskState())) for task in alloc.group.tasks]
    return next((task for task, state in states if state.failed), None) or next(
        (task for task, state in states if state.first_failure and not state.succeeded), None
    )


def describe(happened: TaskEvent) -> str:
    """What the task did."""
    if happened.display_message == OUT_OF_TIME:
        return "ran out of time"
    if happened.type != "Terminated":
        return f"{'was ended' if happened.type == 'Killing' else 'could not start'} ({happened.display_message})"
    if happened.ran_out_of_memory:
        return "was killed for using more memory than it may"
    how = (
        f"was killed by {signal_name(happened.signal)}" if happened.signal else f"exited with code {happened.exit_code}"
    )
    return how + (f" ({happened.message})" if happened.message else "")


def last_symptom(state: TaskState) -> TaskEvent | None:
    killings = (each for each in state.events if each.fails_task and each.type == "Killing")
    return next(killings, None) or next((each for each in reversed(state.events) if each.type in _SYMPTOMS), None)


def explain_failure(inquiry: Inquiry, alloc: Allocation, task: Task) -> None:
    state, symptom = alloc.task_states[task.name], last_symptom(alloc.task_states[task.name])
    _explain_first(inquiry, alloc, symptom)
    if symptom:
        inquiry.causes.append(
            f'In allocation {label(alloc)}, task "{task.name}" {describe(symptom)} at {at(symptom.time_ns)}.'
        )
    if inquiry.culprit is None and state.started_at:
        inquiry.culprit = alloc, task.name
    if symptom and symptom.display_message == OUT_OF_TIME:
        limit = format_duration(alloc.group.max_run_duration_ns or 0)
        inquiry.causes.append(f"Its group's max_run_duration is {limit}, which restarts do not extend.")
        inquiry.remedies.append("Raise max_run_duration, or make the work quicker.")
    elif symptom and symptom.ran_out_of_memory:
        setting, limit_mb = (
            ("memory_max", most) if (most := task.resources.memory_max_mb) > 0 else ("memory", task.resources.memory_mb)
        )
        inquiry.causes.append(f"Its {setting} is {limit_mb} MB.")
        _explain_restarts(inquiry, task, state)
        inquiry.remedies.append(f"Raise {setting} in the task's resources, or make it use less.")
    else:
        _explain_restarts(inquiry, task, state)
        inquiry.remedies.append(
            f"Fix the cause and run the job again. `yurt alloc logs -stderr {alloc.id[:8]} {task.name}` has more."
            if state.started_at
            else "Fix the cause and run the job again."
        )


def _explain_first(inquiry: Inquiry, alloc: Allocation, symptom: TaskEvent | None) -> None:
    """Later failures are often only the wreckage of the first."""
    first = alloc
    while (
        first.reschedules
        and (earlier := inquiry.state.allocs.get(first.previous_allocation))
        and troubled_task(earlier)
    ):
        first = earlier
    task = troubled_task(first)
    assert task
    state = first.task_states[task.name]
    cause = state.first_failure.event if state.first_failure else last_symptom(state)
    if cause and cause != symptom:
        where = "" if first is alloc else f", in allocation {label(first)}"
        inquiry.causes.append(
            f'The trouble began at {at(cause.time_ns)}{where}, when task "{task.name}" {describe(cause)}.'
        )
        inquiry.first_culprit = inquiry.first_culprit or (first, task.name)


def _explain_restarts(inquiry: Inquiry, task: Task, state: TaskState) -> None:
    policy, last = task.restart or Restart(), state.events[-1]
    restarts = [each for each in state.events if "attempts_used" in each.details]
    used = int(restarts[-1].details["attempts_used"]) if restarts else 0
    allowance = f"{used} of the {counted(policy.attempts, 'restart')} allowed in {format_duration(policy.interval_ns)}"
    if state.failed and not state.first_failure:
        inquiry.causes.append(
            "Its restart policy allows no restarts."
            if not policy.attempts
            else "A restart would not help, so none was tried."
        )
    else:
        inquiry.causes.append(f"The task has used {allowance}, and has {policy.attempts - used or 'none'} left.")
    if last.type == "Restarting":
        inquiry.next.append(f'Task "{task.name}" restarts {inquiry.due(last.time_ns + last.start_delay_ns)}.')


def explain_rescheduling(inquiry: Inquiry, alloc: Allocation) -> None:
    """Of one that has failed, and has not been replaced."""
    job, policy = inquiry.state.jobs.get(alloc.job_key), alloc.group.reschedule
    if not job or job.stop or alloc.desired_status != "run" or alloc.job.job_modify_index != job.job_modify_index:
        return
    if job.runs_on_every_node:
        inquiry.next.append(
            "The allocation is not tried again."
            if job.runs_to_completion
            else "The allocation is tried again when the job is next evaluated."
        )
        inquiry.remedies.append(
            "A new version of the job runs again on every node."
            if job.runs_to_completion
            else f"`yurt job eval {job.id}` tries again now."
        )
        return
    deployment, due_ns = inquiry.state.deployments.get(alloc.deployment_id), reschedule_due_ns(alloc)
    if due_ns is None:
        spent = (
            f"its {counted(policy.attempts, 'reschedule attempt')} used up"
            if policy and policy.enabled
            else "rescheduling off"
        )
        inquiry.next.append(f"With {spent}, the allocation is not replaced.")
    elif deployment and deployment.status in ("failed", "paused") and not alloc.healthy:
        inquiry.next.append(f"The allocation is not replaced while its deployment is {deployment.status}.")
    elif due_ns > inquiry.now_ns:
        inquiry.next.append(f"The allocation is rescheduled {inquiry.due(due_ns)}.")
    else:
        inquiry.next.append("The allocation is due to be rescheduled, as soon as a node has room.")
    inquiry.remedies.append(f"`yurt job eval -force-reschedule {job.id}` replaces it now.")
