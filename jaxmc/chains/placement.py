"""Whether chains that run until they finish go to an accelerator, or to the CPU beside it."""

from dataclasses import replace

from jaxmc.chains import hosts
from jaxmc.chains.cuda_runner import count_slots
from jaxmc.chains.runner import get_capacity
from jaxmc.chains.schedule import Schedule

# An accelerator's step is slower than a CPU's, and it has to run this many more chains to gain.
VMAP_CHAINS_PER_CORE = 1024
CUDA_CHAINS_PER_CORE = 256
MIN_CUDA_CELLS = 2**20  # the CPU fills fewer before a launch and its transfers are over
CELL_BYTES = 4  # at most


def place_walks(name: str, threads: int | None, size: int, count: int) -> Schedule:
    """Return the named schedule, for `count` chains at a time with `size` cells each.

    `auto` leaves an accelerator alone if it could not run enough of them at once.
    """
    schedule = Schedule.choose(name, threads)
    if name == "auto" and not schedule.native:
        host = Schedule.host(threads)
        if host.native and not _is_accelerator_faster(schedule, host.threads, size, count):
            schedule = host
    # `cuda` packs its rows, and those of all hosts must be alike.
    if not hosts.gather(bool(schedule.target)).all():
        return replace(schedule, target=None) if schedule.target else schedule
    return schedule


def _is_accelerator_faster(schedule: Schedule, core_count: int, size: int, count: int) -> bool:
    device_count = len(schedule.devices)
    if schedule.target:
        concurrent = min(count, device_count * count_slots(schedule, size * CELL_BYTES))
        return concurrent >= CUDA_CHAINS_PER_CORE * core_count and count * size >= MIN_CUDA_CELLS
    lanes, cell_capacity = get_capacity(schedule.devices[0])
    concurrent = min(count, device_count * min(lanes, cell_capacity // size))
    return concurrent >= min(VMAP_CHAINS_PER_CORE * core_count, lanes)
