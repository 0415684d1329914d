"""Adjacency matrices, as NumPy, pandas, R and spreadsheets save them."""

import io

import numpy as np
import pandas as pd
import pytest
from support import pairs

import jaxmc

MATRIX = np.array([[0, 2, 1, 0], [2, 0, 3, 0], [1, 3, 0, 1.5], [0, 0, 1.5, 0]])
FRAME = pd.DataFrame(MATRIX, list("ABCD"), list("ABCD"))


def savetxt(matrix, **options):
    np.savetxt(text := io.StringIO(), matrix, **options)
    return text.getvalue()


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (savetxt(MATRIX), "0123"),
        (savetxt(MATRIX, fmt="%g", delimiter=",", header="A, B, C, D"), "ABCD"),
        (savetxt(MATRIX, fmt="%g", delimiter="\t", header="undirected"), "0123"),
        (FRAME.to_csv(), "ABCD"),
        (FRAME.to_csv(index_label="id"), "ABCD"),
        (FRAME.to_csv(index=False), "ABCD"),
        (FRAME.to_csv().replace("\n", ",\n"), "ABCD"),
        (FRAME.assign(**{"": FRAME.index}).to_csv(index=False), "ABCD"),
        (pd.DataFrame(MATRIX, list("7529"), list("7529")).to_csv(), "7529"),
        (FRAME.to_csv(header=False), "ABCD"),
        (FRAME.to_csv(sep=" ", index_label=False), "ABCD"),  # as R's write.table
        (FRAME.to_csv(sep=";", decimal=","), "ABCD"),
        (FRAME[list("CADB")].to_csv(sep="\t"), "ABCD"),
        ("Distances,,,,\n,,,,\n" + FRAME.replace(0, np.nan).to_csv(), "ABCD"),
        (FRAME.mask(np.eye(4, dtype=bool)).to_csv(na_rep="-"), "ABCD"),
        (pd.DataFrame(MATRIX).to_csv(), "0123"),
        (pd.DataFrame(MATRIX).to_csv(index=False), "0123"),
        (pd.DataFrame(MATRIX, list("1234"), ["V1", "V2", "V3", "V4"]).to_csv(), "1234"),
    ],
)
@pytest.mark.parametrize("multigraph", [False, True])
def test_each_form_gives_the_same_graph(read, text, labels, multigraph):
    graph = read(text, weight="weight", multigraph=multigraph)
    assert (graph.labels, graph.edges.tolist()) == (tuple(labels), [[0, 1], [0, 2], [1, 2], [2, 3]])
    assert graph.edge_data["weight"].tolist() == [2, 1, 3, 1.5]


@pytest.mark.parametrize("n", [3, 4, 5, 30])
def test_no_square_table_is_silently_an_edge_list(read, n):
    rng = np.random.default_rng(n)
    arcs = rng.integers(1, 9, (n, n))
    for matrix in arcs + arcs.T, np.triu(arcs, 1), np.ones((n, n)), rng.random((n, n)):
        text = savetxt(matrix, fmt="%g")
        with pytest.raises(jaxmc.InputError, match=r"--format matrix.*--columns"):
            read(text)
        graph = read(text, format="matrix", directed=False)
        assert (graph.num_nodes, graph.num_edges) == (n, n * (n - 1) // 2)


def test_the_user_may_say_that_it_is_one(read):
    assert pairs(read("0 1 1\n1 0 1\n1 1 0\n", format="edges", columns=(1, 2))) == [("0", "1")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (savetxt(MATRIX[:3]), "not square"),
        (savetxt(np.argwhere(MATRIX).T, fmt="%d"), "two rows of ends"),
        (savetxt(np.eye(9, 5), fmt="%d"), "not square"),
        ("-,2,1,5\n2,-,3,1\n1,3,-,4\n5,1,4,-\n", "--format matrix"),
        (",2,1,5\n2,,3,1\n1,3,,4\n5,1,4,\n", "--format matrix"),
        ("n/a,1,1,0\n1,0,1,0\n1,1,0,1\n0,0,1,0\n", "--format matrix"),
        (FRAME[:3].to_csv(), "must be square, not 3 x 4"),
        (FRAME.to_csv().replace("3.0", "NA"), "line 3: .* entry 'NA'"),
        (FRAME.to_csv(sep=";").replace("3.0", "x"), "line 3: .* entry 'x'"),
        (pd.DataFrame(MATRIX > 0).to_csv(index=False, header=False), "adjacency matrix"),
        (pd.DataFrame(np.triu(MATRIX), FRAME.index, FRAME.index).to_csv(), "--undirected"),
    ],
)
def test_what_is_wrong_with_a_matrix_is_named(read, text, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        read(text)
