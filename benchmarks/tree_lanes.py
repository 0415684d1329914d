"""How well the accelerator schedule uses its lanes. This can be had without a GPU."""

from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxmc
from jaxmc.chains.runner import Runner
from jaxmc.chains.schedule import Schedule
from jaxmc.trees.law import tree_law
from jaxmc.trees.methods import prepared
from jaxmc.trees.network import as_network


def lanes(graph: jaxmc.Graph, trees: int = 2**17) -> dict[str, Any]:
    """For Wilson's algorithm, the share of lane steps that do work."""
    schedule = Schedule(native=False, threads=1, devices=(jax.local_devices()[0],))
    method = prepared(as_network(tree_law(graph)), "wilson")
    runner, walk = Runner(schedule, 0, method.size, trees), method.walk(schedule)
    rounds = count()

    class Watched(NamedTuple):
        """The same walk, counting its bookkeeping as steps, and each step of the whole job."""

        rule: Any
        size: jax.Array

        def begin(self, stream: Any) -> Any:
            return self.rule.begin(stream)

        def step(self, state: Any, read: Any) -> Any:
            jax.debug.callback(lambda: next(rounds))
            return self.rule.step(state, read)._replace(counts=True)

    rows = np.empty((trees, method.size), method.code.dtype)
    useful = runner.run(Watched(walk, walk.size), 0, rows).sum()
    jax.effects_barrier()
    return {
        "trees": trees,
        "lanes": runner.width,
        "occupancy": float(useful / (next(rounds) * runner.width)),
    }
