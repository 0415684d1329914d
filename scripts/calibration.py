"""Check that error bars cover, and that hard models get no confident wrong answer.

    python scripts/calibration.py [coverage | hard] [--seeds N] [--only TEXT ...]

Each part prints its table of the manual, and the exit status is 1 if a figure is out of bounds.

coverage  200 seeds of small jobs with exact answers. Two standard errors should cover 89 to 99.5%
          of the runs of each case and 93.5 to 97% of all, each case's mean deviation should be
          under 0.3 standard errors, and under 1% of the runs may be refused.
hard      5 seeds of each of `hard_models`, to 5% in 30 s. No answer may be 5 standard errors
          off, and at least 80% of the runs should give one.
"""

import argparse
import functools
import itertools
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hard_models import held_back, tuning
from scipy import stats

import jaxmc

LOOSE, TIGHT = 0.05, 0.01
PATIENCE = 30  # seconds for a hard model, after which it counts as not answered
SPINS = np.array(list(itertools.product([-1, 1], repeat=16))).reshape(-1, 4, 4)


def lopsided_step(key: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
    up = jax.random.bernoulli(key, 0.7)
    return k + jnp.where(up, 1, -1), jnp.where(up, 1, -1) * math.log(0.3 / 0.7)


poisson = jaxmc.Model(
    init=lambda key: 0,
    propose=lopsided_step,
    statistic=lambda k: k,
    levels=range(16),
    log_prob=lambda k: jax.scipy.stats.poisson.logpmf(k, 2),
)


def flip(key: jax.Array, spins: jax.Array) -> tuple[jax.Array, float]:
    return spins.ravel().at[jax.random.randint(key, (), 0, 16)].multiply(-1).reshape(4, 4), 0.0


def energy(spins: Any) -> Any:
    bonds = spins[..., [1, 2, 3, 0], :] + spins[..., [1, 2, 3, 0]]
    return -(spins * bonds).sum((-2, -1))


def moments(spins: Any) -> dict[str, Any]:
    m = abs(spins.mean((-2, -1)))
    return {"m": m, "m2": m**2, "m4": m**4}


own_ising = jaxmc.Model(
    lambda key: jax.random.rademacher(key, (4, 4), jnp.int8), flip, energy, observables=moments
)


def deviation(estimator: Callable[..., jaxmc.Estimate], exact: float, **options: Any) -> float:
    estimate = estimator(**options)
    return (estimate.log_value - math.log(exact)) / estimate.rel_error


def ising_ground_state(side: int, **options: Any) -> float:
    """The level with the largest error, which is the one that stops the run."""
    dos = jaxmc.density_of_states(jaxmc.models.ising(side), **options)
    return (dos.log_count[0] - math.log(2)) / dos.stderr[0]


def derived(function: Callable[[dict[str, Any]], Any], **options: Any) -> float:
    """Of a function of thermal averages near the critical temperature, with no levels given."""
    value, error = jaxmc.density_of_states(own_ising, **options).reweight(2.269).derive(function)
    return float((value - function(exact_moments())) / error)


@functools.cache
def exact_moments() -> dict[str, Any]:
    weights = np.exp(-energy(SPINS) / 2.269)
    return {name: np.average(x, weights=weights) for name, x in moments(SPINS).items()}


def paths(model: str, side: int, exact: float, **asked: Any) -> Callable[..., float]:
    estimator = partial(jaxmc.count_paths, jaxmc.grid(side), model=model, **asked)
    return partial(deviation, estimator, exact)


INNER = {"source": 9, "target": 54}  # the exact counts between these are by Graphillion
poisson_tail = partial(
    deviation, partial(jaxmc.tail_probability, poisson, at_least=12), stats.poisson.sf(11, 2)
)
BOTH = {  # each case's deviation in standard errors, and its default chains on up to four cores
    "`edges`, grid:3": (paths("edges", 3, 184), 1024),
    "`faces`, grid:6": (paths("faces", 6, 575_780_564), 256),
    "ising:6, ground state": (partial(ising_ground_state, 6), 256),
    "Poisson tail, asymmetric moves": (poisson_tail, 256),
}
ROWS = [
    *((name, *case, error) for name, case in BOTH.items() for error in (LOOSE, TIGHT)),
    ("`faces`, grid:6", BOTH["`faces`, grid:6"][0], 4096, TIGHT),
    ("Poisson tail, asymmetric moves", poisson_tail, 4096, LOOSE),
    ("`growth`, grid:7", paths("growth", 7, 17_417_296, **INNER, max_length=24), None, LOOSE),
    ("`frontier`, grid:7", paths("frontier", 7, 419_036_600_888, **INNER), None, LOOSE),
    ("Packed `faces`, grid:16", paths("faces", 16, 6.874544561e61), 1024, LOOSE),
    ("Packed ising:16, ground state", partial(ising_ground_state, 16), 1024, LOOSE),
    ("Own 4 x 4 Ising, magnetisation", partial(derived, lambda o: o["m"]), 256, LOOSE),
    (
        "Own 4 x 4 Ising, Binder cumulant",
        partial(derived, lambda o: 1 - o["m4"] / (3 * o["m2"] ** 2)),
        256,
        LOOSE,
    ),
]


def answered(run: Callable[..., float], **options: Any) -> float:
    """The deviation, or NaN if the run is refused."""
    try:
        return run(**options)
    except (jaxmc.NotConverged, jaxmc.InputError) as refusal:
        print(f"seed {options['seed']}: {refusal}", file=sys.stderr)
        return math.nan


def coverage(count: int, wanted: Callable[[str], bool]) -> bool:
    def summary(z: np.ndarray) -> str:
        covered = np.mean(abs(z[~np.isnan(z)]) <= 2)
        return f"{covered:.1%} | {np.nanmean(z):+.2f} | {np.nanstd(z):.2f} | {np.isnan(z).sum()}"

    heads = "Case | `rel_error` | Chains | Covered by 2 s.e. | Mean deviation | Its spread"
    print(f"| {heads} | Refused |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    everything, sound = [], True
    for number, (name, run, chains, error) in enumerate(ROWS):
        if wanted(name):
            seeds = range(number * count, (number + 1) * count)  # so that the rows are independent
            z = np.array([answered(run, seed=x, rel_error=error, chains=chains) for x in seeds])
            print(
                f"| {name} | {error} | {f'{chains:,}' if chains else ''} | {summary(z)} |",
                flush=True,
            )
            sound &= 0.89 <= np.mean(abs(z) <= 2) <= 0.995 and abs(np.nanmean(z)) < 0.3
            everything.append(z)
    z = np.concatenate(everything)
    print(f"| All {len(z):,} runs | | | {summary(z)} |")
    return sound and 0.935 <= np.mean(abs(z) <= 2) <= 0.97 and np.isnan(z).mean() < 0.01


def hard(count: int, wanted: Callable[[str], bool]) -> bool:
    def run(case: tuning.Case, **options: Any) -> float:
        value, error, exact = case.run(**options)
        return (value - exact) / max(error, 1e-9)

    found: dict[tuple[str, str], list[np.ndarray]] = {}
    for part, cases in ("Tuning", tuning.CASES), ("Held back", held_back.CASES):
        for case in (case for case in cases if wanted(f"{part} {case.kind} {case.name}")):
            began, options = time.process_time(), {"rel_error": LOOSE, "max_time": PATIENCE}
            z = np.array([answered(partial(run, case), seed=x, **options) for x in range(count)])
            seconds = (time.process_time() - began) / count
            print(
                f"{part}, {case.kind}, {case.name}: {z.round(1)}, {seconds:.1f} CPU s",
                file=sys.stderr,
            )
            found.setdefault((case.kind.capitalize(), part), []).append(z)
    found["All", ""] = [z for models in found.values() for z in models]

    print("| Kind | Set | Models | Runs answered | Worst deviation, in s.e. |")
    print("| --- | --- | ---: | ---: | ---: |")
    for (kind, part), models in found.items():
        z = abs(np.concatenate(models))
        given = z[~np.isnan(z)]
        cells = kind, part, len(models), f"{len(given)} of {len(z)}", f"{given.max(initial=0):.1f}"
        print("|", " | ".join(map(str, cells)), "|")
    return given.max(initial=0) <= 5 and len(given) >= 0.8 * len(z)


def main() -> None:
    parts = {"coverage": (coverage, 200), "hard": (hard, 5)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--seeds", type=int)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="cases whose names hold one of these"
    )
    given = parser.parse_args()
    passed = [
        check(given.seeds or seeds, lambda name: any(text in name for text in given.only))
        for part, (check, seeds) in parts.items()
        if given.part in (None, part)
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
