"""A fork copies JAX's locks but not its threads, so a child that used them would wait for ever."""

import functools
import os


@functools.cache
def _first_user() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """Refuse to run chains in a fork of a process that has run some."""
    if _first_user() != os.getpid():
        raise RuntimeError(
            "this process was forked after its parent had used JAX, and would hang: start workers "
            'with multiprocessing.get_context("spawn")'
        )
