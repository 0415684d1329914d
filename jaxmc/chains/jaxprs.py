"""Evaluating a traced function with a rule of one's own for each operation."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Literal


def interpret(
    closed: Jaxpr, arguments: Sequence[Any], apply: Callable[[JaxprEqn, list[Any]], list[Any]]
) -> list[Any]:
    """A jaxpr's results, where `apply(equation, operands)` gives those of each equation."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [each.val if isinstance(each, Literal) else known[each] for each in variables]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)
