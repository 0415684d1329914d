"""Both jobs, for `test_spreading.py` to run on several devices or hosts. Prints what they gave."""

import hashlib
import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from user_models import bits, spins

import jaxmc
from jaxmc.chains.ensemble import Ensemble
from jaxmc.chains.schedule import Schedule
from jaxmc.cli import cluster


def results(schedule, checkpoint=None):
    options = {"seed": 5, "schedule": schedule}
    graph = jaxmc.grid(4)
    batches = [jaxmc.sample_trees(graph, count, start=3, **options) for count in (1, 501)]
    paths = jaxmc.count_paths(graph, chains=150, rel_error=0.02, **options)
    grown = jaxmc.count_paths(graph, model="growth", chains=67, rel_error=0.02, **options)
    tail = jaxmc.tail_probability(
        bits(20), at_least=18, chains=200, rel_error=0.03, checkpoint=checkpoint, **options
    )
    dos = jaxmc.density_of_states(spins(3), chains=150, rel_error=0.1, samples=300, **options)
    packed = jaxmc.count(jaxmc.models.faces(16), None, chains=150, rel_error=0.2, **options)
    trees = b"".join(x.tobytes() for batch in batches for x in (batch.edges, batch.steps))
    return {
        "trees": hashlib.sha256(trees).hexdigest(),
        "paths": [paths.log_value, paths.rel_error, paths.proposals, paths.examples],
        "grown": [grown.log_value, grown.rel_error, grown.examples],
        "packed": [packed.log_value, packed.rel_error, packed.proposals],
        "tail": [tail.log_value, tail.rel_error, tail.proposals],
        "dos": [dos.reweight(2).observables["m"], dos.samples.states.sum().item()],
        "large": large_tally(schedule),
    }


def large_tally(schedule):
    """Each of 256 chains counts 2^25 - 1, so only 64 bits hold their sum."""

    def kernel(fused, block, numbers):
        return block, (numbers < 256).reshape(-1, 64).sum(1, dtype=jnp.int32) * (2**25 - 1)

    ensemble = Ensemble(Schedule.choose(schedule), 256)
    ensemble.blocks = [stream.a for stream in ensemble.streams(0)]
    total = ensemble.total(ensemble.advance(ensemble.schedule.jit(kernel, dealt=2)))
    return int(np.sum(total))


if __name__ == "__main__":
    report = os.fdopen(os.dup(1), "w")
    cluster.join("JAX_NUM_PROCESSES" in os.environ)
    found = results(*sys.argv[1:])
    about = {"devices": jax.local_device_count(), "hosts": jax.process_count()}
    fresh = jaxmc.sample_trees(jaxmc.grid(4), 2)
    print(
        json.dumps({"results": found, "about": about, "fresh": fresh.seed}), file=report, flush=True
    )
