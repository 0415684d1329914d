"""Count corner-to-corner paths 100 times for each of L = 3 to 6 with the `edges` model.

This repeats the experiment of lan496/multicanonical, the write-up that the model comes from. All
the runs of one size share one compilation.

    python scripts/original_table.py [--runs 100] [--rel-error 0.03] [--plot original_table.png]
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure

import jaxmc

EXACT = {3: 184, 4: 8512, 5: 1_262_816, 6: 575_780_564}  # OEIS A007764


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--rel-error", type=float, default=0.03, help="of each run")
    parser.add_argument("--sizes", type=int, nargs="+", choices=EXACT, default=list(EXACT))
    parser.add_argument("--plot", default="original_table.png")
    arguments = parser.parse_args()

    print("| L | Mean | Spread of the runs | Exact | Seconds for all |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    table = []
    for side in arguments.sizes:
        began, grid = time.monotonic(), jaxmc.grid(side)
        runs = [
            jaxmc.count_paths(grid, model="edges", seed=seed, rel_error=arguments.rel_error)
            for seed in range(arguments.runs)
        ]
        counts = np.exp([run.log_value for run in runs])
        figures = f"{counts.mean():.5g} | {counts.std(ddof=1):.2g} | {EXACT[side]:,}"
        print(f"| {side} | {figures} | {time.monotonic() - began:.0f} |", flush=True)
        table.append(runs)

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    exact, labels = zip(*((EXACT[side], f"L = {side}") for side in arguments.sizes), strict=True)
    jaxmc.plot.estimates(table, exact, labels=labels, ax=figure.subplots())
    figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
