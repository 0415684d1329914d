"""Keeping compiled kernels on disk, under the digest of everything that they depend on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import jax

from jaxmc.errors import InputError
from jaxmc.files import get_cache_directory, replacing


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load_or_compute(name: str, compute: Callable[[], bytes]) -> bytes:
    """Return the cache's entry of this file name, after computing and storing it if need be.

    An entry starts with the digest of its data, so a damaged one is computed again.
    """
    directory = get_cache_directory("cuda") if jax.config.jax_enable_compilation_cache else None
    if directory is None:
        return compute()
    with suppress(OSError):
        checksum, _, data = (directory / name).read_bytes().partition(b"\n")
        if checksum.decode(errors="replace") == compute_digest(data):
            return data
    data = compute()
    with suppress(InputError), replacing(directory / name) as file:  # the disk may be full
        file.write(compute_digest(data).encode() + b"\n" + data)
    return data
