"""Time jaxmc and its peers in one run, and write the manual's tables and plot.

python -m benchmarks [--seeds 3]
"""

import argparse
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import estimates, tree_calls, trees
from benchmarks.tables import write_section

DOCS = Path(__file__).parent.parent / "docs"


def machine() -> str:
    from jaxmc.backends.devices import usable_cores
    from jaxmc.chains.schedule import Schedule

    facts = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    name = re.search(r"model name\s*: (.*)", facts)
    vectors = " with AVX-512" if "avx512f" in facts else ""
    packages = ", ".join(f"{package} {version(package)}" for package in ("jaxmc", "jax", "numpy"))
    return (
        f"Measured on {usable_cores()} cores of {name[1] if name else platform.machine()}"
        f"{vectors}, with the {Schedule.choose().backend} back end: "
        f"Python {platform.python_version()}, {packages}.\n"
    )


def plot(by_graph: trees.Results, by_job: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, marker in zip(["jaxmc", *trees.RIVALS], "osD", strict=True):
        rates = [row[name].get("per_core", float("nan")) for row in by_graph.values()]
        left.plot(rates, list(by_graph), marker, label=name)
    left.set(xscale="log", xlabel="trees per CPU second")
    left.legend()
    jobs = [f"{job} to {row['error']:.0%}" for job, row in by_job.items()]
    right.plot([row["seconds"] for row in by_job.values()], jobs, "o")
    right.set(xscale="log", xlabel="seconds, whole command")
    right.tick_params(which="minor", labelbottom=False)
    right.set_xlim(1, 3 * right.get_xlim()[1])
    for axes in left, right:
        axes.invert_yaxis()
        axes.grid(alpha=0.3)
    figure.savefig(DOCS / "images" / "benchmarks.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3, help="for each estimate")
    seeds = parser.parse_args().seeds
    # Estimates first, since a command's peak memory cannot be told from a larger parent's.
    estimate_tables, found = estimates.run(seeds)
    tree_tables, by_graph = trees.run(seconds=1)
    for name, part in {
        "machine": machine(),
        "trees": tree_tables,
        "tree calls": tree_calls.run(),
        "estimates": estimate_tables,
    }.items():
        write_section(name, part)
    plot(by_graph, found["jobs"])


if __name__ == "__main__":
    main()
