"""One job of the built-in models, in a process of its own: `python -m benchmarks.models JOB`.

Each prints its answer beside the known one. Time the whole command, with the cache off.
"""

import math
import re
import sys
import time
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import networkx as nx
import numpy as np
from scipy.special import ndtr

import jaxmc
from jaxmc import models

# The ground state's energy and degeneracy for each seed of `glass(8, seed)`, by transfer matrix.
GLASS_8 = (
    *((-94, 112), (-88, 12), (-90, 236), (-94, 8), (-92, 6), (-92, 168), (-80, 104606)),
    *((-80, 25716), (-90, 84), (-88, 2984), (-88, 3128), (-86, 1924), (-92, 170), (-92, 60)),
    *((-86, 7910), (-88, 72), (-84, 22298), (-88, 732), (-88, 112), (-82, 71870)),
)


def compare(what: str, log: float, stderr: float, exact: float) -> None:
    off = (log - math.log(exact)) / stderr
    print(f"{what}: {math.exp(log):.4g} ± {stderr:.1%} for {exact:.4g}, {off:+.1f} s.e.")


def potts_12() -> None:
    dos = jaxmc.density_of_states(models.potts(12, 10), seed=0, rel_error=0.02)
    for level, exact in (0, 10), (4, 12960), (6, 25920):
        compare(f"level {dos.levels[level]}", dos.log_count[level], dos.stderr[level], exact)
    thermal = dos.reweight(0.71)
    print(f"C / n = {thermal.heat_capacity / 144:.2f} ± {thermal.heat_capacity_stderr / 144:.2f}")


def potts_20() -> None:
    dos = jaxmc.density_of_states(models.potts(20, 10), seed=0, rel_error=0.05)
    law = dos.log_count - dos.levels / 0.7047
    ordered, disordered = law[:280].argmax(), 280 + law[280:].argmax()
    valley = min(law[ordered], law[disordered]) - law[ordered:disordered].min()
    print(f"peaks at {dos.levels[[ordered, disordered]]}, and a valley {valley:.2f} deep in ln")


def colourings() -> None:
    count = jaxmc.count(models.potts(nx.grid_2d_graph(8, 8), 3), seed=0)
    compare("3-colourings", count.log_value, count.rel_error, 40724629633188)


def ground_state(side: int, sample: int, **options: float) -> tuple[int, float, float]:
    couplings = np.random.default_rng(sample).choice([-1, 1], (2, side, side))
    dos = jaxmc.density_of_states(models.ising(side, couplings), **options)
    lowest = np.isfinite(dos.log_count).argmax()
    return dos.levels[lowest], dos.log_count[lowest], dos.stderr[lowest]


def glass_8() -> None:
    for sample, (energy, states) in enumerate(GLASS_8):
        found, log, stderr = ground_state(8, sample, seed=sample, rel_error=0.05)
        compare(f"energy {found} for {energy}", log, stderr, states)


def glass_16(seed: str = "0", seconds: str = "60") -> None:
    for sample in range(10):
        began, options = time.process_time(), {"rel_error": 0.1, "max_time": float(seconds)}
        try:
            found = "energy {}, ln g {:.2f} ± {:.2f}".format(
                *ground_state(16, sample, seed=int(seed), **options)
            )
        except jaxmc.NotConverged as error:
            found = str(error)
        print(f"sample {sample}, {time.process_time() - began:.0f} CPU s: {found}", flush=True)


def cluster(atoms: int, radius: float) -> None:
    """The manual's own example."""
    page = (Path(__file__).parent.parent / "docs" / "examples.md").read_text()
    code = re.findall(r"```python\n(.*?)```", page, re.S)[-1].replace(
        "7, 2.0", f"{atoms}, {radius}"
    )
    exec("import jax, jaxmc\nimport jax.numpy as jnp\n" + code, {})


def margin(function: object, dimension: int, exact: float) -> None:
    model = models.gaussian(function, dimension)
    tail = jaxmc.tail_probability(model, at_most=0, seed=0, rel_error=0.05)
    compare("failure", tail.log_value, tail.rel_error, exact)


def kinked(x: jnp.ndarray) -> jnp.ndarray:
    first = jnp.where(x[0] > 5.5, 6 - x[0], 1.05 - 0.1 * x[0])
    return jnp.minimum(first, jnp.where(x[1] > 2, 0.06 * (7 - x[1]), 2.3 - x[1]))


def dodecahedron() -> None:
    curve = jaxmc.reliability(nx.dodecahedral_graph(), [0, 15], seed=0)
    compare("failure", *curve.log_failure(1e-3), 2.0060180892154337e-09)


JOBS = {
    **{job.__name__: job for job in (potts_12, potts_20, colourings, glass_8, glass_16)},
    "cluster_7": partial(cluster, 7, 2.0),
    "cluster_13": partial(cluster, 13, 2.5),
    "linear": partial(margin, lambda x: 6 - x.sum() / 10, 100, ndtr(-6)),
    "two_modes": partial(
        margin, lambda x: jnp.minimum(8 - x[0], 10 * (7 - x[1])), 2, ndtr(-8) + ndtr(-7)
    ),
    "kinked": partial(margin, kinked, 2, ndtr(-6) + ndtr(-7)),
    "dodecahedron": dodecahedron,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(f"choose a job from {', '.join(JOBS)}")
    JOBS[sys.argv[1]](*sys.argv[2:])
    print(f"{time.process_time():.1f} CPU s")
