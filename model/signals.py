"""Signals by name."""

import signal

from yurt.model.errors import Invalid


def signal_number(name: str) -> int:
    try:
        return signal.Signals[name.upper()].value
    except KeyError:
        raise Invalid(f'"{name}" is not a signal, such as SIGTERM') from None


def signal_name(name_or_number: object) -> str:
    return next((each.name for each in signal.Signals if each == name_or_number), str(name_or_number))
