"""Files that a command reads, where `-` is standard input."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from yurt.cli.flags import F, option, pairs_option, together
from yurt.jobspec.source import Source
from yurt.model.errors import Invalid, did_you_mean

if TYPE_CHECKING:
    from yurt.jobspec.job_file import Inputs


def read_bytes(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise Invalid(f"{file}: {error.strerror}") from None


def read_source(file: str) -> Source:
    return Source.decode("<stdin>" if file == "-" else file, read_bytes(file))


def read_record(source: Source, keys: Sequence[str]) -> dict[str, Any]:
    """A small file of HCL or JSON. Its keys come back as the API spells them: `modify_index` as `ModifyIndex`."""
    from yurt.jobspec.settings_file import plain, read_settings

    spellings, record = {key.lower(): key for key in keys}, {}
    for name, setting in read_settings(source).items():
        if not (key := spellings.get(name.replace("_", "").lower())):
            raise setting.place.error(f'unknown setting "{name}"{did_you_mean(name, spellings)}')
        record[key] = plain(setting.value)
    return record


def job_file_flags() -> Callable[[F], F]:
    return together(
        click.argument("file", type=click.Path(allow_dash=True, readable=False)),
        pairs_option("var", "variables", help="Set a variable of the job file, as NOMAD_VAR_NAME does."),
        option("var-file", "variable_files", multiple=True, type=click.Path(), help="Set variables from a file."),
    )


def job_inputs(variables: Mapping[str, str], variable_files: Sequence[str], *, strict: bool = True) -> "Inputs":
    """As in Nomad, functions such as `file` start from the working directory."""
    from yurt.jobspec.job_file import Inputs

    return Inputs(variables, [read_source(each) for each in variable_files], os.environ, Path(), strict=strict)
