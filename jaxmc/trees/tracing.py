"""Pointing from the host's functions, which JAX cannot trace, to their twins in `functional`."""

import sys
from typing import Any

from jaxmc.errors import InputError


def refuse_tracers(name: str, twin: str, *arguments: Any) -> None:
    """Refuse arguments that hold a value that JAX is tracing."""
    if jax := sys.modules.get("jax"):  # or nothing is being traced, and it need not be loaded
        leaves = jax.tree.leaves(arguments, lambda value: isinstance(value, dict))
        if any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, leaves))):
            raise _untraceable(name, twin)


def refuse_tracing() -> None:
    """Refuse to sample within a traced function, where one constant tree would pass for many."""
    if jax := sys.modules.get("jax"):
        from jax.extend.core import get_opaque_trace_state

        state = get_opaque_trace_state()
        with jax.core.eval_context():
            if state != get_opaque_trace_state():
                raise _untraceable("this sampler", "sample_tree")


def _untraceable(name: str, twin: str) -> InputError:
    return InputError(
        f"{name} runs on the host, where jit, vmap and grad cannot trace it: use "
        f"jaxmc.functional.{twin}"
    )
