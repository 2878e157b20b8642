"""What each driver takes in a task's `config` block. The command line reads this too, so it imports no driver."""

from typing import Any, TypeVar

import msgspec

from yurt.model.errors import Invalid, did_you_mean
from yurt.model.text.duration import parse_duration

C = TypeVar("C", bound=msgspec.Struct)


class RawExecOptions(msgspec.Struct):
    command: str
    args: list[Any] = []
    work_dir: str = ""

    def __post_init__(self) -> None:
        _check_arguments(self.args)
        _check_work_dir(self.work_dir)


class ExecOptions(RawExecOptions):
    pid_mode: str = "private"
    ipc_mode: str = "private"
    cap_add: list[str] = []
    cap_drop: list[str] = []  # a task has none to begin with

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, mode in (("pid_mode", self.pid_mode), ("ipc_mode", self.ipc_mode)):
            if mode not in ("", "private"):
                raise ValueError(f'{name} can only be "private", and is "{mode}"; raw_exec shares the host\'s')
        if self.cap_add:
            raise ValueError("cap_add is not supported: an exec task has no capabilities")


class SubprocessOptions(msgspec.Struct):
    command: str = ""
    module: str = ""
    function: str = ""
    args: list[Any] = []
    kwargs: dict[str, Any] | list[dict[str, Any]] = {}  # a block in a job file arrives as a list of maps
    work_dir: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.command, self.module, self.function))) != 1:
            raise ValueError("the subprocess driver needs exactly one of command, module and function")
        if self.kwargs and not self.function:
            raise ValueError("kwargs can only be given to a function")
        module, _, name = self.function.partition(":")
        if not self.function:
            _check_arguments(self.args)
        elif not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
            raise ValueError(f'function must be written as "package.module:name", and is "{self.function}"')
        _check_work_dir(self.work_dir)


class MockOptions(msgspec.Struct):
    run_for: str = "0s"
    exit_code: int = 0
    start_error: str = ""
    stdout_string: str = ""
    stderr_string: str = ""

    def __post_init__(self) -> None:
        try:
            parse_duration(self.run_for)
        except ValueError as error:
            raise ValueError(f"run_for: {error}") from None


OPTIONS: dict[str, type[msgspec.Struct]] = {
    "raw_exec": RawExecOptions,
    "exec": ExecOptions,
    "subprocess": SubprocessOptions,
    "mock_driver": MockOptions,
}


def _check_arguments(arguments: list[Any]) -> None:
    for value in arguments:
        if isinstance(value, list | dict) or value is None:
            raise ValueError(f"an argument must be a string, and one is {msgspec.json.encode(value).decode()}")


def _check_work_dir(folder: str) -> None:
    if folder and not folder.startswith("/"):
        raise ValueError(f'work_dir must be an absolute path, and is "{folder}"')


def unknown_options(config: dict[str, Any], kind: type[msgspec.Struct]) -> list[str]:
    known = kind.__struct_fields__
    return [f'the driver has no option "{name}"{did_you_mean(name, known)}' for name in config if name not in known]


def read_config(config: dict[str, Any], kind: type[C]) -> C:
    if unknown := unknown_options(config, kind):
        raise Invalid(unknown[0])
    try:
        return msgspec.convert({name: value for name, value in config.items() if value is not None}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"bad driver config: {error}".replace("`$.", "`")) from None


def as_argument(value: object) -> str:
    """Numbers and booleans in `args` are passed as they are written."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
