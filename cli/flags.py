"""Commands whose flags are written as in Nomad, and how their failures end."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from yurt.cli.output import paint, paragraph, write
from yurt.model.errors import did_you_mean
from yurt.runtime.errors import YurtError

F = TypeVar("F", bound=Callable[..., Any])

INTERRUPTED, PIPE_CLOSED = 130, 141


@contextlib.contextmanager
def reporting(failure_code: int) -> Iterator[None]:
    """A wrong flag ends with `failure_code` too, since click's 2 would mean that a job could not be placed."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        sys.exit(PIPE_CLOSED)
    except click.ClickException as error:
        error.show()
        sys.exit(failure_code)
    except YurtError as error:
        write(f"{paint('Error:', 'red')} {paragraph(str(error))}", stderr=True)
        sys.exit(failure_code)


class Flag(click.Option):
    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (self.opts[0] + ("" if self.is_flag else f" {self.make_metavar(ctx)}"), record[1])


class Command(click.Command):
    """A flag takes one dash or two, and its value after a space or `=`. A switch takes `=true` or `=false`."""

    def __init__(self, *args: Any, failure_code: int = 1, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._failure_code = failure_code

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with reporting(self._failure_code):
            return super().parse_args(ctx, list(self._respell(ctx, iter(args))))

    def invoke(self, ctx: click.Context) -> Any:
        with reporting(self._failure_code):
            return super().invoke(ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        offered = super().shell_complete(ctx, incomplete)
        return [item for item in offered if item.value.startswith("--") == incomplete.startswith("--")]

    def _respell(self, ctx: click.Context, words: Iterator[str]) -> Iterator[str]:
        """As click reads them. Its switches take no value, so theirs go in as defaults."""
        flags = {
            name.lstrip("-"): flag
            for flag in self.get_params(ctx)
            if isinstance(flag, click.Option)
            for name in flag.opts
        }
        ctx.default_map = {}
        for word in words:
            is_argument = word == "-" or not word.startswith("-")
            if word == "--" or (is_argument and not ctx.allow_interspersed_args):
                yield from (word, *words)
                return
            name, has_value, value = word.lstrip("-").partition("=")
            if is_argument:
                yield word
            elif (flag := flags.get(name)) is None:
                if not ctx.resilient_parsing:
                    ctx.fail(f'there is no flag "-{name}"{did_you_mean(f"-{name}", (f"-{each}" for each in flags))}')
            elif flag.is_flag and isinstance(flag, Flag):
                ctx.default_map[str(flag.name)] = value if has_value else True
            elif has_value or flag.is_flag:
                yield max(flag.opts, key=len) + has_value + value
            elif (following := next(words, None)) is not None:
                yield f"--{name}={following}"
            elif not ctx.resilient_parsing:
                ctx.fail(f'the flag "-{name}" needs a value')


def command(**settings: Any) -> Callable[[Callable[..., Any]], Command]:
    return click.command(cls=Command, **settings)


def option(name: str, parameter: str = "", **settings: Any) -> Callable[[F], F]:
    return click.option(f"-{name}", f"--{name}", parameter or name.replace("-", "_"), cls=Flag, **settings)


def switch(name: str, parameter: str = "", *, default: bool | None = False, **settings: Any) -> Callable[[F], F]:
    return option(name, parameter, is_flag=True, default=default, **settings)


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def as_pairs(_: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bad := [value for value in values if "=" not in value]:
        raise click.BadParameter(f'"{bad[0]}" is not of the form NAME=VALUE', param=flag)
    return dict(value.split("=", 1) for value in values)


def pairs_option(name: str, parameter: str = "", *, help: str) -> Callable[[F], F]:
    return option(name, parameter, multiple=True, callback=as_pairs, metavar="NAME=VALUE", help=help)


def duration_ns(text: str) -> int:
    """A type for a flag."""
    from yurt.model.text.duration import parse_duration

    if (duration := parse_duration(text)) < 0:
        raise ValueError("a duration cannot be negative")
    return duration


def at_most_one(**given: object) -> None:
    if len(names := [f"-{name.replace('_', '-')}" for name, value in given.items() if value]) > 1:
        raise click.UsageError(f"{' and '.join(names)} cannot be used together")


def exactly_one(**given: object) -> None:
    at_most_one(**given)
    if not any(given.values()):
        raise click.UsageError(f"either {' or '.join(f'-{name}' for name in given)} is needed")


def verbose_flag(function: F) -> F:
    return switch("verbose", help="Show whole IDs, and more detail.")(function)


def detach_flag(function: F) -> F:
    return switch("detach", help="Print the evaluation's ID and return, without following it.")(function)


def yes_flag(function: F) -> F:
    return switch("yes", help="Ask no questions.")(function)


def wait_flag(function: F) -> F:
    return switch("wait", help="Stream the job's output until it ends, and exit as `yurt run` does.")(function)
