"""Reading a job from a file or from text, in HCL or JSON."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from yurt.jobspec import syntax, variables
from yurt.jobspec.job_blocks import JobReader, Spot
from yurt.jobspec.parser import parse, parse_expression
from yurt.jobspec.source import Place, Source
from yurt.model.decode import Json
from yurt.model.defaults import complete_job
from yurt.model.errors import FieldPath, Invalid, InvalidFields, Problem, did_you_mean
from yurt.model.job import Job
from yurt.model.validation import validate

_HANDED_DOWN = {"Update": "Update", "Migrate": "Migrate", "ReschedulePolicy": "Reschedule"}


class Inputs(NamedTuple):
    """What a job file is read with."""

    variables: Mapping[str, Any] = {}
    variable_files: Sequence[Source] = ()
    environ: Mapping[str, str] = {}
    """Where `NOMAD_VAR_*` are looked up."""
    folder: Path | None = None
    """Where functions such as `file` start from. With None, they read nothing."""


def read_written(source: Source, inputs: Inputs) -> Json:
    """The job as Nomad's CLI sends it: not yet completed with defaults, nor validated."""
    return (_read_json(source) if is_json(source) else read_hcl(source, inputs.variables))[0]


def read_job(source: Source, inputs: Inputs) -> Job:
    """A complete, valid job. Every error names the file, the line and the field."""
    data, spots = _read_json(source) if is_json(source) else read_hcl(source, inputs.variables)
    try:
        return validate(complete_job(data))
    except InvalidFields as error:
        raise Invalid("\n".join(dict.fromkeys(_locate(problem, spots) for problem in error.problems))) from None


def is_json(source: Source) -> bool:
    return source.text.lstrip().startswith("{")


def unwrap(data: Json) -> Any:
    """A job may come bare, or as `{"Job": ...}`."""
    return next((value for key, value in data.items() if str(key).lower() == "job"), data)


def read_hcl(source: Source, given: Mapping[str, Any]) -> tuple[Json, dict[FieldPath, Spot]]:
    """The job as it was written, with no defaults."""
    known, blocks = ("job", *variables.BLOCKS), []
    for item in parse(source):
        if not isinstance(item, syntax.Block) or item.name not in known:
            raise item.place.error(
                f'"{item.name}" does not belong outside the job block{did_you_mean(item.name, known)}'
            )
        blocks.append(item)
    jobs = [block for block in blocks if block.name == "job"]
    if len(jobs) != 1:
        raise (
            jobs[1].place.error("a file can hold only one job")
            if jobs
            else Invalid(f"{source.name}:1: there is no job block")
        )
    try:
        reader = JobReader(variables.scope_of([block for block in blocks if block.name != "job"], given))
        return reader.job(jobs[0]), reader.spots
    except RecursionError:
        raise jobs[0].place.error("an expression in this job is too long or too deeply nested") from None


def _read_json(source: Source) -> tuple[Json, dict[FieldPath, Spot]]:
    try:
        data = orjson.loads(source.text)
    except orjson.JSONDecodeError as error:
        raise Place(source, error.pos).error(f"this is not valid JSON: {error.msg}") from None
    spots: dict[FieldPath, Spot] = {(): Spot(Place(source, 0), "job")}
    with contextlib.suppress(Invalid):  # the parser only supplies the places, and does not know every JSON escape
        _note_spots(parse_expression(source, legacy=True), (), spots)
    return unwrap(data), spots


def _note_spots(value: syntax.Expression, path: FieldPath, spots: dict[FieldPath, Spot]) -> None:
    if isinstance(value, syntax.Mapping):
        for key, item in value.items:
            name = str(key.value) if isinstance(key, syntax.Literal) else ""
            inner = () if not path and name.lower() == "job" else (*path, name)
            spots[inner] = Spot(key.place, name)
            _note_spots(item, inner, spots)
    elif isinstance(value, syntax.Sequence) and path:
        for position, item in enumerate(value.items):
            spots[(*path, position)] = Spot(item.place, f"{path[-1]}[{position}]")
            _note_spots(item, (*path, position), spots)


def _locate(problem: Problem, spots: Mapping[FieldPath, Spot]) -> str:
    """At the field itself if the file sets it, and else at the nearest block around it."""
    path = problem.path
    paths = [path[:length] for length in range(len(path), -1, -1)]
    if len(path) > 2 and path[2] in _HANDED_DOWN:  # a group may have it from the job
        block = _HANDED_DOWN[str(path[2])]
        paths[1:1] = [(block, *path[3:]), path[:3], (block,)]
    spot = next(spots[each] for each in paths if each in spots)
    return spot.place.explain(f"{spot.name}: {problem.message}")
