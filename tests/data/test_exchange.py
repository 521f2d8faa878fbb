"""Export, the other ways in, splits, and perturbations made elsewhere."""

import csv
import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.attacks.methods.deeprobust import deeprobust
from graphrobust.graphs.base import Names
from tests.helpers import cli, graphs, random_graph, reordered

awkward_texts = st.text("07aZé =+-@#%'\",;|<&\t\n", min_size=1, max_size=5)
texts = awkward_texts | st.sampled_from(["id", "label", "source", "NULL"])


@given(
    graphs,
    st.lists(texts, min_size=14, max_size=14, unique=True),
    st.sampled_from(["csv", "tsv", "graphml", "npz"]),
)
@example(random_graph(nodes=6, density=1), [f"a\nb{k},c" for k in range(14)], "csv")
def test_export_then_import_is_lossless(graph, words, suffix):
    names = Names(words[: graph.num_nodes], words[: graph.num_classes], words[:5])
    graph = replace(graph, names=names)
    with tempfile.TemporaryDirectory() as folder:
        files = graphrobust.export(graph, Path(folder, f"g.{suffix}"))
        source = {"node_table": files[0], "edges": files[1]} if files[1:] else {"source": files[0]}
        back = graphrobust.generate(**source)
        for file in files if suffix == "csv" else ():
            with file.open(newline="") as opened:
                cells = [cell for row in csv.reader(opened) for cell in row]
            assert not any(cell.startswith(tuple("=+-@\t")) for cell in cells)
    assert back.node_ids == graph.node_ids
    assert [back.class_names[k] for k in back.y] == [graph.class_names[k] for k in graph.y]
    assert replace(back, y=graph.y).digest == graph.digest


def test_line_breaks_in_ids_do_not_make_a_tab_look_like_any_whitespace():
    Path("edges.tsv").write_text('source\ttarget\n"a\nb"\t"c\nd"\n"a\nb"\te\n"a b\nc d"\te\n')
    Path("nodes.tsv").write_text(
        'id\tlabel\tsplit\n"a\nb"\t0\ttrain\n"c\nd"\t1\ttrain\ne\t0\tval\n"a b\nc d"\t1\ttest\n'
    )
    assert graphrobust.generate(edges="edges.tsv", node_table="nodes.tsv").num_edges == 3


def test_deeprobusts_loader_reads_an_exported_attack(small_file):
    attack = cli(f"attack {small_file} --method dice --ratio 0.3")
    assert cli("export - --out cora.npz", attack.out).record["files"] == ["cora.npz"]
    loader = deeprobust("data").Dataset.__new__(deeprobust("data").Dataset)
    adjacency, x, y = loader.load_npz("cora.npz")
    graph = graphrobust.load(attack.record["graph"])
    assert (adjacency != graph.adjacency).nnz == 0
    assert (x.toarray() == graph.x).all() and (y == graph.y).all()


def test_scipy_networkx_and_pyg_give_the_same_graph(small):
    split = {phase: small.split[phase] for phase in ("train", "val", "test")}
    network = nx.from_scipy_sparse_array(small.adjacency)
    nx.set_node_attributes(network, {k: {"x": small.x[k], "y": small.y[k]} for k in network})
    data = small.to_pyg()
    del data.graphrobust
    assert Graph.from_scipy(small.adjacency, small.x, small.y, split=split).digest == small.digest
    assert Graph.from_networkx(network, split=split).digest == small.digest
    assert Graph.from_pyg(data).digest == small.digest
    del network.nodes[3]["x"]
    with pytest.raises(InputError, match="node '3': 'x' is missing"):
        Graph.from_networkx(network)


def test_bad_files_are_refused(small):
    np.savez("range.npz", edges=[[0, 9]], node_labels=[0, 1])
    np.savez("pickled.npz", edges=np.array([{}]), node_labels=[0, 1])
    Path("graph.pkl").write_bytes(pickle.dumps({}))
    text = graphrobust.export(small, "good.graphml")[0].read_text()
    Path("twice.graphml").write_text(text.replace('<node id="1"', '<node id="0"'))
    Path("unknown.graphml").write_text(text.replace('source="0"', 'source="x"'))
    Path("cut.graphml").write_text(text[:900])
    causes = {
        "range.npz": "node 9",
        "pickled.npz": "pickle",
        "graph.pkl": "Pickles",
        "twice.graphml": "second time",
        "unknown.graphml": "'x'",
        "cut.graphml": "not valid",
    }
    assert all(cli(f"generate {name}").refused(name, cause) for name, cause in causes.items())


def test_the_largest_component_keeps_the_old_numbers_as_ids():
    np.savez(
        "g.npz",
        edges=[[1, 2], [2, 4], [4, 5]],
        node_labels=[0, 0, 1, 1, 0, 1],
        idx_train=[0, 1],
        idx_val=[2],
        idx_test=[4, 5],
    )
    graph = graphrobust.generate("g.npz", largest_component=True)
    assert (graph.node_ids, graph.split.train.tolist()) == (["1", "2", "4", "5"], [0])


def test_export_refuses_a_suffix_that_names_no_format(small):
    with pytest.raises(InputError, match=r"g\.parquet.*\.graphml"):
        graphrobust.export(small, "g.parquet")
    assert not list(Path().iterdir())
    assert graphrobust.export(small, "g.xml", "graphml") == [Path("g.xml")]


@pytest.mark.parametrize(
    "file", ["a.npz", "a.pt", "a.npy", "a-flips.csv", "a-edges.csv --from-holds edges"]
)
def test_each_form_of_a_perturbation_is_adopted(small, small_file, file):
    attacked = graphrobust.attack(small, "random", ratio=0.2)
    sparse.save_npz("a.npz", attacked.adjacency.tocoo())
    torch.save(attacked.to_pyg().edge_index, "a.pt")
    np.save("a.npy", attacked.perturbation.flips)
    graphrobust.export(attacked, "a.csv")
    run = cli(f"attack {small_file} --from {file} --threat poisoning")
    assert graphrobust.load(run.record["graph"]).digest == attacked.digest
    assert "warning" not in run.err
    assert run.record["actual_ratio"] == pytest.approx(0.2, abs=0.002)
    assert run.record["knows_test_labels"] is None


def test_a_perturbation_that_does_not_fit_is_refused_or_warned_of(small, small_file):
    command = f"attack {small_file} --threat evasion --from"
    sparse.save_npz("other.npz", small.adjacency[:50, :50])
    sparse.save_npz("moved.npz", reordered(small, np.arange(200)[::-1]).adjacency)
    torch.save(Path("code"), "object.pt")
    graphrobust.export(small, "g.csv")
    assert cli(f"{command} other.npz").refused("50 nodes", "largest component")
    assert cli(f"{command} object.pt").refused("pickle")
    assert cli(f"{command} g-edges.csv").refused("--from-holds")
    assert cli(f"{command} moved.npz --from-holds edges --ratio 0.1").refused("allows")
    assert cli(f"attack {small_file} --from moved.npz").refused("--threat")
    assert cli(f"{command} moved.npz").refused("node order", "--from-holds")
    assert "node order" in cli(f"{command} moved.npz --from-holds edges").err
