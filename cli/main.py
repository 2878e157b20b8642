"""The commands and their flags. Each imports what it needs when it runs, so that the others start fast."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import yurt
from yurt.runtime.errors import YurtError

F = TypeVar("F", bound=Callable[..., Any])


def option(name: str, parameter: str = "", **settings: Any) -> Callable[[F], F]:
    """A flag takes one dash, as in Nomad, or two."""
    return click.option(f"-{name}", f"--{name}", parameter or name.replace("-", "_"), **settings)


def _pairs(_: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f'"{bad[0]}" is not of the form NAME=VALUE', param=flag)
    return dict(value.split("=", 1) for value in values)


@click.group(context_settings={"help_option_names": ["-h", "-help", "--help"]})
@click.version_option(yurt.__version__, "-v", "-version", "--version", message="Yurt %(version)s")
def commands() -> None:
    """Yurt runs Nomad's job files as real processes, on a cluster that fits in one."""


@commands.command()
def version() -> None:
    """Print the version."""
    click.echo(f"Yurt {yurt.__version__}")


@commands.command()
@click.argument("file")
@option("nodes", type=click.IntRange(1), default=1, metavar="N", help="How many nodes the cluster has.  [default: 1]")
@option(
    "var", "variables", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Set a variable of the job file."
)
@option("meta", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Meta for dispatching a parameterized job.")
@option("payload", type=click.File("rb"), help="The payload for dispatching a parameterized job.")
def run(file: str, nodes: int, variables: dict[str, str], meta: dict[str, str], payload: Any) -> int:
    """Run a job file on a throwaway cluster, and stream its output.

    FILE is HCL or JSON, or - for standard input. A service or a periodic job runs until Ctrl-C.

    Exits with 0 when all work completed, 1 when any failed or the file is bad, 2 when it could not be placed, and 130
    when batch work was interrupted.
    """
    from yurt.cli.process import run_main
    from yurt.cli.run import run_job
    from yurt.jobspec.job_file import Inputs, read_job
    from yurt.jobspec.source import Source

    job = read_job(
        Source.decode("<stdin>", sys.stdin.buffer.read()) if file == "-" else Source.read(Path(file)),
        Inputs(variables, folder=Path(file).parent),
    )
    if (meta or payload) and not job.parameterized:
        raise click.UsageError("-meta and -payload are only for a parameterized job")
    return run_main(lambda: run_job(job, nodes, meta, payload.read() if payload else b""), "WARN")


@commands.command()
@option("dev", is_flag=True, help="A server and its nodes in one process, which keep nothing.")
@option("nodes", type=click.IntRange(0), metavar="N", help="With -dev, how many nodes.  [default: 1]")
@option(
    "config",
    "paths",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A Nomad agent config file, or a folder of them.",
)
@option(
    "allow-insecure", is_flag=True, help="Allow listening beyond loopback, though there is no access control or TLS."
)
def agent(dev: bool, nodes: int | None, paths: tuple[Path, ...], allow_insecure: bool) -> int:
    """Run a server, a client or both, and serve Nomad's HTTP API."""
    from yurt.agent.config_file import load_config
    from yurt.cli.agent import run_agent
    from yurt.cli.process import run_main

    if nodes is not None and not dev:
        raise click.UsageError("-nodes needs -dev")
    loaded = load_config(paths)
    return run_main(
        lambda: run_agent(loaded, dev, 1 if nodes is None else nodes, allow_insecure), loaded.config.log_level
    )


@commands.group()
def job() -> None:
    """Work with jobs."""


@job.command("run")
@click.argument("file")
@option("output", is_flag=True, required=True, expose_value=False, help="Print the job as JSON. No agent is needed.")
@option("var", "variables", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Set a variable.")
@option("var-file", "variable_files", multiple=True, type=click.Path(path_type=Path), help="Set variables from a file.")
def run_on_cluster(file: str, variables: dict[str, str], variable_files: tuple[Path, ...]) -> None:
    """Read a job file."""
    from yurt.jobspec.job_file import Inputs, read_written
    from yurt.jobspec.source import Source
    from yurt.model.wire import dumps

    source = Source.decode("<stdin>", sys.stdin.buffer.read()) if file == "-" else Source.read(Path(file))
    inputs = Inputs(variables, [Source.read(path) for path in variable_files], os.environ, Path(file).parent)
    click.echo(dumps({"Job": read_written(source, inputs)}, pretty=True), nl=False)


def main() -> None:
    # Scheduling does no linear algebra, so numpy need not start a thread for each core. Tasks do not inherit this.
    os.putenv("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(commands.main(prog_name="yurt", standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except click.Abort:
        sys.exit(130)
    except YurtError as error:
        click.echo(f"Error: {error}", err=True)
    sys.exit(1)  # also for a wrong flag, since 2 means that a job could not be placed
