"""What can be wrong with the files that a task is given: its templates, artifacts and dispatch payload."""

import posixpath
import re
from collections.abc import Iterable

from yurt.model.errors import Problem
from yurt.model.job.blocks import Artifact, Template, TemplateWait
from yurt.model.job.spec import Task
from yurt.model.text.signals import signal_number
from yurt.model.validation.rules import Problems, distinct, durations, each, one_of, optional, parses, unless, within

_DIGEST_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def task_inputs(task: Task) -> Problems:
    yield from each("Templates", task.templates, _template)
    yield from distinct([template.destination for template in task.templates], "Templates", "template destination")
    yield from each("Artifacts", task.artifacts, _artifact)
    if task.dispatch_payload:
        file = task.dispatch_payload.file
        parts = posixpath.normpath(f"task/local/{file}").split("/")
        inside = (
            parts[0] == "task" and parts[1:] not in ([], ["local"]) and not file.startswith("/") and "\0" not in file
        )
        yield from unless(inside, "DispatchPayload", "the payload's file escapes the task's folder, or names no file")


def _stays_inside(destination: str, field: str) -> Iterable[Problem]:
    """A destination starts from the task's folder, even with a leading slash. The node checks again for symlinks."""
    top = posixpath.normpath(f"task/{destination}").split("/")[0]
    inside = top != ".." and "\0" not in destination
    return unless(inside, field, f'the destination "{destination}" escapes the allocation\'s folder')


def _template(template: Template) -> Problems:
    yield from unless(template.source or template.data, "EmbeddedTmpl", "a template needs a source or data")
    yield from unless(template.destination, "DestPath", "a template needs a destination")
    yield from _stays_inside(template.destination, "DestPath")
    yield from one_of(template.change_mode, ("noop", "restart", "signal", "script"), "ChangeMode", "change mode")
    if template.change_mode == "signal":
        yield from parses(signal_number, template.change_signal, "ChangeSignal", "bad change signal")
        yield from unless(not template.env, "ChangeMode", "a signal cannot change a running task's environment")
    if template.change_mode == "script":
        has_command = template.change_script and template.change_script.command
        yield from unless(has_command, "ChangeScript", 'the mode "script" needs a change_script with a command')
    if template.change_script:
        yield from within("ChangeScript", durations(template.change_script))
    yield from durations(template)
    is_octal = re.fullmatch(r"0*[0-7]{1,4}", template.perms)
    yield from unless(is_octal, "Perms", f'the permissions "{template.perms}" are not octal, such as "0644"')
    yield from optional("Wait", template.wait, _wait)


def _wait(wait: TemplateWait) -> Problems:
    yield from durations(wait)
    in_order = wait.min_ns is None or wait.max_ns is None or wait.min_ns <= wait.max_ns
    yield from unless(in_order, "Min", "the shortest wait cannot be longer than the longest")


def _artifact(artifact: Artifact) -> Problems:
    yield from unless(artifact.source, "GetterSource", "an artifact needs a source")
    yield from one_of(artifact.mode, ("any", "file", "dir"), "GetterMode", "artifact mode")
    yield from _stays_inside(artifact.destination, "RelativeDest")
    if (checksum := artifact.options.get("checksum")) is not None and "${" not in checksum:
        yield from parses(_check_checksum, checksum.strip(), "GetterOptions", "bad checksum")


def _check_checksum(checksum: str) -> None:
    algorithm, _, digest = checksum.partition(":")
    if algorithm == "file":  # the address of a list of checksums
        return
    if algorithm not in _DIGEST_DIGITS:
        raise ValueError(f'it is written as "type:digest", where the type is one of: {", ".join(_DIGEST_DIGITS)}')
    if not re.fullmatch(rf"[0-9a-fA-F]{{{_DIGEST_DIGITS[algorithm]}}}", digest):
        raise ValueError(f"a {algorithm} digest has {_DIGEST_DIGITS[algorithm]} hexadecimal digits")
