"""Edge lists, CSV and TSV as people save and type them."""

import csv
import io
import unicodedata

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import pairs, quick

import jaxmc

NUMBERS = [("1", "2"), ("2", "3"), ("3", "1"), ("3", "04")]
NAMES = [("Zürich", "Bern"), ("Bern", "Genève"), ("Genève", "Zürich"), ("Genève", "Sion")]
WEIGHTS = [0.5, 2, 1200.25, 4]


def table(row, edges=NUMBERS):
    return "".join(
        row.format(*e, w=w, i=i) for i, (e, w) in enumerate(zip(edges, WEIGHTS, strict=True))
    )


@pytest.mark.parametrize("edges", [NUMBERS, NAMES])
@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("", "{} {}\n"),
        ("", "  {}   {}  \r\n"),
        ("", "{}\t{}\r"),
        ("", "{}\t\t{}\n\n"),
        ("", "{} {} # checked\n"),
        ("", "{}, {}\n"),
        ("", "{};{};\n;;\n"),
        ("", "{} | {}\n"),
        ("", '"{}" , "{}"\n'),
        ("", ",{},{}\n"),
        ("", "\ufeff{},{}\n"),
        ("# Undirected graph\n# FromNodeId\tToNodeId\n", "{}\t{}\n"),
        ("% sym unweighted\n% 4 4 4\n", "{} {}\n"),
        ("Roads of the west\n\n", "{} {}\n"),
        ("Roads,\n,\n", "{},{}\n"),
        ("\ufeffSOURCE,TARGET\r\n", "{},{}\r\n"),
        ("Roads, 2024\n\nFrom;To\n", "{};{}\n"),
        ("sep=:\nsource:target\n", "{}:{}\n"),
        ("node_1,node_2\n", "{},{}\n"),
        ("origin\tdestination\n", "{}\t{}\n"),
        ("Id,Target,Type,Source\n", "{i},{1},Undirected,{0}\n"),
        ("fid,start,end\n", "{i},{},{}\n"),
        (",0,1\n", "{i},{},{}\n"),
        ("id,from_city,to_city\n", "{i},{},{}\n"),
        ("Node B;Node A;km\n", "{1};{0};{i}\n"),
        ("gene1,gene2,start,end\n", "{},{},{i},9\n"),
        ('"","V1","V2"\n', '"{i}","{}","{}"\n'),
    ],
)
def test_layouts_give_the_same_graph(read, above, row, edges):
    assert pairs(read(above + table(row, edges))) == edges


@pytest.mark.parametrize("edges", [NUMBERS, NAMES])
@pytest.mark.parametrize(
    ("above", "row", "name"),
    [
        ("", "{} {}  {w}\n", "weight"),
        ("", "{},{},{w},99\n", "3"),
        ("", "{},{},99,{w}\n", "column 4"),
        ("", "{} {} {{'km': np.float64({w}), 'by': 'a b'}}\n", "km"),
        ("town,next,KM\n", "{},{},{w}\n", "km"),
        ("km\tsource\ttarget\n", "{w}\t{}\t{}\n", "km"),
        ("a,b,km\n", "{},{},{w}\n", "km"),
        ("weight\tnode2\tnode1\n", "{w}\t{1}\t{0}\n", "weight"),
        ("# source target km\n", "{} {} {w}\n", "km"),
    ],
)
def test_weights(read, above, row, name, edges):
    graph = read(above + table(row, edges), weight=name)
    assert (pairs(graph), graph.edge_data[name].tolist()) == (edges, WEIGHTS)


@pytest.mark.parametrize("row", ["{};{};{w}\n", "{} {} {w}\n", "{}\t{}\t{w}\n"])
def test_decimal_commas(read, row):
    graph = read(table(row).replace(".", ","), weight="weight")
    assert (pairs(graph), graph.edge_data["weight"].tolist()) == (NUMBERS, WEIGHTS)


@pytest.mark.parametrize(
    "labels",
    [
        ("01", "1", "001", "10"),
        ("3", "٣", "4", "٤"),
        ("1" * 30, "1" * 31, "1", "2"),
        ("NA", "nan", "None", "null"),
        ("a", "A", "b", "B"),
        ("n1", "n2", "n3", "n4"),
        ("u", "v", "w", "x"),
    ],
)
def test_labels_stay_text(read, labels):
    assert read("{0} {1}\n{1} {2}\n{2} {3}\n{3} {0}\n".format(*labels)).labels == labels


def test_both_encodings_of_an_accent_name_one_node(read):
    first, rest = table("{},{}\n", NAMES).split("\n", 1)
    assert pairs(read(unicodedata.normalize("NFD", first) + "\n" + rest)) == NAMES


@quick
@given(
    st.lists(st.text('ab ,;|"\n\t#é{', max_size=6), min_size=3, max_size=6),
    st.sampled_from(",;\t"),
)
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, middles, separator):
    labels = [f"x{middle}{i}" for i, middle in enumerate(middles)]
    edges = list(nx.utils.pairwise(labels))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([("source", "target"), *edges])
    path = tmp_path_factory.mktemp("csv") / "graph.csv"
    path.write_bytes(text.getvalue().encode())
    assert pairs(jaxmc.read_graph(path)) == edges


@pytest.mark.parametrize("label", ["{}", "n{}", "station no. {}"])
def test_a_long_list_keeps_its_order_and_its_line_numbers(read, label):
    ends = np.random.default_rng(0).integers(0, 9000, (20_000, 2)) * 7
    edges = [(label.format(u), label.format(v)) for u, v in ends]
    text = "".join(f"{u},{v}\n" for u, v in edges)
    assert pairs(read(text, multigraph=True, header=False)) == edges
    with pytest.raises(jaxmc.InputError, match="line 20001: expected 2 fields"):
        read(text + "1\n")


def test_header_options(read):
    text = "from to\nto be\nbe from\n"
    assert (read(text).num_edges, read(text, header=False).num_edges) == (2, 3)
    assert pairs(read("4 4\n" + table("{} {}\n"), header=True)) == NUMBERS
    with pytest.raises(jaxmc.InputError, match="line 1: expected 2 fields"):
        read("4\n" + table("{} {}\n"), header=True)


@pytest.mark.parametrize("columns", [("y", "X"), (4, 2), ["4", "x"]])
def test_an_option_names_the_columns(read, columns):
    graph = read("n,x,km,y\n" + table("{i},{1},{w},{0}\n"), columns=columns, weight="km")
    assert (pairs(graph), graph.edge_data["km"].tolist()) == (NUMBERS, WEIGHTS)


@pytest.mark.parametrize("columns", [("x", "z"), (1, 1), (0, 1), "xy", ["x"]])
def test_bad_columns_are_refused(read, columns):
    with pytest.raises(jaxmc.InputError, match=r"two .*(columns|names)"):
        read("x,y\n1,2\n", columns=columns)


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("a,b,km\n1,2,5\n2,3,1\n3,1,2\n", "12 23 31"),
        ("a,b,km\na,b,5\nb,c,1\n", "ab bc"),
        ("0 1 1\n1 2 2\n2 0 3\n", "01 12 20"),
        ("1 2 10\n2 3 20\n3 4 30\n4 1 40\n", "12 23 34 41"),
        ("0,1\n1,2\n2,3\n", "01 12 23"),
        ("a b\nc d\nd e\n", "ab cd de"),
        (",0,1\n0,0,1\n1,1,2\n", "01 12"),
        (",0,1,2\n0,0,1,5\n1,1,2,6\n2,2,0,7\n", "01 12 20"),
        ("% sym signed\n1 2 -1\n2 3 1\n", "12 23"),
    ],
)
def test_small_tables_with_one_likely_reading(read, text, edges):
    assert " ".join(u + v for u, v in pairs(read(text))) == edges


def test_konect_numbers_the_sides_of_a_bipartite_graph_apart(read):
    assert pairs(read("% bip unweighted\n1 1\n2 1\n")) == [
        ("left 1", "right 1"),
        ("left 2", "right 1"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no edges"),
        ("source,target\n", "only a header"),
        ("1 2\n3\n2 3\n", "line 2: expected 2 fields"),
        ("1\n1 2\n2 3\n", "line 1: expected 2 fields"),
        ("1,2\n2;3\n3,1\n", "line 2: expected 2 fields separated by ','"),
        ("1:2\n2:3\n", "line 1: expected 2 fields"),
        ("1 2 5\n2 3\n3 1 5\n", "line 2: expected 3 fields"),
        ("town,next,km\na,1\nb,c,2\nc,d,3\n", "line 2: expected 3 fields"),
        ("a,b\nb,\nb,c\n", "line 2: one of the edge's two labels is empty"),
        ('a,b\nb,"c\nc,a\n', "line 2: a quote"),
        ("a -> b\nb -> c\n", "line 1: '->' is not a label"),
        ("(1, 2)\n(2, 3)\n", "line 1: .* is not a label"),
        ("1: 2\n2: 3\n", "line 1: '1:' is not a label"),
        ("1 2 {'w': open('x')}\n", "line 1: .* plain values"),
        ("New York Boston\nBoston Salem\nSalem Lynn\n", "line 1: .* neither a title nor an edge"),
        ("a b\n#c a\nb c\n", "line 2: .* an edge or a comment"),
        ("Graph 1\n1 2\n2 3\n3 1\n", "line 1: .*--header or --no-header"),
        ("My friends\n\nal bo\nbo cy\ncy al\n", "line 1: .*--header or --no-header"),
        ("4 3\n0 1\n1 2\n2 5\n", "line 1: .* count the nodes and edges"),
        ("source,target\n1,2\nsource,target\n2,3\n", "line 3: this repeats the header"),
        ("a binds b\nb binds c\n", "which two columns"),
        ("id,x,y\n1,1,2\n2,2,3\n3,3,1\n4,3,4\n", "which two columns"),
        ("1,2,3\n2,3,4\n3,4,1\n4,1,2\n5,1,3\n", "which two columns.*--columns"),
        ("OBJECTID,x,y\n17,1,2\n9,2,3\n40,3,1\n8,3,4\n", "which two columns"),
        ("0 0 4\n1 1 3\n2 2 3\n3 2 4\n", "which two columns"),
        ("0 1 2\n1 2 0\n", "which two columns"),
        ("e1,al,bo\ne2,bo,cy\ne3,cy,al\n", "which two columns"),
        ("0.5,1,2\n0.5,2,3\n1.5,3,1\n2,3,4\n", "which two columns"),
        ("person,friend,start,end\nal,bo,1,2\nbo,cy,2,3\n", "which two columns"),
        ("gene1,gene2,from,to\nal,bo,1,2\nbo,cy,2,3\n", "which two columns"),
        ("al bo cy\nbo al di\ncy al di\ndi bo cy\n", "which two columns"),
        ("0 1 3 2\n1 2\n2 3 4\n3 4\n4\n", "--format adjlist"),
        ("person,friend\nal,bo\nbo,cy\n", "line 1: .*--header or --no-header"),
        ("0,1\n10,11\n11,12\n", "line 1: .*--header or --no-header"),
        ("0,1\n1,2\n2,3\n3,1\n", "line 1: .*--header or --no-header"),
        ("0,1,2\nal,bo,5\nbo,cy,7\n", "line 1: .*--header or --no-header"),
        ("a,b,far\nb,c,2\nc,a,1\n", "line 1: .*--header or --no-header"),
        ("% sym dynamic\n1 2 +1 10\n1 3 +1 12\n1 3 -1 13\n", "line 4: .* removes an edge"),
        ("# al\nbo 1\ncy 2\n# bo\ncy 4\n", "line 4: .* LGL"),
        ("5 4\n2 3 4 5\n1 2\n1 2\n", "--format metis"),
    ],
)
def test_what_cannot_be_told_is_refused(read, text, cause):
    with pytest.raises(jaxmc.InputError, match=rf"graph\.txt: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("1 2\n2 3\n3 4\nTotal 3\n", "'Total' on line 4"),
        ("Bern,Sion\nSion,BERN\n", "'Bern' and 'BERN' look alike"),
        ("1,2\n2.0,3\n", "'2' and '2.0' look alike"),
    ],
)
def test_what_looks_like_a_slip_gets_a_warning(read, text, doubt):
    with pytest.warns(UserWarning, match=doubt):
        assert read(text).num_edges == text.count("\n")
