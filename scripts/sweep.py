"""Run one count over sizes and seeds into one CSV file. Started again, it skips what is done.

    python scripts/sweep.py paths --sizes 4 6 8 --seeds 0 1 2 -o paths.csv
    python scripts/sweep.py queens --sizes 20 24 --seeds 0 1 --rel-error 0.005 -o queens.csv

The run in hand keeps a checkpoint beside the file, so a killed sweep loses only seconds.
"""

import argparse
import csv
import io
import itertools
import sys
from pathlib import Path

import jaxmc
from jaxmc.files import replacing

KEY = ["job", "size", "seed", "asked_error"]
RESULT = ["log_value", "rel_error", "proposals", "chains", "seconds", "backend", "version"]


def read(path: Path) -> list[list[str]]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        header, *rows = list(filter(any, csv.reader(file))) or [KEY + RESULT]
    if header != KEY + RESULT:
        raise jaxmc.InputError(f"{path} is not the table of a sweep: choose another name")
    return rows


def write(path: Path, rows: list[list[str]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([KEY + RESULT, *rows])
    with replacing(path) as file:
        file.write(text.getvalue().encode())


def sweep(job: str, sizes: list[int], seeds: list[int], error: float, output: Path) -> bool:
    """Whether every run converged. One that did not is left out, and the rest go on."""
    rows, complete = read(output), True
    for size, seed in itertools.product(sizes, seeds):
        key = [job, str(size), str(seed), str(error)]
        if any(row[: len(KEY)] == key for row in rows):
            continue
        checkpoint = output.with_name(f"{output.name}.{job}-{size}-{seed}.npz")
        options = {"seed": seed, "rel_error": error, "checkpoint": checkpoint}
        try:
            if job == "paths":
                estimate = jaxmc.count_paths(jaxmc.grid(size), **options)
            else:
                estimate = jaxmc.count(getattr(jaxmc.models, job)(size), **options)
        except jaxmc.NotConverged as failure:
            print(f"{job} {size}, seed {seed}: {failure}", file=sys.stderr)
            complete = False
            continue
        rows = [*read(output), key + [str(getattr(estimate, name)) for name in RESULT]]
        write(output, rows)
        checkpoint.unlink(missing_ok=True)
        print(f"{job} {size}, seed {seed}: {estimate}", flush=True)
    return complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("job", choices=["paths", "queens", "latin", "sudoku", "magic"])
    parser.add_argument("--sizes", type=int, nargs="+", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--rel-error", type=float, default=0.01)
    parser.add_argument("-o", "--output", type=Path, required=True)
    given = parser.parse_args()
    try:
        sys.exit(
            0 if sweep(given.job, given.sizes, given.seeds, given.rel_error, given.output) else 3
        )
    except jaxmc.InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
