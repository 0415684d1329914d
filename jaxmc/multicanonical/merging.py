"""Pooling independent runs of one job."""

from collections.abc import Iterable
from os import PathLike

import numpy as np

from jaxmc.errors import InputError, NotConverged
from jaxmc.multicanonical.jackknife import Jackknife, chance_limit
from jaxmc.multicanonical.observables.measurements import Samples
from jaxmc.multicanonical.phases import Diagnostics
from jaxmc.multicanonical.results import Density, Estimate, summarise
from jaxmc.multicanonical.storage import load

DISCORD_ALARM = 1e-6  # how often sound runs are refused for disagreeing


def merge(results: Iterable[Estimate | Density | str | PathLike[str]]) -> Estimate | Density:
    """Pool converged runs of one job with different seeds, given as results or as their files.

    Their histograms are added with the weights divided out. An average of their logarithms would
    keep the small bias of a short run however many there were. Runs that found their own bins are
    pooled on the edges that they share.

    Raises:
        NotConverged: if a run disagrees with the pool by far more than its error.
    """
    runs, names = [], []
    owner: dict[int, str] = {}
    for number, given in enumerate(results, 1):
        run = given if isinstance(given, Estimate | Density) else load(given)
        name = f"result {number}" if run is given else str(given)
        runs.append(run)
        names.append(name)
        if not run.converged:
            raise InputError(f"{name} has not converged: finish it, or leave it out")
        if not _same_job(run, runs[0]):
            raise InputError(f"{name} ({run.name}) is another job than {names[0]} ({runs[0].name})")
        for seed in run.seeds if _jackknife(run) else ():
            if seed in owner:
                raise InputError(f"{owner[seed]} and {name} both have seed {seed}: leave one out")
            owner[seed] = name
    if not runs:
        raise InputError("there are no results to merge")
    if not (parts := list(filter(None, map(_jackknife, runs)))):
        return runs[0]  # they are exact, and equal

    pool = sum(parts[1:], parts[0])
    distances = [part.distance(pool) for part in parts]
    agreed = max(distances) <= chance_limit(DISCORD_ALARM / (len(runs) * pool.answers.shape[1]))
    samples = [run.samples for run in runs if run.samples]
    merged = summarise(
        pool.job,
        pool,
        getattr(runs[0], "examples", []),
        converged=agreed,
        samples=Samples.pooled(samples) if samples else None,
        diagnostics=_pooled([run.diagnostics for run in runs if run.diagnostics], pool),
        proposals=sum(run.proposals for run in runs),
        chains=sum(run.chains for run in runs),
        seeds=tuple(owner),
        settings=runs[0].settings,
        backend="+".join(sorted({run.backend for run in runs})),
        seconds=sum(run.seconds for run in runs),
        fingerprint=runs[0].fingerprint,
    )
    if not agreed:
        worst = names[np.argmax(distances)]
        cause = f"{worst} is {max(distances):.1f} standard errors from the pool of the runs"
        raise NotConverged(f"not converged: {cause}", merged)
    return merged


def _jackknife(run: Estimate | Density) -> Jackknife | None:
    density = run.density if isinstance(run, Estimate) else run
    return density.jackknife if density else None


def _same_job(run: Estimate | Density, first: Estimate | Density) -> bool:
    ours, theirs = _jackknife(run), _jackknife(first)
    if not (ours and theirs and run.fingerprint and first.fingerprint):
        answers = {(each.name, getattr(each, "exact", None)) for each in (run, first)}
        return ours is theirs and len(answers) == 1
    # The code of another version cannot be compared, which leaves the name.
    named = run.fingerprint.versions == first.fingerprint.versions or run.name == first.name
    shapes = not (ours.moments and theirs.moments) or ours.moments.shapes == theirs.moments.shapes
    return (
        ours.job.asks_as(theirs.job)
        and run.fingerprint.matches(first.fingerprint)
        and named
        and shapes
    )


def _pooled(checks: list[Diagnostics], pool: Jackknife) -> Diagnostics | None:
    if not checks:
        return None
    return Diagnostics(
        round_trips=sum(check.round_trips for check in checks),
        acceptance=float(np.mean([check.acceptance for check in checks])),
        flatness=pool.flatness,
        drift=max(check.drift for check in checks),
        stationary=True,
        memory=max(check.memory for check in checks),
        roads=max(check.roads for check in checks),
    )
