"""`density_of_states`, `tail_probability` and `count`: the jobs that any model can be given."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack, cast

import jax
import numpy as np

from jaxmc.errors import InputError
from jaxmc.multicanonical.driver import Options, Settings, drive
from jaxmc.multicanonical.job import EVERYTHING, Job, Range
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.multicanonical.runs.precision import NeedsPrecision
from jaxmc.multicanonical.runs.run import KIND, Fractional, MulticanonicalRun, Show
from jaxmc.multicanonical.validation import trace

# A job's target, which depends on the type that the statistic is compared in (None for integers).
Target = Callable[[np.dtype[Any] | None], Range]


def _as_it_is(example: Any) -> Any:
    return example


def density_of_states(model: Model, **options: Unpack[Options]) -> Density:
    """Estimate the probability of every level, and its number of states if there is a `log_size`.

    It takes the `jaxmc.Options`, of which `rel_error` is here the worst level's.

    Raises:
        NotConverged: if the run ends before it has a trustworthy estimate at `rel_error`.
    """
    settings, name = Settings.checked(options), f"the density of states of {_checked(model).name}"
    return cast(Density, _run(model, name, None, model.log_size is not None, settings))


def tail_probability(
    model: Model,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    **options: Unpack[Options],
) -> Estimate:
    """Estimate the probability that the statistic is `at_least` one value, or `at_most` one.

    The value need not be the edge of a level, and a state that ties with it but for rounding
    reaches it. It takes the `jaxmc.Options`.
    """
    settings = Settings.checked(options)
    if (at_least is None) == (at_most is None):
        raise InputError("give one of at_least and at_most")
    side, given = ("least", at_least) if at_most is None else ("most", at_most)
    name = f"the chance of at {side} {given} in {_checked(model).name}"
    value = _finite(f"at_{side}", given)

    def target(kind: np.dtype[Any] | None) -> Range:
        low, high = _bounds(value, kind)
        return (low, math.inf) if at_most is None else (-math.inf, high)

    return cast(Estimate, _run(model, name, target, False, settings))


def count(model: Model, level: float | None = 0, **options: Unpack[Options]) -> Estimate:
    """Estimate the number of states whose statistic is `level`, or of all states if that is None.

    The model needs a `log_size`. It takes the `jaxmc.Options`.
    """
    return count_states(model, level, Settings.checked(options), _as_it_is)


def count_states(model: Model, level: float | None, settings: Settings, show: Show) -> Estimate:
    """`count` with its options checked, and its examples passed through `show`."""
    if _checked(model).log_size is None:
        raise InputError("counting needs the model's log_size, the log of its number of states")
    value = None if level is None else _finite("level", level)
    name = f"the count of {model.name}" + (f" at level {level}" if value else "")

    def target(kind: np.dtype[Any] | None) -> Range:
        low, high = EVERYTHING if value is None else _bounds(value, kind)
        if low == high and model.binning is None and trace(model).value.kind == "f":
            raise Fractional
        if low == high:
            raise InputError(f"level must be an integer, as the statistic is, not {level}")
        return low, high

    return cast(Estimate, _run(model, name, target, True, settings, show))


def _checked(model: Model) -> Model:
    if not isinstance(model, Model):
        raise InputError(
            f"expected a jaxmc.Model, such as jaxmc.models.queens(8), not {model!r:.60}"
        )
    trace(model)
    return model


def _finite(name: str, value: Any) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(value, Real) or not abs(float(value)) < 1e38:
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _bounds(value: float, kind: np.dtype[Any] | None) -> Range:
    """The least value of the statistic's type that is not below `value`, and the least above it."""
    if kind is None:
        return math.ceil(value), math.floor(value) + 1
    rounded = kind.type(value)  # as in `statistic >= value`
    least = np.finfo(kind).tiny  # above 0, as XLA has no subnormals
    return float(rounded), float(np.nextafter(rounded, np.inf) if rounded else least)


def _run(
    model: Model,
    name: str,
    target: Target | None,
    counts: bool,
    settings: Settings,
    show: Show = _as_it_is,
) -> Estimate | Density:
    """Run a job, and start it again if it proves to need real levels or 64 bits."""
    saved = settings.saved()
    whole, wide = model.binning is None or model.binning.whole, bool(jax.enable_x64.value)
    if saved and saved.kind == KIND:
        whole = whole and (model.binning is not None or saved.run["job"]["whole"])
        wide = wide or saved.run["wide"]
    needed = None
    while True:
        try:
            with jax.enable_x64(wide):
                job = _job(model, name, target, counts, whole, needed)
                run = MulticanonicalRun(model, job, settings, saved, show)
                done = saved and saved.result
                if (
                    done
                    and done.rel_error <= settings.rel_error
                    and len(done.samples or ()) == settings.samples
                ):
                    return done
                return drive(run, settings)
        except Fractional:
            whole = False
        except NeedsPrecision as need:
            if wide:
                raise InputError(str(need)) from None
            wide, needed = True, str(need)
        settings, saved = (
            replace(settings, seed=saved.seed, chains=saved.chains) if saved else settings,
            None,
        )


def _job(
    model: Model, name: str, target: Target | None, counts: bool, whole: bool, needed: str | None
) -> Job:
    try:
        value = trace(model).value
    except InputError as error:
        raise InputError(f"{needed}; in 64 bits, {error}" if needed else str(error)) from None
    kind = value if value.kind == "f" and not whole else None
    at, log_size = model.size_level, model.log_size
    if not counts and model.log_prob is not None and not model.size_of:
        log_size = None  # a probability does not need to know which states it counts
    known = EVERYTHING if at is None else _bounds(at, kind)
    job = Job(
        name, None, None, target and target(kind), counts, known, log_size, model.unimodal, whole
    )
    job = replace(job, epsilon=0.0 if kind is None else float(np.finfo(kind).eps))
    if model.binning is None:
        return job
    levels = model.binning.reaching(*job.thresholds)
    declared = np.isin(levels.values, model.binning.values) | (not levels.whole)
    return replace(job, levels=levels, declared=declared)
