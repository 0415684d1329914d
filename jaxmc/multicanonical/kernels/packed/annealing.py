"""A first estimate of ln g for the packed kernel, by thermodynamic integration.

Wang-Landau moves ln g by about ln 2 a round, and a large lattice's spans thousands. But the mean
level at each temperature gives the slope of ln g there, so one cooling and heating leave it only a
little to mend. Their errors, from lagging behind the temperature, have opposite signs.
"""

import math

import numpy as np
from numpy.typing import NDArray

from jaxmc.multicanonical.binning import Binning
from jaxmc.multicanonical.kernels.packed.kernel import Packed
from jaxmc.multicanonical.kernels.packed.ladder import Ladder, codes, usual_digits
from jaxmc.multicanonical.walkers import Errand, Leg, Walkers
from jaxmc.multicanonical.wang_landau import Weights

STAGES = 32  # temperatures on each side of the infinite one
SITES_A_SAMPLE = 128  # sets a stage's length, since relaxation takes about a sweep for each site


def annealed(kernel: Packed, walkers: Walkers) -> Errand[Weights]:
    """The first weights, with ln g estimated on each side of its peak that the job has to reach.

    The chains are left spread over the temperatures, much as the weights would spread them.
    """
    job, values = walkers.job, kernel.values
    binning = job.levels or Binning.at([*values, *job.thresholds], whole=True)
    if job.whole_law:  # an empty level beyond each end shows that those stand for one value
        binning = binning.split([values.start, values[-1] + values.step])
    weights = Weights.uniform(job, binning)
    tables, rows, n = kernel.tables(weights, 0), len(values), kernel.positions
    digits, samples = usual_digits(walkers.sites), math.ceil(walkers.sites / SITES_A_SAMPLE)
    slope, code = codes(digits)
    seen = np.zeros(len(weights.binning), bool)
    found: dict[int, list[tuple[float, float]]] = {}  # the mean position, and its mean squared step

    def visit(rung: int, samples: int) -> Errand[NDArray[np.intp]]:
        fixed, now = tables._replace(ladder=Ladder.of_one(code[rung], digits, rows)), []
        for length in samples, 1:
            yield Leg(weights, length, kernel, fixed)
            now.append(walkers.values())
        seen[levels := weights.level_of(now)] = True
        before, after = (np.array(now) - values.start) / kernel.jump
        found.setdefault(rung, []).append((after.mean(), np.mean((after - before) ** 2)))
        return levels

    hottest = len(slope) // 2
    typical = np.median((yield from visit(hottest, STAGES * samples)))
    ends = [np.flatnonzero(members)[[0, -1]] for members in weights.sets]
    down = weights.job.whole_law or any(last < typical for _, last in ends)
    up = weights.job.whole_law or any(first > typical for first, _ in ends)
    apart = np.unique(np.searchsorted(slope, np.linspace(slope[0], 0, STAGES))) - hottest
    sides = [hottest + apart] * down + [hottest - apart] * up

    spread = walkers.take_snapshot()
    stage = np.arange(walkers.count) % max(len(sides) * len(apart), 1)
    for side, rungs in enumerate(sides):
        for rung in rungs[::-1]:
            yield from visit(rung, samples)
        for i, rung in enumerate(rungs, side * len(apart)):
            yield from visit(rung, samples)
            spread = walkers.take_snapshot(stage == i, spread)
    walkers.revert_chains(spread)

    rungs = sorted(found)
    mean, diffusivity = np.array([np.array(found[rung]).mean(0) for rung in rungs]).T
    mean = np.sort(mean)
    log_g = np.r_[0, -(np.interp((n[1:] + n[:-1]) / 2, mean, slope[rungs]) * np.diff(n)).cumsum()]
    # Round trips are shortest if a level's share is inverse to the root of its diffusivity.
    log_share = -np.log(1 + np.interp(n, mean, diffusivity)) / 2
    log_g, log_share = (np.interp(range(len(seen)), tables.level, x) for x in (log_g, log_share))
    return weights.revised(log_g=log_g - log_g.max(), log_share=log_share, seen=seen)
