"""Measure the random walk's cover time against its known order of growth.

It is O(n log n) where the spectral gap stays away from zero and degrees are alike, and of order
n^3, the worst possible, on a lollipop. So within each family the last column should level off.

    python scripts/cover_times.py [--walks 200] [--largest 4000] [--seed 0]
"""

import argparse
import math
from collections.abc import Iterator

import networkx as nx

import jaxmc


def cases(largest: int, seed: int) -> Iterator[tuple[str, jaxmc.Graph, str, float]]:
    """Each family's name, a graph of it, and the order of growth in words and as a number."""
    sizes = [largest // 2**k // 2 * 2 for k in (3, 2, 1, 0)]
    for n in sizes:
        graph = jaxmc.gnp(n, 2 * math.log(n) / n, seed=seed)
        yield "G(n, 2 ln n / n)", graph, "n ln n", n * math.log(n)
    for degree in 3, 8:
        for n in sizes:
            yield (
                f"{degree}-regular",
                jaxmc.regular(n, degree, seed=seed),
                "n ln n",
                n * math.log(n),
            )
    for stick in (max(2, n // 80) for n in sizes):
        # Node 0, where the walks begin, is in the clique: the slowest start.
        yield "lollipop", jaxmc.as_graph(nx.lollipop_graph(2 * stick, stick)), "n^3", 27 * stick**3


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure cover times as graphs grow.")
    parser.add_argument("--walks", type=int, default=200, help="on each graph")
    parser.add_argument("--largest", type=int, default=4000, help="the most nodes, at least 80")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.walks < 2 or arguments.largest < 80 or arguments.seed < 0:
        parser.error("--walks must be at least 2, --largest at least 80 and --seed at least 0")

    print(f"{'family':18}{'n':>7}{'gap':>10}{'cover time':>13}  ratio")
    for family, graph, order, growth in cases(arguments.largest, arguments.seed):
        walks = {"method": "aldous-broder", "root": 0, "seed": arguments.seed}
        steps = jaxmc.sample_trees(graph, arguments.walks, **walks).steps
        mean, error = steps.mean(), steps.std(ddof=1) / math.sqrt(len(steps))
        print(
            f"{family:18}{graph.num_nodes:7,}{jaxmc.spectral_gap(graph):10.2g}{mean:13,.0f}  "
            f"{mean / growth:.3f} +- {error / growth:.3f} {order}"
        )


if __name__ == "__main__":
    main()
