"""What format 2 stores of each object, and under which keys.

The keys are the format, and never change. If an attribute is renamed, write `key=attribute` for
it. A new key needs a default in its class; any other change needs a new format and a migration.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import jax

from jaxmc.multicanonical.binning import Binning
from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.job import Fingerprint, Job
from jaxmc.multicanonical.observables.measurements import Moments, Samples, Sums
from jaxmc.multicanonical.phases import Diagnostics, Equilibration, Learning, Production, Watch
from jaxmc.multicanonical.results import Density, Estimate
from jaxmc.multicanonical.runs.levels import Refiner
from jaxmc.multicanonical.runs.state import RunState
from jaxmc.multicanonical.wang_landau import Histogram, Road, Weights


class Codec(NamedTuple):
    """Between an object and plain data. None stays None."""

    plain: Callable[[Any], Any]
    built: Callable[[Any], Any]

    def dump(self, value: Any) -> Any:
        return None if value is None else self.plain(value)

    def load(self, data: Any) -> Any:
        return None if data is None else self.built(data)


AS_IT_IS = Codec(lambda value: value, lambda data: data)


def record(cls: Callable[..., Any], keys: str, **nested: Codec) -> Codec:
    """Return a codec between instances of `cls` and dictionaries.

    Args:
        cls: called with one keyword argument for each attribute.
        keys: the stored keys, separated by whitespace. `key=attribute` stores the attribute under
            a key of another name.
        nested: the codecs of the fields that are not plain data, by stored key. Such a key needs
            an entry in `keys` only if its attribute is renamed: after `watch` becomes `monitor`,
            write `record(RunState, "chains watch=monitor", watch=WATCH)`.

    Raises:
        ValueError: if two keys map to one attribute, as when a codec in `nested` is given under
            the attribute's name instead of the stored key.
    """
    names = {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in keys.split()}
    for key in nested:
        names.setdefault(key, key)
    key_by_attribute: dict[str, str] = {}
    for key, attribute in names.items():
        if attribute in key_by_attribute:
            raise ValueError(
                f"keys {key_by_attribute[attribute]!r} and {key!r} both map to attribute "
                f"{attribute!r}: give a nested codec under its stored key"
            )
        key_by_attribute[attribute] = key
    codecs = dict.fromkeys(names, AS_IT_IS) | nested
    return Codec(
        lambda value: {key: codecs[key].dump(getattr(value, name)) for key, name in names.items()},
        lambda data: cls(**{names[key]: codecs[key].load(part) for key, part in data.items()}),
    )


def each(codec: Codec) -> Codec:
    return Codec(
        lambda items: list(map(codec.dump, items)), lambda data: tuple(map(codec.load, data))
    )


def one_of(**kinds: tuple[type, Codec]) -> Codec:
    """A record whose key `kind` says which of several it is."""

    def plain(value: Any) -> Any:
        kind = next(kind for kind, (cls, _) in kinds.items() if isinstance(value, cls))
        return {"kind": kind} | kinds[kind][1].dump(value)

    def built(data: Any) -> Any:
        return kinds[data["kind"]][1].load({key: x for key, x in data.items() if key != "kind"})

    return Codec(plain, built)


def _plain_states(states: Any) -> Any:
    """A pytree of a user's own class is stored as the list of its arrays."""
    if isinstance(states, dict):
        return {key: _plain_states(part) for key, part in states.items()}
    if isinstance(states, list | tuple):
        return (list if isinstance(states, list) else tuple)(map(_plain_states, states))
    return (
        states if jax.tree_util.all_leaves([states]) or states is None else jax.tree.leaves(states)
    )


BINNING = record(Binning, "edges")
JOB = record(
    Job,
    "name declared target counts known log_size unimodal whole epsilon tolerance",
    levels=BINNING,
)
FINGERPRINT = record(Fingerprint, "data code versions")
DIAGNOSTICS = record(Diagnostics, "round_trips acceptance flatness drift stationary memory roads")
MOMENTS = record(Moments, "partitions mean counts totals log_unit shapes")
JACKKNIFE = record(
    Jackknife, "mass log_unit visits expected draws", job=JOB, binning=BINNING, moments=MOMENTS
)
SAMPLES = record(Samples, "statistic log_weight", states=Codec(_plain_states, AS_IT_IS.built))

_ABOUT = """name rel_error converged observables observables_stderr proposals chains seeds settings
    backend seconds version"""
_PARTS = {"samples": SAMPLES, "diagnostics": DIAGNOSTICS, "fingerprint": FINGERPRINT}
DENSITY = record(
    Density,
    f"{_ABOUT} levels bin_edges log_probability log_count stderr visits expected_visits",
    jackknife=JACKKNIFE,
    **_PARTS,
)
_DIGITS = Codec(lambda count: str(Decimal(count)), lambda digits: int(Decimal(digits)))
ESTIMATE = record(
    Estimate, f"{_ABOUT} log_value examples", exact=_DIGITS, density=DENSITY, **_PARTS
)
RESULT = one_of(density=(Density, DENSITY), estimate=(Estimate, ESTIMATE))


def _weights(span: Any, log_weight: Any, **rest: Any) -> Weights:
    """With the very weights that were sampled with, however a later release would derive them."""
    return Weights(fixed=None if log_weight is None else (span, log_weight), **rest)


_WEIGHTS = "log_g log_share seen cover log_step span log_weight"
ROAD = record(
    Road,
    "centre scale linear quadratic",
    weights=record(_weights, _WEIGHTS, job=JOB, binning=BINNING),
)
WEIGHTS = record(_weights, _WEIGHTS, job=JOB, binning=BINNING, roads=each(ROAD))
HISTOGRAM = record(Histogram, "samples trips accepted by_group falling moved detours")
PHASE = one_of(
    learning=(Learning, record(Learning, "samples rounds trips excess missed", weights=WEIGHTS)),
    equilibration=(
        Equilibration,
        record(
            Equilibration,
            "samples trip updates",
            weights=WEIGHTS,
            total=HISTOGRAM,
            kept=each(HISTOGRAM),
        ),
    ),
    production=(
        Production,
        record(Production, "samples trip", weights=WEIGHTS, eras=each(HISTOGRAM)),
    ),
)
RUN_STATE = record(
    RunState,
    "chains first_round samples last_news milestone complaints widenings rescued patience",
    phase=PHASE,
    unfinished=HISTOGRAM,
    watch=record(Watch, "released away overdue oldest longest usual"),
)
REFINER = record(Refiner, "depth continuous growing values visits moved")
SUMS = record(Sums, "partitions totals")
