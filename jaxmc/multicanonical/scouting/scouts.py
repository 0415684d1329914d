"""The second road to the target: scouts, which look for the modes that the chains miss.

Flattening the statistic follows one funnel. If the states that matter most are rare at the levels
on the way there, no chain finds them and all chains agree. So once the weights are known, the
chains are sent out as scouts by other ways: driven straight along the statistic, heated, or pushed
along the sum of their coordinates, and half of those kept off the way that the chains went. They
are then let go under the weights. A scout that cannot get back has found something that was missed;
see `phases.Watch`. Scouts are never counted, so their moves need not keep any balance.
"""

import math
from dataclasses import replace

import jax
import numpy as np

from jaxmc.multicanonical.binning import Flags, Floats
from jaxmc.multicanonical.job import EVERYTHING
from jaxmc.multicanonical.kernels.calls import Block
from jaxmc.multicanonical.kernels.interface import NEITHER
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.runs.precision import check_floats
from jaxmc.multicanonical.scouting.pushes import KINDS, SCOUTS, STAGES, frame, push
from jaxmc.multicanonical.scouting.roads import MOST_ROADS, roads_to
from jaxmc.multicanonical.walkers import Errand, Leg, Walkers
from jaxmc.multicanonical.wang_landau import LURE, NOTHING, Weights

DRIVE = 2.0  # log weight for each level of the span, which makes a chain's way along it ballistic


def sends_scouts(model: Model) -> bool:
    return model.coordinates is not None or not model.unimodal


def scatter(walkers: Walkers, weights: Weights, trip: float) -> Errand[None]:
    """Move the first chains to starts that are really apart, each of them by one of the ways."""
    start, kind = walkers.take_snapshot(), np.arange(walkers.count) % KINDS
    known = None if walkers.model.coordinates is None else _funnel(walkers, weights)
    typical = yield from _relax(walkers, weights, trip)
    relaxed = result = walkers.take_snapshot()
    if typical is None or known is None:
        kind %= 2
    else:
        faults = walkers.gather(lambda block: block.chains.faults)
        yield from push(walkers, weights, trip, typical, known)
        walkers.assign_fields(faults=faults)  # a NaN out there is no fault of the model's
        result = walkers.take_snapshot()
    for each, sign in enumerate([-1, 1]):
        walkers.revert_chains(relaxed)
        yield _leg(walkers, weights, _drive(weights, sign), trip / 8)
        result = walkers.take_snapshot(kind == each, result)
    walkers.revert_chains(result)
    _begin_passages(walkers)
    walkers.assign_fields(end=np.full(walkers.count, NEITHER, np.int32))
    walkers.revert_chains(start, np.arange(walkers.count) >= SCOUTS)


def widened(
    walkers: Walkers, weights: Weights, trip: float, caught: Flags, cover: bool
) -> Errand[Weights | None]:
    """Weights that lead to where some chains are caught: by new roads, and by more levels.

    It is None if the fault is in the moves, which no weights can mend.
    """
    start, values = walkers.gather(), walkers.values()[caught]
    if cover:
        bounds = weights.binning.bounds[np.add(weights.span, [1, 0])]
        ends = np.r_[values, bounds, [] if weights.cover == NOTHING else weights.cover]
        weights = weights.revised(
            cover=EVERYTHING if weights.job.whole_law else (ends.min(), ends.max())
        )
    if walkers.model.coordinates is None or len(weights.roads) >= MOST_ROADS:
        return weights

    # Copies of the caught chains show what their modes look like, as long as they stay there.
    _restart_from_copies(walkers, start, caught)
    histories = []
    for _ in range(STAGES):
        yield _leg(walkers, weights, weights.log_weight, 2 * trip / STAGES)
        histories.append(walkers.coordinates(SCOUTS)[:, 1:])
    ages = walkers.ages()[:SCOUTS]
    stayed = np.stack(histories, 1)[ages == ages.max()]
    _restart_from_copies(walkers, start, caught if caught.all() else ~caught)
    typical = yield from _relax(walkers, weights, trip)
    assert typical is not None
    walkers.restore(start)
    standard = weights.roads[0][:2] if weights.roads else frame(typical[:, 1:])
    if _held_by_one_draw(stayed, *standard).mean() > 1 / 2:
        check_floats(walkers)
        return None
    roads = *weights.roads, *roads_to(stayed, typical[:, 1:], *standard)
    return weights.revised(roads=roads[:MOST_ROADS])


def _held_by_one_draw(histories: Floats, centre: Floats, scale: Floats) -> Flags:
    """Whether a chain's most extreme number is real and has never changed, though others have.

    Its moves then only draw that afresh, and no weights would make them undo it more often.
    """
    extreme = abs((histories[:, 0] - centre) / scale).argmax(1)
    history = histories[np.arange(len(histories)), :, extreme]
    still = (history == history[:, :1]).all(1) & (history[:, 0] != history[:, 0].round())
    return still & ((histories != histories.round()) & (histories != histories[:, :1])).any((1, 2))


def arrivals(walkers: Walkers, weights: Weights) -> Flags:
    """The scouts that are at or past an end of the span, other than the likeliest level."""
    level = weights.level_of(walkers.values())
    low, high = weights.span
    arrived = ((level <= low) & (low < weights.mode)) | ((level >= high) & (high > weights.mode))
    return arrived & (np.arange(walkers.count) < SCOUTS)


def _leg(walkers: Walkers, weights: Weights, log_weight: Floats, samples: float) -> Leg:
    """Sampling on the levels' road alone, under weights of our own choosing."""
    weights = replace(weights.using(log_weight), roads=())
    return Leg(weights, max(math.ceil(samples), walkers.first_round // 4))


def _relax(walkers: Walkers, weights: Weights, trip: float) -> Errand[Floats | None]:
    """Let the chains fall to the model's own law, and see the `coordinates` of typical states."""
    flat = np.zeros(len(weights.binning))
    yield _leg(walkers, weights, flat, trip / 8)
    if walkers.model.coordinates is None:
        return None
    snapshots = []
    for _ in range(STAGES):
        yield _leg(walkers, weights, flat, trip / (8 * STAGES))
        snapshots.append(walkers.coordinates(SCOUTS))
    return np.concatenate(snapshots)


def _funnel(walkers: Walkers, weights: Weights) -> Floats:
    """The coordinates of the eighth of the chains that are at the rarest levels."""
    level = np.clip(weights.level_of(walkers.values()[:SCOUTS]), *weights.span)
    rarest = np.argsort(weights.log_g[level], kind="stable")[: len(level) // 8]
    return walkers.coordinates(SCOUTS)[rarest, 1:]


def _drive(weights: Weights, sign: int) -> Floats:
    """Weights that drive a chain to one end of the span, and past any valley to the last level."""
    level = np.arange(len(weights.binning))
    inside = np.clip(level, *weights.span)
    beyond = (level - inside) * (LURE * (not weights.job.unimodal))
    return weights.log_weight + sign * (DRIVE * inside + beyond)


def _begin_passages(walkers: Walkers) -> None:
    """Put every chain on the levels' road, with a passage that starts now."""
    passed = np.full(walkers.count, walkers.clock % 2**32, np.uint32)
    walkers.assign_fields(road=np.zeros(walkers.count, np.int32), passed=passed)


def _restart_from_copies(walkers: Walkers, block: Block, chosen: Flags) -> None:
    """Give every chain the state of a chosen one, and its own random stream.

    A copy may belong on another device or host, so this goes through the host.
    """
    source = np.resize(np.flatnonzero(chosen), walkers.count)
    copied = jax.tree.map(lambda leaf: leaf[source], block)
    walkers.restore(copied._replace(chains=copied.chains._replace(stream=block.chains.stream)))
    _begin_passages(walkers)
