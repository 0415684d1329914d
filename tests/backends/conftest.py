import dataclasses

import jax
import pytest

from jaxmc.backends.cuda.target import H100, find_device_target


@pytest.fixture(scope="session")
def cuda_target(request):
    """Return the target for JAX's default device if that is a GPU, and else an emulated H100."""
    device = jax.devices()[0]
    if device.platform == "gpu":
        return find_device_target(device)
    request.getfixturevalue("host_compiler")
    return dataclasses.replace(H100, thread_order="SERIAL")
