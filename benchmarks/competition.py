"""Estimate the instances of the 2023 graph counting competition, as whole commands.

    python -m benchmarks.competition FOLDER [--seeds 20] [--record runs.jsonl]

FOLDER holds .col files, at any depth, and may hold an expected.json whose "counts" give the exact
answer for each file's relative path, or null where the competition's winner found none.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jaxmc
from benchmarks.estimates import Figures, command
from benchmarks.tables import figure, table

REL_ERROR, MAX_TIME = 0.02, 60
AGREES = 4  # standard errors
HARDEST = 10


class Record:
    """The runs so far. With a file, a benchmark that was stopped goes on where it was."""

    def __init__(self, path: Path | None) -> None:
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.path, self.runs = path, dict(map(json.loads, lines))

    def get(self, key: str, run: Callable[..., Figures], *arguments: Any) -> Figures:
        if key not in self.runs:
            print(f"running {key}", file=sys.stderr)
            self.runs[key] = run(*arguments)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.runs[key]]), file=file)
        return self.runs[key]


def timed(path: Path) -> Figures:
    before = os.times()
    run = command("paths", path, "--rel-error", REL_ERROR, "--max-time", MAX_TIME, "--seed", 0)
    return run | {"cpu": sum(os.times()[2:4]) - sum(before[2:4])}


def repeated(path: Path, seed: int) -> Figures:
    """Another seed, in this process so that compiled code is shared."""
    graph = jaxmc.read_graph(path)
    ends = graph.graph_data.get("terminals", ())
    lengths = {"max_length": graph.graph_data.get("max_length"), "all_pairs": not ends}
    estimate = jaxmc.count_paths(graph, *ends, **lengths, rel_error=REL_ERROR, seed=seed)
    return {"log_value": estimate.log_value, "rel_error": estimate.rel_error}


def deviation(run: Figures, other: Figures) -> float:
    """Between two answers, in standard errors. Exact ones may differ only by rounding."""
    error = math.hypot(run["rel_error"], other["rel_error"]) or 1e-12
    return abs(run["log_value"] - other["log_value"]) / error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20, help="for each of the hardest instances")
    parser.add_argument("--record", type=Path, help="a file to keep the runs in, and resume from")
    arguments = parser.parse_args()
    folder, record = arguments.folder, Record(arguments.record)
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.col"))
    if not names:
        parser.error(f"there is no .col file in {folder}")
    answers = folder / "expected.json"
    counts = json.loads(answers.read_text())["counts"] if answers.exists() else {}
    exact = {
        name: {"log_value": math.log(int(counts[name])), "rel_error": 0}
        for name in names
        if counts.get(name)
    }

    def again(name: str, seed: int) -> Figures:
        return record.get(f"{name}, seed {seed}", repeated, folder / name, seed)

    runs = {name: record.get(name, timed, folder / name) for name in names}
    done = {
        name: run for name, run in runs.items() if run["converged"] and run["whole"] <= MAX_TIME
    }
    off = {name: deviation(run, exact.get(name) or again(name, 1)) for name, run in done.items()}
    seconds, cpu = ([run[clock] for run in runs.values()] for clock in ("whole", "cpu"))
    tally = {
        "Instances": len(names),
        "Counted exactly by the winner, in up to 600 s": len(exact),
        f"Within {REL_ERROR:.0%} by jaxmc, in up to {MAX_TIME} s": len(done),
        "Of those, exact": sum(not run["rel_error"] for run in done.values()),
        "Agree with the exact count, or else a second seed": sum(z <= AGREES for z in off.values()),
        "Worst deviation, in standard errors": figure(max(off.values())),
        "Seconds, median and most": f"{figure(median(seconds))}, {figure(max(seconds))}",
        "CPU seconds, median and most": f"{figure(median(cpu))}, {figure(max(cpu))}",
    }
    print(table(["", "Tally"], ([name, str(value)] for name, value in tally.items())), flush=True)

    sampled = [name for name in done if name in exact and done[name]["rel_error"]]
    rows, every = [], []
    for name in sorted(sampled, key=lambda name: -done[name]["proposals"])[:HARDEST]:
        found = [deviation(again(name, seed + 1), exact[name]) for seed in range(arguments.seeds)]
        every += found
        rows.append([name, figure(done[name]["cpu"]), *coverage(found)])
    heads = ["Hardest", "CPU seconds", "Seeds", "Within 2 s.e.", "Worst, in s.e."]
    print("\n" + table(heads, [*rows, ["All", "", *coverage(every)]]))


def coverage(deviations: list[float]) -> list[str]:
    share = sum(z <= 2 for z in deviations) / max(len(deviations), 1)
    return [str(len(deviations)), f"{share:.1%}", figure(max(deviations, default=0))]


if __name__ == "__main__":
    main()
