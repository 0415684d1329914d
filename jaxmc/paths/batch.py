"""Running numbered populations on a schedule, a slice at a time."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxmc.chains import hosts
from jaxmc.chains.indexing import round_up
from jaxmc.chains.schedule import Schedule
from jaxmc.chains.streams import streams
from jaxmc.paths import population
from jaxmc.paths.frontier import Frontier
from jaxmc.paths.growth import Growth
from jaxmc.paths.population import History, Population
from jaxmc.paths.trials import FIRST_SIZE, LAST_SIZE

Method = Growth | Frontier

SLICE = 2**23  # children that a core makes between looks at the clock: about 0.15 s
DEVICE_SLICE = 2**28  # the same for an accelerator
DEVICE_BYTES = 2**30  # for the populations that one device runs side by side
CHILD_BYTES = 64  # roughly, in the arrays of one step
MOST_HISTORY = 2**22  # steps times members; larger populations give no examples


class Found(NamedTuple):
    """A row for each population."""

    log_counts: NDArray[np.float64]  # by length
    paths: NDArray[np.int32]  # one that arrived, padded with -1, if it was asked for


class Batches:
    """Populations of one method and size. Each depends on the seed and its own number alone."""

    def __init__(self, method: Method, size: int, schedule: Schedule, chains: int) -> None:
        self.method, self.size, self.schedule = method, size, schedule
        self.rows = round_up(max(method.steps, 32))
        if size > FIRST_SIZE and self.rows * size > MOST_HISTORY:
            self.rows = 1
        self.rule = schedule.put(method.rule)
        work, devices = size * method.cost, len(schedule.devices)
        budget = SLICE if schedule.backend == "cpu" else DEVICE_SLICE
        if schedule.native:
            self.lanes, here = 1, schedule.threads * max(budget // work, 1)
        else:
            room = DEVICE_BYTES // (CHILD_BYTES * work // method.steps + 12 * self.rows * size)
            self.lanes = max(min(math.ceil(chains / hosts.count() / devices), room), 1)
            here = self.lanes * devices
        # Hosts must take their slices together, whatever their hardware.
        stride = max(method.steps * budget // (work * self.lanes), 1)
        here, self.stride = hosts.gather([here, stride]).min(0).tolist()
        self.most = here * hosts.count()

    def run(self, seed: int, numbers: range, examples: int) -> Iterator[Found | None]:
        """After each slice, what some more populations found, or None if they are unfinished.

        The first few give examples.
        """
        for at in range(0, len(numbers), self.most):
            yield from self._together(seed, numbers[at : at + self.most], examples - at)

    def _together(self, seed: int, numbers: range, examples: int) -> Iterator[Found | None]:
        schedule, share = self.schedule, hosts.share(len(numbers))
        ours, width = numbers[share.start : share.stop], self.lanes * len(schedule.devices)
        padded = range(ours.start, ours.start + width * math.ceil(len(ours) / width))
        starts = [self._start(seed, number) for number in padded]
        blocks = [self._dealt(starts[at : at + width]) for at in range(0, len(starts), width)]
        kernel = schedule.compile(population.advance if schedule.native else population.advance_all)

        for step in range(0, self.method.steps, self.stride):
            if step:
                yield None
            until = np.int32(min(step + self.stride, self.method.steps))
            with jax.enable_x64(False):  # whatever the caller's setting, so that results repeat
                blocks = schedule.map(
                    lambda block, _: jax.block_until_ready(kernel(block, self.rule, until)),  # noqa: B023
                    blocks,
                )

        lengths = self.method.problem.most + 1
        found = Found(np.zeros((len(ours), lengths)), np.full((len(ours), lengths), -1, np.int32))
        for row, (power, scaled) in enumerate(self._each(blocks, "counts")[: len(ours)]):
            with np.errstate(divide="ignore"):
                found.log_counts[row] = (power + np.log(scaled, dtype=float))[:lengths]
        wanted = min(max(examples - share.start, 0), len(ours)) * (self.rows > 1)
        for row, history in enumerate(self._each(blocks[:wanted], "history")[:wanted]):
            path = self._example(starts[row], history, np.random.default_rng([seed, ours[row], 1]))
            found.paths[row, : len(path)] = path
        yield Found(*(hosts.join(part, len(numbers)) for part in found))

    def _start(self, seed: int, number: int) -> Population:
        uniform = np.random.default_rng([seed, number]).random()
        members, log_weight = self.method.start(self.size, uniform)
        lengths = round_up(max(self.method.problem.most + 1, 128))
        stream = streams(seed, number * LAST_SIZE, self.size)
        return Population.starting(members, log_weight, stream, lengths, self.rows)

    def _dealt(self, starts: list[Population]) -> Any:
        if self.schedule.native:
            return self.schedule.deal(starts)
        parts = (starts[at : at + self.lanes] for at in range(0, len(starts), self.lanes))
        return self.schedule.deal([jax.tree.map(lambda *x: np.stack(x), *part) for part in parts])

    def _each(self, blocks: list[Population], name: str) -> list[Any]:
        """One field of every population, on the host."""
        fields = [jax.tree.map(self.schedule.collect, getattr(block, name)) for block in blocks]
        lanes = [self.lanes] * (not self.schedule.native)
        places = list(np.ndindex(len(self.schedule.devices), *lanes))
        return [jax.tree.map(itemgetter(place), field) for field in fields for place in places]

    def _example(self, start: Population, history: History, rng: np.random.Generator) -> list[int]:
        """Draw an arrival in proportion to its weight, and follow its ancestors back."""
        arrived = np.asarray(history.arrived[: self.method.steps])
        places = np.flatnonzero(arrived > -np.inf)
        if not len(places):
            return []
        place = places[np.argmax(arrived.ravel()[places] + rng.gumbel(size=len(places)))]
        steps, member = divmod(int(place), self.size)
        choices = []
        for step in reversed(range(steps)):
            choices.append(int(history.choice[step, member]))
            member = int(history.parent[step, member])
        return self.method.path(start.members, member, choices[::-1])
