"""How many chains a job gets, and whether it runs on an accelerator or on the CPU beside it.

More chains cannot shorten the round trips that each must make before it counts, and a CPU takes one
chain's steps faster than a GPU does. So an accelerator is the faster only if a job needs many more
round trips than the CPU has chains, or if its steps are heavy. The choice is by rule and not by the
clock, since the number of chains follows from it, and the result from that.
"""

from dataclasses import replace

import numpy as np

from jaxmc.backends.cuda.compiler.ir import UnsupportedOperation
from jaxmc.backends.cuda.cost import count_concurrent_chains
from jaxmc.chains import hosts
from jaxmc.chains.ensemble import MOST_CHAINS, VECTOR, count_fitting_chains, usual_count
from jaxmc.chains.indexing import round_up
from jaxmc.chains.schedule import Schedule, report_cuda_failure
from jaxmc.multicanonical.driver import Settings
from jaxmc.multicanonical.job import Job
from jaxmc.multicanonical.kernels.interface import Kernel
from jaxmc.multicanonical.model import Model
from jaxmc.multicanonical.validation import trace

BURN_IN = 3  # round trips of each chain before production
TRIPS = 2  # of all chains together, over the square of the relative error
LAUNCH = 2000  # nanoseconds for a kernel in a CUDA graph: an assumption, not a measurement
CHAIN_OVERHEAD_BYTES = 48  # besides its state
MIN_CUDA_CHAINS = 1024  # as many as exploration can use


def place_job(
    model: Model, job: Job, kernel: Kernel, settings: Settings, chains: int | None
) -> tuple[Schedule, int]:
    """Return the schedule that should finish first, and the number of chains if none is given."""
    schedule = settings.schedule
    failure = _find_compilation_failure(model, kernel) if schedule.target else None
    if failure:
        schedule = replace(schedule, target=None)
    cpu_nanoseconds = kernel.plan_cuda().cpu_nanoseconds if schedule.target else kernel.nanoseconds

    def count_chains(candidate: Schedule) -> int:
        return chains or choose_chain_count(model, job, kernel, candidate, settings.rel_error)

    def estimate_time(candidate: Schedule) -> float:
        """Return the nanoseconds of the run, for each sample that a round trip takes."""
        count = count_chains(candidate)
        trips = BURN_IN + max(1, TRIPS / settings.rel_error**2 / count)
        if candidate.native:
            return trips * cpu_nanoseconds * max(count / candidate.threads, kernel.vector)
        return trips * _estimate_device_nanoseconds(kernel, candidate, count)

    if settings.instead and hosts.count() == 1:  # a job of several hosts keeps its accelerators
        schedule = min(schedule, settings.instead, key=estimate_time)
    if failure and not schedule.native:
        report_cuda_failure(failure, settings.is_automatic)
    # Hosts differ in their schedules, and so in their counts, if one of them cannot use `cuda`.
    return schedule, int(hosts.gather(count_chains(schedule)).min())


def _find_compilation_failure(model: Model, kernel: Kernel) -> str | None:
    try:
        kernel.plan_cuda()
    except UnsupportedOperation as error:
        return f"its compiler does not support {error}, which {model.name} uses"
    except Exception as error:  # a defect of the compiler must not stop a job that XLA can run
        return f"its compiler failed on {model.name} with {error!r:.300}"
    return None


def choose_chain_count(
    model: Model, job: Job, kernel: Kernel, schedule: Schedule, rel_error: float
) -> int:
    """Return the default number of chains.

    Under `cuda` it is enough for each to make a round trip or two in production, up to as many as
    the cards run at full speed. Emulation takes the CPU's number, so that its results are the same.
    """
    size = trace(model).state_bytes + CHAIN_OVERHEAD_BYTES
    if schedule.target and schedule.backend != "cpu":
        per_device = min(_count_capacity(kernel, schedule), count_fitting_chains(schedule, size))
        local_capacity = len(schedule.devices) * max(per_device // VECTOR, 1) * VECTOR
        capacity = int(hosts.gather(local_capacity).min()) * hosts.count()
        required_count = max(round_up(int(TRIPS / 2 / rel_error**2)), MIN_CUDA_CHAINS)
        return int(np.min([required_count, capacity, MOST_CHAINS]))
    levels = job.level_count
    # The level does a random walk, and every site has to change on the way.
    trip = levels * max(levels, getattr(model.propose, "sites", 1))
    return usual_count(schedule, max(model.chains, kernel.chains), size, trip, kernel.vector)


def _count_capacity(kernel: Kernel, schedule: Schedule) -> int:
    """Return how many chains one card runs about as fast as it runs one."""
    assert schedule.target is not None
    plan = kernel.plan_cuda()
    groups = count_concurrent_chains(schedule.target, plan.thread_count, plan.shared_bytes)
    return groups * plan.group_size


def _estimate_device_nanoseconds(kernel: Kernel, schedule: Schedule, chains: int) -> float:
    """Return roughly what a sample of all chains takes on the accelerators."""
    if schedule.target:
        capacity = len(schedule.devices) * _count_capacity(kernel, schedule)
        return kernel.plan_cuda().gpu_nanoseconds * max(1, chains / capacity)
    return kernel.launches * LAUNCH
