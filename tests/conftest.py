import os
import signal
import sys
from types import SimpleNamespace

import jax
import pytest

import jaxmc
from jaxmc.backends.cuda.target import CudaUnavailable, find_host_compiler
from jaxmc.cli.main import main

# Test processes share a GPU, and many of them use JAX before jaxmc does.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the commands' compiled code out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cuda(request, monkeypatch):
    """Make `schedule="cuda"` available: on JAX's GPU if it has one, and else by emulation."""
    if jax.default_backend() != "gpu":
        request.getfixturevalue("host_compiler")
        monkeypatch.setenv("JAXMC_EMULATE_CUDA", "1")


@pytest.fixture(scope="session")
def host_compiler():
    """Return the C++ compiler's path. Without one, skip, or fail if JAXMC_REQUIRE_CXX is 1."""
    try:
        return find_host_compiler()
    except CudaUnavailable as error:
        if os.environ.get("JAXMC_REQUIRE_CXX") == "1":
            pytest.fail(f"JAXMC_REQUIRE_CXX is 1, but {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.fixture
def cli(monkeypatch, capfd, tmp_path):
    """Run the command line in this process, so that compiled code is shared, in a new folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # restored afterwards

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxmc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        sys.stdout.flush()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def read(tmp_path):
    """Save text or bytes, and read that file as a graph."""

    def run(contents, name="graph.txt", **options):
        path = tmp_path / name
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return jaxmc.read_graph(path, **options)

    return run
