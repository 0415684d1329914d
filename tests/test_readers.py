"""Each format, what a file means, and `jaxmc info`."""

import gzip
import io
import json
import math
import tracemalloc
from functools import partial
from pathlib import Path

import networkx as nx
import pytest
import scipy.io
from support import pairs, strict_json

import jaxmc

# One graph in every format: a weighted triangle, and a fourth node on its own.
TRIANGLE = {("1", "2"): 5, ("1", "3"): 1, ("2", "3"): 2}
FILES = {
    "a.mtx": "%%MatrixMarket matrix coordinate real symmetric\n% x\n4 4 3\n2 1 5\n3 1 +1\n3 2 2\n",
    "b.mtx": "%MatrixMarket matrix array integer general\n4 4\n" + "\n".join("0510502012000000"),
    "a.net": "% x\n*Vertices 4\n*Arcs\n*Edges\n1 2 5\n1 3 c Blue\n2 3 2\n",
    "c.net": '*Vertices 4\n1 "1" [1-*]\n*Edges\n1 2 5 [2]\n1 3 [1-3]\n2 3 2\n',
    "b.net": '*Network x\n*Vertices 4\n1 "1" 0 1\n*Arcs\n1 2 5\n2 1 5\n*Edges :2\n1 3\n2: 2 3 2\n',
    "a.paj": "*Vertices 4\n*Matrix\n0 5 1 0\n5 0 2 0\n1 2 0 0\n0 0 0 0\n*Vector\n*Vertices 4\n7\n",
    "a.graph": "% x\n4 3 1\n2 5 3 1\n1 5 3 2\n1 1 2 2\n\n",
    "a.metis": "4 3 011 2\n7 8 2 5 3 1\n7 8 1 5 3 2\n7 8 1 1 2 2\n7 8\n",
    "a.gr": "c x\np sp 4 6\na 1 2 5\na 2 1 5\na 1 3 1\na 3 1 1\na 2 3 2\na 3 2 2\n",
    "a.col": "p edge 4 3\nn 1 7\ne 1 2 5\ne 1 3 1\ne 2 3 2\n",
    "a.gml": """Creator "x"
        graph
        [
          node [ id 1 ] node [ id 2 ] node [ id 7 label "3" ] node [ id 4 ]
          edge [ source 1 target 2 weight 5 ] edge [ source 2 target 1 weight 5 ]
          edge [ source 1 target 7 weight 1 ] edge [ source 2 target 7 weight 2.0 ]
        ]""",
    "a.graphml": """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="w" for="edge" attr.name="weight" attr.type="string"><default>1</default></key>
        <graph edgedefault="undirected">
          <node id="1"/><node id="2"/><node id="3"/><node id="4"/>
          <edge id="0" source="1" target="2"><data key="w">5</data></edge>
          <edge id="0" source="1" target="3"/>
          <edge id="0" source="2" target="3"><data key="w">2</data></edge>
        </graph></graphml>""",
    "d3.json": """{"nodes": [{"name": "1"}, {"name": "2"}, {"name": "3"}, {"name": "4"}],
        "links": [{"source": 0, "target": 1, "weight": 5}, {"source": 0, "target": 2, "weight": 1},
                  {"source": 1, "target": 2, "weight": 2}]}""",
    "gerry.json": """{"directed": false, "nodes": [{"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}],
        "adjacency": [[{"id": 2, "weight": 5}, {"id": 3, "weight": 1}],
                      [{"id": 1, "weight": 5.000000000001}, {"id": 3, "weight": 2}],
                      [{"id": 1, "weight": 1}, {"id": 2, "weight": 2}], []]}""",
}
SAVED = {
    "as it is": str.encode,
    "on Windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "in capitals": lambda text: text.upper().replace("FALSE", "false").encode(),
    "with blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


def weights(graph):
    ends = (tuple(sorted(pair)) for pair in pairs(graph))
    return dict(zip(ends, graph.edge_data["weight"].tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "saved"),
    # In METIS a blank line is a node, so more of them cannot be told from a node alone.
    [(n, s) for n in FILES for s in SAVED if (n, s) != ("a.graph", "with blank lines")],
)
def test_every_format_gives_the_same_graph(read, name, saved):
    graph = read(SAVED[saved](FILES[name]), name, weight="weight")
    assert (graph.labels, weights(graph)) == (("1", "2", "3", "4"), TRIANGLE)


@pytest.mark.parametrize("name", FILES)
def test_standard_input(monkeypatch, name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILES[name].encode())))
    format = "metis" if name in ("a.graph", "a.metis") else None  # its contents do not tell
    assert weights(jaxmc.read_graph("-", weight="weight", format=format)) == TRIANGLE


def write_json(convert):
    return lambda graph, path: path.write_text(json.dumps(convert(graph)))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
@pytest.mark.parametrize(
    "write",
    [
        nx.write_edgelist,
        nx.write_weighted_edgelist,
        nx.write_gml,
        nx.write_graphml,
        nx.write_pajek,
        write_json(nx.node_link_data),
        write_json(nx.adjacency_data),
    ],
)
def test_what_networkx_writes_comes_back(tmp_path, write, kind):
    edges = [("Bâle", "R&D", 1.5), ("R&D", "Bâle", 2.5), ("R&D", "07", 3.0), ("07", "07", 4.0)]
    theirs = kind()
    theirs.add_weighted_edges_from(edges)
    write(theirs, tmp_path / "graph")
    ours = jaxmc.read_graph(tmp_path / "graph", directed=theirs.is_directed(), multigraph=True)
    assert ours.labels == tuple(theirs)
    assert pairs(ours) == list(theirs.edges())
    assert ours.edge_data["weight"].tolist() == [w for *_, w in theirs.edges(data="weight")]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (nx.write_gexf, "graph"),
        (nx.write_graph6, "graph"),
        (nx.write_sparse6, "graph"),
        (nx.write_adjlist, "graph"),
        (partial(nx.write_graph6, header=False), "graph.g6"),
        (partial(nx.write_sparse6, header=False), "graph.s6"),
    ],
)
def test_formats_that_networkx_reads(tmp_path, write, name):
    theirs = nx.Graph(nx.karate_club_graph().edges)
    theirs = nx.convert_node_labels_to_integers(nx.disjoint_union(theirs, nx.empty_graph(1)))
    write(theirs, tmp_path / name)
    ours = jaxmc.read_graph(tmp_path / name)
    assert sorted(map(int, ours.labels)) == list(range(35))
    assert sorted(sorted(map(int, x)) for x in pairs(ours)) == sorted(map(sorted, theirs.edges))


def test_gexf_has_labels_and_a_default_weight(tmp_path):
    theirs = nx.Graph([(0, 1, {"weight": 2.5}), (1, 2)])
    nx.set_node_attributes(theirs, dict(enumerate("abc")), "label")
    nx.write_gexf(theirs, tmp_path / "a.gexf")
    assert weights(jaxmc.read_graph(tmp_path / "a.gexf")) == {("a", "b"): 2.5, ("b", "c"): 1}


def test_adjacency_lists_as_people_type_them(read):
    graph = read("a: b, c  # both\n\nb: a, c\nd:\n", format="adjlist")
    assert (graph.labels, graph.num_edges) == (tuple("abcd"), 3)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "UTF-16"])
def test_xml_is_in_the_encoding_that_it_declares(read, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?><graphml><graph><node id="Zürich"/>'
    assert read(f"{text}</graph></graphml>".encode(encoding)).labels == ("Zürich",)


def test_what_scipy_writes_comes_back(tmp_path):
    matrix = nx.to_scipy_sparse_array(nx.karate_club_graph())
    for symmetry in "general", "symmetric":
        scipy.io.mmwrite(tmp_path / "club.mtx", matrix, symmetry=symmetry)
        graph = jaxmc.read_graph(tmp_path / "club.mtx")
        assert graph.num_edges == 78
        assert (matrix[*graph.edges.T] == graph.edge_data["weight"]).all()


def test_node_attributes_keep_codes_as_text(read):
    nodes = [{"id": 0, "ID": "06", "people": 9, "x": "+1.5"}, {"id": 1, "ID": "12", "people": 4}]
    data = read(json.dumps({"nodes": nodes, "edges": []})).node_data
    assert {name: column.tolist() for name, column in data.items()} == {
        "ID": ["06", "12"],
        "people": [9, 4],
        "x": [1.5, None],
    }
    drawn = read("graph [ node [ id 0 graphics [ x 3 y 4 w 9 ] ] ]").node_data
    assert {name: column.tolist() for name, column in drawn.items()} == {"x": [3], "y": [4]}


def test_nodes_that_share_a_label_stay_apart(read):
    graph = read('*Vertices 3\n1 "Old Bank"\n2 "Old Bank"\n*Edgeslist\n3 1 2\n')
    assert pairs(graph) == [("3", "Old Bank (1)"), ("3", "Old Bank (2)")]


ROWS = "a b 1\nb a 3\na b 2\nb c 4\nd d 5\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"combine": "sum"}, "ab6 bc4"),
        ({"combine": "min"}, "ab1 bc4"),
        ({"combine": "max"}, "ab3 bc4"),
        ({"combine": "sum", "directed": True}, "ab3 ba3 bc4"),
        ({"multigraph": True}, "ab1 ba3 ab2 bc4 dd5"),
    ],
)
def test_merging(read, options, expected):
    graph = read(ROWS, weight="weight", **options)
    rows = zip(pairs(graph), graph.edge_data["weight"], strict=True)
    assert " ".join(f"{u}{v}{w}" for (u, v), w in rows) == expected
    assert graph.labels == tuple("abcd")


def test_weights_that_differ_matter_only_when_they_are_used(read):
    graph = read(ROWS, largest_component=True)
    assert (graph.labels, jaxmc.count_trees(graph)) == (tuple("abc"), 1)
    with pytest.raises(jaxmc.InputError, match="combine"):
        jaxmc.log_count_trees(graph, weight="weight")
    with pytest.raises(jaxmc.InputError, match=r"line 2: .* 3 here and 1 .*--combine"):
        read(ROWS, weight="weight")


@pytest.mark.parametrize(
    "text",
    [
        "# Directed graph\n1 2\n",
        "% asym unweighted\n1 2\n",
        "Source,Target,Type\n1,2,Directed\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n",
        "*Vertices 2\n*Arcs\n1 2\n",
        ",1,2\n1,0,1\n2,0,0\n",
        '<graphml><graph edgedefault="undirected"><node id="1"><graph edgedefault="directed">'
        '<node id="2"/><edge source="1" target="2"/></graph></node></graph></graphml>',
        "p sp 2 1\na 1 2\n",
        "graph [ directed 1 node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] ]",
        '{"directed": true, "links": [{"source": "1", "target": "2"}]}',
    ],
)
def test_a_file_that_says_it_is_directed_needs_a_choice(read, text):
    with pytest.raises(jaxmc.InputError, match=r"--directed .* --undirected"):
        read(text)
    for directed in True, False:
        graph = read(text, directed=directed)
        assert (graph.directed, pairs(graph)) == (directed, [("1", "2")])


def test_among_arcs_an_edge_goes_both_ways(read):
    graph = read("*Vertices 3\n*Arcs\n1 2\n*Edges\n2 3\n", directed=True)
    assert pairs(graph) == [("1", "2"), ("2", "3"), ("3", "2")]


MTX = "%%MatrixMarket matrix coordinate real symmetric\n"


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.mtx", MTX + "3 3 2\n2 1 1\n4 1 1\n", "line 4"),
        ("a.mtx", MTX + "3 3 1\n2 1 1,5\n", "line 3: '2 1 1,5' is not an entry"),
        ("a.mtx", MTX + "3 3 2\n2 1 1\n", "Truncated"),
        ("a.mtx", MTX + "3 4 0\n", "square"),
        ("a.net", '*Vertices 2\n1 "a\n2 "b"\n', "line 2: the quote"),
        ("a.net", "*Vertices 2\n*Edges\n1 3\n", "line 3: .* from 1 to 2"),
        ("a.net", "*Vertices 2\n*Edgs\n", "line 2: unknown section"),
        ("a.paj", "*Vertices 2\n*Vector\n*Network b\n*Vertices 2\n", "line 4: a second network"),
        ("a.graph", "3 2\n2\n1 3\n1\n", "line 3: nodes 2 and 3 do not list each other"),
        ("a.graph", "2 1 1\n2 5\n1 6\n", "line 2: nodes 1 and 2 do not list each other"),
        ("a.graph", "2 1 1\n2 5\n1\n", "line 3: a weight"),
        ("a.graph", "2 5\n2\n1\n", "line 1: the header gives 5 edges"),
        ("a.graph", "1 2\n2 3\n3 1\n", "line 1: .*--format edges"),
        ("a.gr", "p sp 2 2\na 1 2 1\n", "line 1: the header gives 2 edges"),
        ("a.gr", "p sp 2 1\na 1 x 1\n", "line 2: expected a node number"),
        ("a.gml", "graph [\nnode [ id 1 ]\n", "line 1: this bracket"),
        ("a.gml", "graph [\nnode [ id 1 ]\nnode [ id 1 ]\n]", "line 3: .* declared twice"),
        ("a.gml", "graph [\nnode [ id 1 ]\nedge [ source 1 target 2 ]\n]", "line 3: .* not among"),
        ("a.graphml", "<graphml>\n<graph>\n</graphml>", "line 3: invalid XML"),
        ("a.graphml", "<graphml><graph>\n<node/></graph></graphml>", "line 2: this node has no id"),
        ("a.graphml", '<!DOCTYPE g [<!ENTITY a "b">]><graphml/>', "line 1: XML entity"),
        ("a.json", '{"nodes": [],\n"links": [,]}', "line 2: invalid JSON"),
        ("a.json", '{"nodes": [1], "links": [{"source": 1}]}', 'no "target"'),
        ("a.json", '{"type": "FeatureCollection"}', "GeoJSON"),
        ("a.txt", "strict graph {\na -- b;\n}", "DOT"),
        ("a.txt", "dl n=3\ndata:\n", "UCINET"),
        ("a.xml", '<?xml version="1.0"?><osm/>', "'osm'"),
        ("a.tgf", "1 a\n2 b\n#\n1 2\n", "TGF"),
        ("a.xlsx", b"PK\x03\x04", "spreadsheet"),
        ("a.net", "*Vertices 3\n*Matrix\n0 1 0\n1 0 0\n", "line 4: .* cut short"),
        ("a.net", "*Vertices 2\n*Matrix\n0 1\n*Edges\n1 2\n", "line 4: .* 2 rows"),
        ("a.g6", "D|K\nD|K\n", "found 2"),
        ("a.g6", "D|", "invalid graph6"),
        ("a.adjlist", "a,b,c\n", "line 1: .* spaces"),
        ("a.gexf", '<gexf><graph><edges>\n<edge source="a"/></edges></graph></gexf>', "line 2"),
        ("a.graphml", '<?xml version="1.0" encoding="none"?><graphml/>', "encoding"),
        ("a.json", '{"points": []}', 'expected an object with "nodes"'),
        pytest.param("a.json", "[" * 10**5, "nested too deeply", id="deep"),
        ("a.csv", "a,b\nb,Genève\n".encode("cp1252"), "line 2: .*UTF-8"),
        ("a.csv", "a,b\n".encode("utf-16"), "line 1: .*UTF-8"),
        ("a.gz", gzip.compress(b"1 2\n", mtime=0)[:-5], "gzip data is damaged"),
    ],
)
def test_a_malformed_file_is_refused_by_name_line_and_cause(read, name, contents, cause):
    with pytest.raises(jaxmc.InputError, match=f"{name}: .*{cause}"):
        read(contents, name)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,1\nb,c,n/a\nc,a,2\n", "line 2: .* 'n/a'"),
        ("a,b,1\nb,c,\nc,a,2\n", "line 2: .* has no weight"),
        ("a;b;1,200\nb;c;3\n", "line 1: .* '1,200'"),
        ("a;b;980\nb;c;1.200\n", "line 2: .* '1.200', whose mark could be for thousands"),
        ("a;b;3\nb;c;1.200,5\n", "line 2: .* '1.200,5'"),
        ("source,target,km\na,b,1\n", "no attribute 'weight': choose from km"),
    ],
)
def test_a_bad_weight_is_named(read, text, cause):
    with pytest.raises(jaxmc.InputError, match=cause):
        read(text, weight="weight")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.net", "*Vertices 100000001\n"),
        ("a.gr", "p sp 5 200000001\n"),
        ("a.graph", "100000001 1\n"),
        ("a.s6", ":~~~~~~~~\n"),
        ("a.mtx", MTX + "5 5 200000001\n"),
    ],
)
def test_a_claim_past_the_limit_allocates_nothing(read, name, text):
    for good in "a.net", "a.mtx":  # so that imports are not counted
        read(FILES[good])
    read("D|K", "a.g6")
    tracemalloc.start()
    with pytest.raises(jaxmc.InputError, match="past the limit"):
        read(text, name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


def test_the_limit_on_length_holds_after_unzipping(read, monkeypatch):
    monkeypatch.setattr("jaxmc.graphs.readers.files.MAX_BYTES", 1000)
    with pytest.raises(jaxmc.InputError, match="past the limit of 1,000 bytes"):
        read(gzip.compress(b"1 2\n" * 1000))


ROADS = "from,to,km,toll,name\na,b,1,0,x\nb,a,1,9,x\nb,c,2,0,y\nc,a,3,0,z\nd,d,1,0,w\n"


def test_info(cli):
    Path("roads.csv").write_text(ROADS)
    fields = strict_json(cli("info", "roads.csv", "--json").out)
    assert (fields["nodes"], fields["edges"], fields["components"]) == (4, 3, 2)
    assert (fields["log_trees"], fields["weights"]) == (pytest.approx(math.log(3)), ["km"])
    assert set(fields) >= {"seed", "seconds", "backend", "version"}
    weighted = strict_json(cli("info", "roads.csv", "--weight", "km", "--json").out)
    assert weighted["log_trees"] == pytest.approx(math.log(11))
    text = cli("info", "roads.csv").out
    for said in "1 self-loop", "merged 1", "km, toll (with --combine)", "1.098612289":
        assert said in text


def test_the_command_line_names_columns(cli):
    Path("roads.csv").write_text(ROADS)
    assert "'name' and 'from'" in cli("info", "roads.csv", "--columns", "name,1").out


def test_info_says_why_it_has_no_count(cli, monkeypatch):
    Path("roads.csv").write_text(ROADS)
    assert "depends on the root" in cli("info", "roads.csv", "--directed").out
    monkeypatch.setattr("jaxmc.cli.graphs.COUNTED_EDGES", 2)
    assert strict_json(cli("info", "roads.csv", "--json").out)["log_trees"] is None


def test_other_commands_note_what_was_read_on_one_line(cli):
    Path("roads.csv").write_text(ROADS)
    result = cli("trees", "roads.csv", "--largest-component", "--json")
    assert (result.status, result.err.count("\n")) == (0, 1)
    for said in "3 nodes and 3 edges", "1 self-loop", "merged 1", "--weight could take km":
        assert said in result.err


@pytest.mark.parametrize("command", ["info", "trees", "paths"])
def test_a_malformed_line_ends_a_command_with_one_line(cli, command):
    Path("broken.txt").write_text("0 1\n2\n1 2\n")
    result = cli(command, "broken.txt")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert "broken.txt: line 2: expected 2 fields" in result.err


def test_a_refusal_passes_on_a_doubt_that_may_explain_it(cli):
    Path("friends.csv").write_text("al,bo\nbo,cy\nAl,di\n")
    result = cli("trees", "friends.csv")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "2 components" in result.err
    assert "look alike" in result.err
