"""`job init`."""

from pathlib import Path

import click

from yurt.cli.flags import command, switch
from yurt.cli.output import say
from yurt.model.errors import Invalid


@command()
@click.argument("file", type=click.Path(path_type=Path), default="example.nomad.hcl")
@switch("short", help="Leave out the comments.")
def init(file: Path, short: bool) -> None:
    """Write an example job file.

    FILE is example.nomad.hcl unless you name another. One that exists is left alone.
    """
    example = Path(__file__).with_name("example.nomad.hcl").read_text()
    lines = [line for line in example.splitlines(keepends=True) if not (short and line.lstrip().startswith("#"))]
    try:
        with file.open("x") as opened:
            opened.write("".join(lines).lstrip())
    except FileExistsError:
        raise Invalid(f'Job file "{file}" already exists') from None
    except OSError as error:
        raise Invalid(f"{file}: {error.strerror}") from None
    say(f"Example job file written to {file}")
