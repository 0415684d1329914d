"""What the checkpoint of a multicanonical run holds."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxmc.chains.streams import Stream
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.calls import Block
from jaxmc.multicanonical.kernels.dynamics import spacing
from jaxmc.multicanonical.kernels.interface import Chain
from jaxmc.multicanonical.observables.measurements import Samples, Sums
from jaxmc.multicanonical.runs.levels import Refiner
from jaxmc.multicanonical.runs.state import RunState
from jaxmc.multicanonical.storage import schema
from jaxmc.multicanonical.walkers import Walkers


@dataclass(frozen=True, eq=False)
class Saved:
    """`Checkpoint.run`, read. States are stored as lists of arrays, which the model gives a form.

    Attributes:
        wide: whether the run is in 64 bits.
        kernel: the name of the one that it samples with.
    """

    job: Job
    wide: bool
    kernel: str
    state: RunState
    refiner: Refiner
    sums: Sums | None
    _run: dict[str, Any]

    @staticmethod
    def record(
        job: Job,
        state: RunState,
        refiner: Refiner,
        sums: Sums | None,
        kept: list[Samples],
        walkers: Walkers,
    ) -> dict[str, Any]:
        chains, end, passed = walkers.gather()
        joined = [Samples.joined(kept)] if kept else []
        return {
            "job": schema.JOB.dump(job),
            "wide": bool(jax.enable_x64.value),
            "kernel": walkers.kernel.name,
            "clock": walkers.clock,
            "proposals": walkers.proposals,
            "state": schema.RUN_STATE.dump(state),
            "refiner": schema.REFINER.dump(refiner),
            "sums": schema.SUMS.dump(sums),
            "samples": [
                schema.SAMPLES.dump(replace(x, states=jax.tree.leaves(x.states))) for x in joined
            ],
            "chains": {
                "state": jax.tree.leaves(chains.state),
                "value": chains.value,
                "log_prob": chains.log_prob,
                "faults": chains.faults,
                "stream": list(chains.stream),
                "road": chains.road,
                "quantile": chains.quantile,
                "end": end,
                "passed": passed,
            },
        }

    @classmethod
    def of(cls, run: dict[str, Any]) -> "Saved":
        state, refiner = schema.RUN_STATE.load(run["state"]), schema.REFINER.load(run["refiner"])
        job, sums = schema.JOB.load(run["job"]), schema.SUMS.load(run["sums"])
        return cls(job, run["wide"], run["kernel"], state, refiner, sums, run)

    def samples(self, form: Any) -> list[Samples]:
        """The samples so far, with states of this form."""
        found = map(schema.SAMPLES.load, self._run["samples"])
        return [replace(each, states=_formed(each.states, form)) for each in found]

    def restore(self, walkers: Walkers) -> bool:
        """Put the chains back, unless they cannot be this model's."""
        stored, own, form = self._run["chains"], walkers.gather().chains, walkers.traced.state
        shapes = [leaf.shape for leaf in jax.tree.leaves(form)]
        if [leaf.shape[1:] for leaf in stored["state"]] != shapes or (
            stored["log_prob"] is None
        ) != (own.log_prob is None):
            return False
        chains = Chain(
            _formed(stored["state"], form),
            stored.get("value", own.value).astype(own.value.dtype),
            stored["log_prob"],
            stored["faults"],
            Stream(*stored["stream"]),
            stored["road"],
            stored.get("quantile", own.quantile),
        )
        walkers.restore(Block(chains, stored["end"], stored["passed"]))
        walkers.clock = self._run["clock"]
        walkers.proposals = (
            self._run["proposals"] or walkers.clock * walkers.kernel.steps * walkers.count
        )
        return "value" in stored or self._positions_agree(walkers, chains)

    def _positions_agree(self, walkers: Walkers, chains: Chain) -> bool:
        """Format 1 has positions in place of values, so find the values and compare."""
        walkers.refresh()
        block, position = walkers.gather(), self._run["chains"]["position"]
        walkers.restore(block._replace(chains=block.chains._replace(log_prob=chains.log_prob)))
        if not callable(walkers.model.propose):
            return bool(np.ptp(block.chains.value - spacing(walkers.model) * position) == 0)
        assert self.state.phase is not None
        level = self.state.phase.weights.level_of(block.chains.value)
        return bool((abs(level - position) <= (not self.job.whole)).all())


def _formed(leaves: list[Any], form: Any) -> Any:
    kinds, structure = jax.tree.flatten(form)
    typed = (leaf.astype(kind.dtype) for leaf, kind in zip(leaves, kinds, strict=True))
    return jax.tree.unflatten(structure, typed)
