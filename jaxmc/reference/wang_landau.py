"""Wang-Landau sampling (Wang and Landau 2001) with one chain, then a multicanonical run."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from numpy.random import Generator


def wang_landau[State](
    state: State,
    propose: Callable[[State, Generator], State],
    statistic: Callable[[State], int],
    rng: Generator,
    production: int,
    final_log_f: float = 1e-3,
) -> dict[int, float]:
    """The log probability of each level that was visited, under the uniform law on states.

    `propose` must be symmetric. Weights are learned until ln f falls to `final_log_f`, and are then
    frozen for `production` steps, which alone make the estimate.
    """
    log_law: defaultdict[int, float] = defaultdict(float)
    level = statistic(state)

    def run(steps: int, log_f: float) -> Counter[int]:
        nonlocal state, level
        visits: Counter[int] = Counter()
        for _ in range(steps):
            proposal = propose(state, rng)
            proposed = statistic(proposal)
            if rng.random() < math.exp(min(0, log_law[level] - log_law[proposed])):
                state, level = proposal, proposed
            log_law[level] += log_f
            visits[level] += 1
        return visits

    log_f = 1.0
    while log_f > final_log_f:
        visits = run(1000, log_f)
        while min(visits[known] for known in log_law) < 0.8 * visits.total() / len(log_law):
            visits += run(1000, log_f)
        log_f /= 2

    logs = {k: math.log(count) + log_law[k] for k, count in sorted(run(production, 0).items())}
    top = max(logs.values())
    total = top + math.log(sum(math.exp(value - top) for value in logs.values()))
    return {k: value - total for k, value in logs.items()}
