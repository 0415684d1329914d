import itertools
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from support import agrees, law_agrees, strict_json

import jaxmc
from jaxmc.models import ising, potts

# A hub with more neighbours than are unrolled, a double edge, a self-loop and a lone node.
HUB = jaxmc.Graph(range(12), [*nx.wheel_graph(11).edges, (1, 2), (3, 3)])
OPTIONS = {"seed": 0, "rel_error": 0.03}


def all_states(n, q):
    return np.array(list(itertools.product(range(q), repeat=n)))


def ising_energies(graph, couplings):
    spins = 2 * all_states(graph.num_nodes, 2) - 1
    return -spins[:, graph.edges].prod(2) @ couplings, abs(spins.mean(1))


def counts_agree(dos, energies):
    exact = Counter(energies.tolist())
    return set(exact) <= set(dos.levels.tolist()) and law_agrees(
        dos.log_count, dos.stderr, [exact[level] for level in dos.levels.tolist()]
    )


def averages_agree(dos, energies, order, temperature):
    law, thermal = np.exp(-energies / temperature), dos.reweight(temperature)
    found = [(thermal.mean, thermal.mean_stderr, energies)]
    for name, power in ("m", 1), ("m2", 2), ("m4", 4):
        found.append((thermal.observables[name], thermal.observables_stderr[name], order**power))
    return all(abs(x - np.average(exact, weights=law)) < 4.5 * error for x, error, exact in found)


@pytest.mark.parametrize("values", [[-1, 1], [-2, 1, 3], [-0.7, 0.2, 1.3]], ids=str)
def test_ising_on_a_graph_agrees_with_enumeration(values):
    couplings = np.random.default_rng(0).choice(values, HUB.num_edges)
    dos = jaxmc.density_of_states(ising(HUB, couplings), **OPTIONS)
    energies, order = ising_energies(HUB, couplings)
    assert averages_agree(dos, energies, order, 1.5)
    assert not averages_agree(dos, *ising_energies(HUB, np.roll(couplings, 1)), 1.5)
    assert dos.bin_edges is not None or counts_agree(dos, energies)


def test_couplings_on_the_lattice_lead_left_and_up():
    rng = np.random.default_rng(1)
    couplings, bits = rng.choice([-1, 1], (2, 3, 3)), rng.integers(2, size=9, dtype=np.int8)
    model, spins = ising(3, couplings), 2 * bits.reshape(3, 3) - 1
    exact = -(couplings * spins * [np.roll(spins, 1, 1), np.roll(spins, 1, 0)]).sum()
    assert model.statistic(jnp.asarray(bits), model.params) == exact
    assert np.array_equal(ising(3, couplings.tolist()).params, model.params)


def test_samples_on_one_graph_share_their_functions():
    first, second = (ising(nx.cycle_graph(4), J) for J in ([1, 1, 1, -1], [1.0, -1.0, -1.0, 1.0]))
    assert first.propose is second.propose
    assert (first.params[3], second.params[3]) == (-1, 1)
    with pytest.raises(jaxmc.InputError, match="couplings are -1 or 1"):
        first.with_params([2, 1, 1, 1])


@pytest.mark.parametrize(
    ("graph", "q"),
    [(nx.wheel_graph(11), 3), (nx.MultiGraph([*nx.bull_graph().edges, (0, 1), (4, 4)]), 7)],
)
def test_potts_agrees_with_enumeration(graph, q):
    graph = jaxmc.as_graph(graph)
    spins = all_states(graph.num_nodes, q)
    energies = -np.equal(*spins.T[graph.edges.T]).sum(0)
    commonest = np.max([(spins == colour).mean(1) for colour in range(q)], 0)
    dos = jaxmc.density_of_states(potts(graph, q), **OPTIONS)
    assert counts_agree(dos, energies)
    assert averages_agree(dos, energies, (q * commonest - 1) / (q - 1), 0.7)


def test_colourings_are_counted():
    assert agrees(jaxmc.count(potts(nx.petersen_graph(), 4), **OPTIONS), 12960)


def test_bad_input():
    for call, cause in [
        (lambda: ising(nx.path_graph(3), [1, 1, 1]), "couplings: expected .* 2 numbers"),
        (lambda: ising(nx.path_graph(3), [1, np.nan]), "couplings: edge 1-2 has"),
        (lambda: ising(nx.path_graph(3), "J"), "couplings: no edge has the attribute 'J'"),
        (lambda: ising(4, np.ones((4, 4))), "couplings: expected"),
        (lambda: ising(nx.DiGraph([(0, 1)])), "undirected"),
        (lambda: potts(4, 1), "q must be at least 2"),
        (lambda: potts(2.5, 3), "side .* must be an integer"),
    ]:
        with pytest.raises(jaxmc.InputError, match=cause):
            call()


def test_the_command_reads_couplings_from_a_file(cli):
    couplings = np.random.default_rng(0).choice([-1, 0, 1], HUB.num_edges)
    rows = (f"{u},{v},{J}\n" for (u, v), J in zip(HUB.edges, couplings, strict=True))
    Path("hub.csv").write_text("source,target,J\n" + "".join(rows))
    words = "dos", "ising:hub.csv", "--couplings", "J", "--multigraph", "--rel-error", 0.1
    dos = strict_json(cli(*words, "--seed", 0, "--json").out)
    found = [level for level, log in zip(dos["levels"], dos["log_count"], strict=True) if log]
    assert found == np.unique(ising_energies(HUB, couplings)[0]).tolist()
    assert cli(*words, "-o", "hub.csv").status == 2
    assert Path("hub.csv").read_text().startswith("source")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("potts:4", "--q"),
        ("ising:4 --q 3", "--q"),
        ("ising:4 --couplings J", "--couplings is for a graph file"),
        ("potts:grid:2 --q 3 --couplings J", "equal"),
        ("ising:missing.csv", "missing.csv"),
    ],
)
def test_the_command_refuses_options_that_do_not_apply(cli, line, cause):
    result = cli("dos", *line.split())
    assert result.status == 2
    assert cause in result.err
