"""The engine's raw speed."""

from typing import Any

import jaxmc


def ising_rate(seconds: float = 3, **options: Any) -> float:
    """Proposals a second on 16 x 16 spins once compiled, learning and tallies included."""
    model = jaxmc.models.ising(16)
    jaxmc.density_of_states(model, seed=0, rel_error=0.5, **options)  # which compiles it
    try:
        run = jaxmc.density_of_states(model, seed=0, rel_error=1e-5, max_time=seconds, **options)
    except jaxmc.NotConverged as failure:
        run = failure.result
    return run.proposals / run.seconds
