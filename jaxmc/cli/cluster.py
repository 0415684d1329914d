"""`--distributed`: one job on several processes, of which the first writes the output."""

import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxmc.errors import InputError

HEARTBEAT = 30  # seconds of silence after which a process is taken for dead

rank: int | None = None  # of this process, once it has joined a job


def join(wanted: bool) -> bool:
    """Join the job that SLURM or MPI started, or that three variables describe."""
    global rank
    if not wanted:
        return False
    import jax

    from jaxmc.backends.devices import initialize_backends

    usual = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT, **_place(os.environ))
    except (KeyError, ValueError):
        raise InputError(
            "--distributed found no job to join: start it with srun or mpirun (Open MPI 5 also "
            "needs -x JAX_COORDINATOR_ADDRESS=HOST:PORT, the first host's), or set that, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID"
        ) from None
    signal.signal(signal.SIGTERM, usual)  # JAX has taken it for a scheme of its own
    initialize_backends()
    rank = jax.process_index()
    # The transport announces itself on standard output, which must hold the result alone.
    result = os.dup(1)
    os.dup2(2, 1)
    sys.stdout = Path(os.devnull).open("w") if rank else os.fdopen(result, "w")  # noqa: SIM115
    return True


def _place(variables: Mapping[str, str]) -> dict[str, Any]:
    """This process's place in the job, as far as JAX would not find it, or would get it wrong."""
    place: dict[str, Any] = {}
    if "JAX_NUM_PROCESSES" in variables:
        place["num_processes"] = int(variables["JAX_NUM_PROCESSES"])
        place["process_id"] = int(variables["JAX_PROCESS_ID"])
    elif "OMPI_COMM_WORLD_SIZE" in variables and "OMPI_MCA_orte_hnp_uri" not in variables:
        # Open MPI 5 no longer sets the variable that JAX knows it by.
        place["num_processes"] = int(variables["OMPI_COMM_WORLD_SIZE"])
        place["process_id"] = int(variables["OMPI_COMM_WORLD_RANK"])
        place["local_device_ids"] = int(variables["OMPI_COMM_WORLD_LOCAL_RANK"])
    if place:
        place["cluster_detection_method"] = "deactivate"
    # JAX takes GPU i for a host's process i, but under --gpus-per-task=1 each sees only its own.
    if len(variables.get("CUDA_VISIBLE_DEVICES", ",").split(",")) == 1:
        place["local_device_ids"] = 0
    return place


def leave(status: int) -> None:
    """After a failure, go without waiting for the others, which tells them to stop too."""
    if rank is not None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
