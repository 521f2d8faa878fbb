"""Graphs in the files of SciPy, NetworkX, MATLAB, PyG and GRB."""

import csv
import gzip
import json
import pickle
import re
import struct
import tempfile
from contextlib import chdir
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse

import graphrobust
from graphrobust import InputError
from tests.data.support import SETS, features, write_rows
from tests.helpers import cli

KEEP = "directions,weights"
WRITERS = {
    "graphml": nx.write_graphml,
    "graphml.gz": nx.write_graphml,
    "gexf": nx.write_gexf,
    "xml": lambda graph, path: nx.write_graphml_xml(graph, path, named_key_ids=True),
    "gml": nx.write_gml,
    "net": nx.write_pajek,
}
GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def weighted(graph):
    """The matrix of the kept weights, with parallel arcs summed."""
    arcs = graph.arcs
    return sparse.coo_array((arcs.weights, tuple(arcs.index)), (graph.num_nodes,) * 2).toarray()


def arcs_of(graph):
    return sorted((graph.node_ids[u], graph.node_ids[v]) for u, v in graph.arcs.index.T)


def labels_of(graph):
    return [graph.class_names[label] for label in graph.y]


def read(source=None, ids=range(4), **options):
    ids = list(ids)
    split = {"train": ids[:2], "val": ids[2:3], "test": ids[3:]}
    return graphrobust.generate(source, **{"split": split, **options})


def random_graph(seed, nodes, directed):
    """Weights, features and labels. The last node may have no edge."""
    rng = np.random.default_rng(seed)
    weights = rng.choice([0, 0, 0, 1, 2.5, -3, 2**-17], (nodes, nodes))
    weights[0, 1], weights[1, 0] = 1, 2
    if not directed:
        weights = np.triu(weights) + np.triu(weights, 1).T
    weights[-1] = weights[:, -1] = weights[-1] * rng.integers(2)
    x = rng.choice([0, 0, 1, -0.25, 1024], (nodes, 3))
    return weights, x, np.resize(rng.choice([0, 1, 2, 7], 2, replace=False), nodes)


seeds = st.integers(0, 2**32)
awkward = st.text("aZé07 ,;'#%&<[]*\\=", min_size=1, max_size=6).map("n{}n".format)


@settings(max_examples=90)
@given(
    seeds,
    st.lists(awkward, min_size=4, max_size=9, unique=True),
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.sampled_from(list(WRITERS)),
    st.booleans(),
)
def test_what_networkx_writes_comes_back(seed, words, kind, suffix, numbered):
    weights, x, y = random_graph(seed, len(words), kind().is_directed())
    ids = np.random.default_rng(seed).permutation(len(words)).tolist() if numbered else words
    network = kind()
    as_written = str if suffix == "net" else lambda value: value  # Pajek holds only text
    for node, row, label, note in zip(ids, x.tolist(), y.tolist(), words, strict=True):
        own = {"class": label, "note": note, **{f"f{k}": value for k, value in enumerate(row)}}
        network.add_node(node, **{key: as_written(value) for key, value in own.items()})
    parts = 2 if network.is_multigraph() else 1
    for u, v in zip(
        *np.nonzero(weights if network.is_directed() else np.triu(weights)), strict=True
    ):
        for _ in range(parts):
            network.add_edge(ids[u], ids[v], weight=float(weights[u, v]) / parts, memo=words[u])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"g.{suffix}")
        WRITERS[suffix](network, str(path))
        graph = read(path, ids, keep=KEEP, ignore_columns="note")
    assert graph.node_ids == list(map(str, ids)) and labels_of(graph) == list(map(str, y))
    assert graph.directed == network.is_directed() and (weighted(graph) == weights).all()
    assert features(graph) == {f"f{k}": x[:, k].tolist() for k in range(3)}


@settings(max_examples=60)
@given(
    seeds,
    st.integers(4, 9),
    st.booleans(),
    st.sampled_from([np.asarray, sparse.csr_array, sparse.coo_array]),
    st.sampled_from([{}, {"do_compression": True}, {"oned_as": "column"}, {"format": "4"}]),
    st.sampled_from(["Network Attributes Label", "homo features label", "A X gnd"]),
)
def test_what_scipy_writes_for_matlab_comes_back(seed, nodes, directed, form, options, keys):
    weights, x, y = random_graph(seed, nodes, directed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "g.mat")
        io.savemat(
            path, dict(zip(keys.split(), [form(weights), form(x), y], strict=True)), **options
        )
        graph = read(path, range(nodes), keep=KEEP)
    assert (weighted(graph) == weights).all() and (dense(graph.x) == x).all()
    assert labels_of(graph) == list(map(str, y))


@settings(max_examples=60)
@given(
    seeds,
    st.integers(4, 9),
    st.booleans(),
    st.sampled_from([np.asarray, sparse.csr_array, sparse.coo_array]),
    st.sampled_from([{}, {"symmetry": "general"}, {"comment": "1 2 3\né"}, {"precision": 17}]),
    st.sampled_from([None, 0, 1]),
)
def test_what_scipy_writes_as_matrix_market_comes_back(seed, nodes, directed, form, options, first):
    """Beside a label file, or a table whose ids count from `first` in a random order."""
    weights, x, y = random_graph(seed, nodes, directed)
    order = np.arange(nodes) if first is None else np.random.default_rng(seed).permutation(nodes)
    ids = order + (first or 0)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, matrix in {"a": form(weights), "x": form(x), "y": y[:, None]}.items():
            io.mmwrite(f"{name}.mtx", matrix, **options)
        write_rows("nodes.csv", [["id", "label"], *zip(ids, y[order], strict=True)])
        files = {"label_file": "y.mtx", "feature_file": "x.mtx"}
        files = files if first is None else {"node_table": "nodes.csv"}
        graph = read(None, ids, edges="a.mtx", keep=KEEP, **files)
    assert (weighted(graph) == weights[order][:, order]).all()
    assert labels_of(graph) == list(map(str, y[order]))
    assert first is not None or (dense(graph.x) == x).all()
    assert graph.directed == (directed or "symmetry" in options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("real general\n4 4 1\n1 2 1,5", "line 3"),
        ("integer general\n4 4 1\n1 2 1.5", "line 3"),
        ("pattern general\n4 4 1\n1 2 7", "line 3"),
        ("pattern general\n4 4 1\n0 2", "out of bounds"),
        ("pattern general\n4 4 9000000000\n1 2", "declares 9,000,000,000 entries and has 1"),
        ("pattern general\n2000000000 2000000000 1\n1 2", "past the limit"),
        ("pattern general\n5 5 1\n1 2", "5 nodes, and the labels are for 4"),
    ],
)
def test_matrix_market_that_scipy_would_misread_or_choke_on_is_refused(text, cause):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate {text}")
    np.save("y.npy", [0, 1, 0, 1])
    with pytest.raises(InputError, match=cause):
        read(edges="a.mtx", label_file="y.npy")


def test_pajek_with_a_partition_and_several_kinds_of_edges():
    Path("g.net").write_text(
        '*Network x\n% a note\n*Vertices 4\n1 "a b" 0.1 0.2 0.5 ic Red\n2 "c"\n'
        "*Arcs\n1 2 2.5\n*Edges\n2 3\n\n*Arcslist\n4 1 2\n"
    )
    Path("g.clu").write_text("*Vertices 4\n1\n2\n2\n1\n")
    graph = read(None, range(1, 5), edges="g.net", label_file="g.clu", keep=KEEP)
    assert weighted(graph).tolist() == [[0, 2.5, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 1, 0, 0]]
    assert labels_of(graph) == list("1221")


def test_pajeks_drawing_is_no_feature():
    lines = [f'{k} "v{k}" 0.{k} 0.2 0.5 box ic Red class {k % 2} age {k}\n' for k in range(1, 5)]
    Path("g.net").write_text("".join(["*Vertices 4\n", *lines, "*Edges\n1 2 c Blue\n"]))
    graph = read("g.net", np.arange(1.0, 5), id_column="id")
    assert features(graph) == {"age": [1, 2, 3, 4]} and labels_of(graph) == list("1010")


def test_json_of_features_goes_by_id_from_a_command_and_a_spec(without_figures):
    write_rows("nodes.csv", [["id", "label", "split"], *zip("abcd", "uvuv", SETS[2:], strict=True)])
    nx.write_gexf(nx.path_graph("dcba"), "edges.gexf")
    Path("x.json").write_text('{"d": [2, 0, 2], "c": [], "b": [1], "a": [0]}')
    made = cli("generate --edges edges.gexf --node-table nodes.csv --feature-file x.json").record
    graph = graphrobust.load(made["graph"])
    assert dense(graph.x).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]
    Path("spec.yaml").write_text(
        "datasets: [{edges: edges.gexf, node_table: nodes.csv, feature_file: x.json}]\n"
        "models: [{model: mlp, params: {epochs: 1}}]\nseeds: [1]\n"
    )
    graphrobust.run("spec.yaml", out="results")
    (stored,) = Path("results/graphs").glob("*.npz")
    assert graphrobust.load(stored).digest == graph.digest
    Path("x.json").write_text('{"d": [1], "c": [], "b": [1], "a": [0]}')
    files = {"edges": "edges.gexf", "node_table": "nodes.csv", "feature_file": "x.json"}
    assert graphrobust.generate(**files, like=graph).num_features == 3


def test_a_fraud_datasets_relations_labels_and_split():
    first, second = sparse.csc_array(np.eye(4, k=1)), sparse.csc_array(np.eye(4, k=2))
    sets = {"train_idx": [1, 2], "val_idx": [3], "test_idx": [4]}
    labels = {"Label": [0, 1, 1, 0], "Class": ["b", "aa", "b", "b"]}
    io.savemat(
        "g.mat", {"net_rur": first, "net_rtr": second, "X": np.ones((3, 4)), **labels, **sets}
    )
    graph = graphrobust.generate("g.mat")
    assert (graph.num_edges, graph.num_features, graph.y.tolist()) == (5, 3, [0, 1, 1, 0])
    assert (graph.split.train.tolist(), graph.split.test.tolist()) == ([0, 1], [3])
    assert labels_of(graphrobust.generate("g.mat", label_column="class")) == labels["Class"]
    io.savemat("g.mat", {"A": np.eye(5, k=1), "y": [0, 1, 0, 1, 0], **sets})
    with pytest.raises(InputError, match="first_node"):
        graphrobust.generate("g.mat")
    assert graphrobust.generate("g.mat", first_node=1).split.test.tolist() == [3]


@pytest.mark.parametrize("first", [0, 1])
def test_an_npz_with_pygs_keys(first):
    index = np.array([[0, 1, 2], [1, 2, 3]]) + first
    sets = {
        "train_idx": np.array([0, 1]) + first,
        "valid_idx": [2 + first],
        "test_idx": [3 + first],
    }
    x = np.arange(8.0).reshape(4, 2)
    np.savez("g.npz", edge_index=index, x=x, y=[2, 1, 1, 2], edge_weight=[5, 6, 7], **sets)
    graph = graphrobust.generate("g.npz", keep=KEEP)
    assert (weighted(graph) == np.diag([5, 6, 7], 1)).all() and (graph.x == x).all()
    assert labels_of(graph) == list("2112") and graph.node_ids[0] == str(first)
    assert [graph.split[phase].tolist() for phase in ("train", "val", "test")] == [[0, 1], [2], [3]]


def test_graphml_is_believed_on_defaults_directions_and_groups():
    Path("g.graphml").write_text(
        GRAPHML.format("""
        <key id="label" for="node"><default>a</default></key>
        <key id="k" for="all" attr.name="alerts" attr.type="int"><default>0</default></key>
        <graph edgedefault="undirected">
          <node id="0"/><node id="1"><data key="label">b</data><data key="k">7</data></node>
          <node id="2"><graph edgedefault="directed">
            <node id="3"/><edge source="3" target="2"/>
          </graph></node>
          <edge source="0" target="1"/><edge source="1" target="2" directed="true"/>
        </graph>""")
    )
    graph = read("g.graphml", keep="directions")
    assert features(graph) == {"alerts": [0, 7, 0, 0]} and labels_of(graph) == list("abaa")
    assert arcs_of(graph) == [("0", "1"), ("1", "0"), ("1", "2"), ("3", "2")]


def test_gexf_as_gephi_writes_it():
    nodes = "".join(
        f'<node id="{k}" label="Person {k}"><viz:size value="{k}"/>'
        f'<attvalues><attvalue for="c" value="{k % 2}"/></attvalues></node>'
        for k in range(4)
    )
    Path("g.gexf").write_text(f"""
        <gexf xmlns="http://www.gexf.net/1.2draft" xmlns:viz="http://www.gexf.net/1.2draft/viz">
        <graph><attributes class="node">
          <attribute id="c" title="label" type="integer"/>
          <attribute id="d" title="age" type="float"><default>3</default></attribute>
        </attributes><nodes>{nodes}</nodes><edges>
          <edge source="0" target="1" type="directed"/><edge source="2" target="3"/>
        </edges></graph></gexf>""")
    graph = read("g.gexf", keep="directions")
    assert labels_of(graph) == list("0101") and features(graph) == {"age": [3] * 4}
    assert arcs_of(graph) == [("0", "1"), ("2", "3"), ("3", "2")]


def test_gml_as_other_programs_write_it():
    nodes = "".join(
        f'node [ id {k} label "é{k}e5" value {k % 2} p {k}e-1 graphics [ x 1.0 ] ]\r\n'
        for k in range(1, 5)
    )
    edges = "edge [ source 1 target 2 value 3 ]\r\n" * 2
    text = f'Creator "x"\r\ngraph\r\n[\r\ndirected 1\r\n{nodes}{edges}]'
    Path("g.gml").write_bytes(text.encode("utf-8-sig"))
    graph = read("g.gml", range(1, 5), keep=KEEP, id_column="id")
    assert labels_of(graph) == list("1010") and weighted(graph)[0, 1] == 6
    assert features(graph) == {"p": pytest.approx([0.1, 0.2, 0.3, 0.4])}
    assert read("g.gml", [f"é{k}e5" for k in range(1, 5)]).node_ids[0] == "é1e5"


def _mat_with_rows(rows):
    io.savemat("g.mat", {"A": sparse.csc_array((77, 4)), "y": [0, 1, 0, 1]})
    sizes = (struct.pack("<ii", count, 4) for count in (77, rows))
    return Path("g.mat").read_bytes().replace(*sizes)


def _mat(**variables):
    io.savemat("g.mat", {"A": np.eye(4), **variables})
    return Path("g.mat").read_bytes()


def _defaults(keys, nodes, kind):
    key = '<key id="k{0}" for="node" attr.name="k{0}" attr.type="{1}"><default>{2}</default></key>'
    declared = "".join(key.format(k, kind, "0" if kind == "int" else "a") for k in range(keys))
    listed = "".join(f'<node id="{k}"/>' for k in range(nodes))
    return GRAPHML.format(f"{declared.replace('k0', 'label')}<graph>{listed}</graph>")


REFUSED = {
    "numbers.graphml": (lambda: _defaults(15_000, 15_000, "int"), "past the limit"),
    "texts.graphml": (lambda: _defaults(1000, 3000, "string"), "past the limit"),
    "deep.gml": (lambda: "graph [ " + "a [ " * 5000 + "]" * 5001, "nested too deeply"),
    "digits.gml": (lambda: f"graph [ node [ id {'9' * 6000} ] ]", "not valid GML"),
    "vertices.net": (lambda: "*Vertices 2000000000\n*Edges\n1 2\n", "past the limit"),
    "word.net": (lambda: "*Vertices 1\n1 " + "a" * 10**6, "past the limit"),
    "end.net": (lambda: "*Vertices 2\n*Edges\n0 1\n", "line 3 does not join"),
    "weight.net": (lambda: "*Vertices 2\n*Edges\n1 2 1,5\n", "line 3 has the weight"),
    "shape.mat": (lambda: _mat_with_rows(2 * 10**9), "past the limit"),
    "several.mat": (lambda: _mat(group=sparse.csc_array(np.ones((4, 3)))), "multi-label"),
    "struct.mat": (lambda: _mat(label={"a": 1}), "is a struct"),
    "cut.mat": (lambda: _mat(y=[0, 1, 0, 1])[:-9], "damaged"),
    "hdf5.mat": (lambda: b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400), "-v7"),
    "pickled.gml": (lambda: gzip.compress(pickle.dumps({})), "is a pickle"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_is_wrong_or_past_a_limit_is_refused_for_its_cause(name):
    make, cause = REFUSED[name]
    content = make()
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause):
        graphrobust.generate(name)


@pytest.mark.parametrize(
    ("train", "cause"),
    [("9" * 6000, "6,000 digits"), ("[" * 5000, "too deeply"), ('0], "train": [1', "twice")],
    ids=["digits", "nesting", "repeated"],
)
def test_json_that_is_wrong_or_past_a_limit_is_refused_for_its_cause(small, train, cause):
    Path("split.json").write_text(f'{{"train": [{train}], "val": [2], "test": [3]}}')
    with pytest.raises(InputError, match=cause):
        graphrobust.generate(small, split="split.json")


def real(datasets, name):
    if not (datasets / name).exists():
        pytest.skip(f"needs {name}")
    return datasets / name


def test_blogcatalog_is_what_scipy_reads(datasets):
    path = real(datasets, "other/BlogCatalog.mat")
    graph, stored = graphrobust.generate(path), io.loadmat(path)
    assert (graph.adjacency != stored["Network"]).nnz == (graph.x != stored["Attributes"]).nnz == 0
    assert graph.class_names == list("123456") and (graph.y + 1 == stored["Label"][:, 0]).all()


def test_polbooks_is_what_its_text_says(datasets):
    path = real(datasets, "other/polbooks.gml")
    graph, text = graphrobust.generate(path), path.read_text()
    assert graph.node_ids == re.findall('label "(.*)"', text) and graph.num_features == 0
    assert labels_of(graph) == re.findall('value "(.*)"', text)
    pairs = re.findall(r"source (\d+)\s+target (\d+)", text)
    found = zip(*sparse.triu(graph.adjacency).nonzero(), strict=True)
    assert set(found) == {tuple(sorted(map(int, pair))) for pair in pairs} and len(pairs) == 441


def test_musaes_twitch_files_are_what_csv_and_json_read(datasets):
    names = {"edges": "_edges.csv", "node_table": "_target.csv", "feature_file": ".json"}
    files = {key: real(datasets, f"other/PTBR{name}") for key, name in names.items()}
    graph = graphrobust.generate(**files, label_column="mature", feature_columns=[])
    rows = list(csv.DictReader(files["node_table"].read_text().splitlines()))
    assert graph.node_ids == [row["new_id"] for row in rows]
    assert labels_of(graph) == [row["mature"] for row in rows]
    ones = json.loads(files["feature_file"].read_text())
    found = [np.flatnonzero(row == 1).tolist() for row in dense(graph.x)]
    assert found == [sorted(set(ones[node])) for node in graph.node_ids]
    ids = np.array(graph.node_ids, int)
    pairs = np.loadtxt(files["edges"], int, delimiter=",", skiprows=1)
    found = np.stack(sparse.triu(graph.adjacency).nonzero(), axis=1)
    assert set(map(frozenset, ids[found].tolist())) == set(map(frozenset, pairs.tolist()))


def test_tolokers_is_what_numpy_reads(datasets):
    stored = np.load(real(datasets, "heterophilous-graphs/tolokers.npz"))
    graph = graphrobust.generate("tolokers", split="public:4")
    assert (dense(graph.x) == stored["node_features"]).all() and graph.has(stored["edges"]).all()
    assert (graph.y == stored["node_labels"]).all()
    assert graph.split.test.tolist() == np.flatnonzero(stored["test_masks"][4]).tolist()


def test_grbs_folder_and_its_name_give_what_numpy_reads(datasets):
    folder = real(datasets, "grb/grb-cora")
    x, y = (np.load(folder / f"{name}.npz")["data"] for name in ("features", "labels"))
    index = np.load(folder / "index.npz")
    for graph in (graphrobust.generate(folder, seed=3), graphrobust.generate("grb-cora", seed=2)):
        assert (graph.adjacency != sparse.load_npz(folder / "adj.npz")).nnz == 0
        assert (graph.x == x).all() and (graph.y == y).all()
        for phase in ("train", "val", "test"):
            assert set(graph.split[phase]) == set(index[f"index_{phase}"])
    hard = graphrobust.generate("grb-cora", split="public:3").split.test
    assert set(hard) == set(index["index_test_hard"])
