"""A run of populations: trials, then production until the error is small enough."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from jaxmc.chains import hosts
from jaxmc.multicanonical.binning import Binning
from jaxmc.multicanonical.driver import Settings
from jaxmc.multicanonical.jackknife import Jackknife
from jaxmc.multicanonical.job import EVERYTHING, Fingerprint, Job
from jaxmc.multicanonical.results import Density, Estimate, summarise
from jaxmc.multicanonical.storage import Checkpoint
from jaxmc.paths import trials
from jaxmc.paths.batch import Batches, Found, Method
from jaxmc.paths.problem import Problem
from jaxmc.paths.trials import Sample

KIND = "path populations"
EXAMPLES = 10
GROUPS = 64  # of populations, for the errors by length and for `merge`
CPU_CHAINS, DEVICE_CHAINS = 64, 512  # populations in a round, by default
ROUND_SHARE = 32  # a long run's rounds are this part of it, so that judging them costs little
NUMBERS = 2**40  # of populations, set aside for each sample


def fingerprint(problem: Problem) -> Fingerprint:
    facts = problem.source, problem.target, problem.least, problem.most, problem.graph.directed
    arcs = np.stack([problem.tail, problem.head, problem.ways]).astype("<i8")
    return Fingerprint.of([arcs, facts], KIND)


class PopulationRun:
    """See `driver.Run`. A unit of work is a slice, and a checkpoint holds whole populations.

    Decisions are taken only at the ends of rounds, so they do not depend on the slices.
    """

    def __init__(
        self,
        problem: Problem,
        name: str,
        methods: dict[str, Method],
        allowed: list[str],
        settings: Settings,
        saved: Checkpoint | None,
    ) -> None:
        # Resampling ties a population's members together at every step, so `cuda` has no kernel.
        settings = replace(settings, schedule=replace(settings.schedule, target=None))
        self.problem, self.name, self.methods, self.settings = problem, name, methods, settings
        assert settings.seed is not None
        self.seed, self.allowed, schedule = settings.seed, allowed, settings.schedule
        usual = DEVICE_CHAINS * len(schedule.devices) * hosts.count()
        usual = CPU_CHAINS if schedule.backend == "cpu" else int(hosts.gather(usual).min())
        self.chains = saved.chains if saved else settings.chains or usual
        self.samples: list[Sample] = []
        self.examples: list[list[int]] = []
        self.goal = 0  # the last sample's populations at the end of this round
        self.log_sums: NDArray[np.float64] = np.zeros(0)  # its counts, by group and length
        self.failure: str | None = None
        self.slices = self.done = 0  # of this sample, and its populations, since the process began
        self.batches: Batches | None = None
        self.under_way: Iterator[Found | None] = iter(())
        if saved:
            self._restore(saved.run)
        else:
            self._next_sample()

    def finished(self) -> bool:
        last = self.samples[-1]
        return (
            last.production
            and len(last.logs) == self.goal
            and not trials.complaint(last, self.samples)
            and trials.enough(last, self.samples, self.settings.rel_error)
        )

    def hopeless(self) -> str | None:
        return self.failure

    def advance(self, most: int) -> int:
        last = self.samples[-1]
        if len(last.logs) == self.goal:
            if not last.production or trials.complaint(last, self.samples):
                self._next_sample()
                return 1
            self.goal += self.chains * (1 + self.goal // (ROUND_SHARE * self.chains))
        if self.batches is None:
            method, schedule = self.methods[last.method], self.settings.schedule
            self.batches = Batches(method, last.size, schedule, self.chains)
        try:
            found = next(self.under_way)
        except StopIteration:
            first = NUMBERS * len(self.samples)
            numbers = range(first + len(last.logs), first + self.goal)
            self.under_way = self.batches.run(self.seed, numbers, EXAMPLES - len(last.logs))
            found = next(self.under_way)
        self.slices += 1
        if found:
            self._add(found)
        return 1

    def status(self) -> tuple[str, float | None]:
        last = self.samples[-1]
        if not last.production or len(last.logs) < self.chains:
            doing = "sampling" if last.production else "trying"
            return f"{doing} {last.method} populations of {last.size:,}", None
        done = min(1, self.settings.rel_error / last.rel_error) ** 2
        return f"sampling, at {last.rel_error:.2%} error", done

    def whereabouts(self) -> tuple[str, float | None]:
        last = self.samples[-1]
        where = f"{len(last.logs):,} {last.method} populations of {last.size:,} were run"
        if not (last.production and self.done and math.isfinite(last.rel_error)):
            return where, None
        needed = len(last.logs) * (last.rel_error / self.settings.rel_error) ** 2
        return where, (max(needed, self.goal) - len(last.logs)) * self.slices / self.done

    def checkpoint(self) -> Checkpoint:
        run = {
            "samples": [[s.method, s.size, s.production, s.logs] for s in self.samples],
            "allowed": self.allowed,
            "goal": self.goal,
            "log_sums": self.log_sums,
            "examples": self.examples,
        }
        work = sum(len(sample.logs) for sample in self.samples)
        mark = fingerprint(self.problem)
        return Checkpoint(KIND, self.name, self.seed, self.chains, work, mark, run)

    def result(self, converged: bool) -> Estimate | Density:
        last = self.samples[-1]
        job = Job(self.name, None, target=EVERYTHING, counts=True)
        jackknife = self._jackknife(job) if len(last.logs) > 1 and last.log_mean > -np.inf else None
        work = sum(len(s.logs) * s.size * self.methods[s.method].steps for s in self.samples)
        about = self.settings.about
        about["settings"] |= {"model": last.method, "population": last.size}
        result = summarise(
            job,
            jackknife,
            [self.problem.labels(path) for path in self.examples],
            converged=converged,
            proposals=work,
            chains=self.chains,
            seeds=(self.seed,),
            fingerprint=fingerprint(self.problem),
            **about,
        )
        return replace(result, rel_error=last.rel_error)

    def _next_sample(self) -> None:
        sample = trials.next_sample(self.samples, self.methods, self.allowed)
        if sample is None:
            last = [each for each in self.samples if each.method in self.allowed][-1]
            self.failure = trials.complaint(last, self.samples)
            return
        self.samples.append(sample)
        self.goal = self.chains if sample.production else trials.TRIAL
        self.log_sums = np.full((GROUPS, self.problem.most + 1), -np.inf)
        self.batches, self.slices, self.done = None, 0, 0

    def _add(self, found: Found) -> None:
        last, count = self.samples[-1], len(found.log_counts)
        groups = (len(last.logs) + np.arange(count)) % GROUPS
        np.logaddexp.at(self.log_sums, groups, found.log_counts)
        last.logs = np.append(last.logs, logsumexp(found.log_counts, 1))
        self.done += count
        # A later sample's are the fairer, but a large population gives none.
        paths = [path[path >= 0].tolist() for path in found.paths if path[0] >= 0]
        self.examples = [*self.examples, *paths][-EXAMPLES:]

    def _restore(self, run: dict[str, Any]) -> None:
        self.samples = [Sample(*fields) for fields in run["samples"]]
        self.allowed, self.goal = run["allowed"], run["goal"]
        self.log_sums, self.examples = run["log_sums"].copy(), run["examples"]

    def _jackknife(self, job: Job) -> Jackknife:
        draws = np.bincount(np.arange(len(self.samples[-1].logs)) % GROUPS, minlength=GROUPS)
        visits = (self.log_sums > -np.inf).sum(0)
        log_unit = np.where(visits > 0, self.log_sums.max(0), 0)
        mass, lengths = np.exp(self.log_sums - log_unit), Binning(np.arange(len(visits) + 1))
        return Jackknife(
            job, lengths, mass, log_unit, visits, visits * 1.0, draws=np.asarray(draws, float)
        )
