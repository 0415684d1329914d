"""The ways in which a call fails, and the argument checks that every part shares."""

import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


class NotConverged(RuntimeError):
    """A run ended short of its target. `result` holds what it had, which is not to be quoted."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message, result)  # both in `args`, so that it crosses a process pool
        self.result = result

    def __str__(self) -> str:
        return self.args[0]


class HostLost(RuntimeError):
    """Another process of a distributed job has died."""


def check_integer(name: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    """Return `value` as an int from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise InputError(f"{name} must be at least {least:,}, not {value}")
    if int(value) > most:
        raise InputError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def check_positive(name: str, value: object) -> float:
    """Return `value` as a float above zero."""
    if not isinstance(value, Real) or not float(value) > 0:
        raise InputError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, which must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
    return value


def check_memory(need: float, who: str, remedy: str) -> None:
    """Refuse work that needs more bytes than this machine has."""
    if not hasattr(os, "sysconf"):  # Windows does not overcommit, so there NumPy itself refuses
        return
    have = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if need > 0.8 * have:
        raise InputError(
            f"{who} {need / 1e9:,.1f} GB, and this machine has {have / 1e9:,.1f} GB: {remedy}"
        )
