"""One rule for the classes, whichever kind of file has the labels."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.data.graph_file import csr_arrays
from tests.data.support import write_rows

NODES = 12
RING = [(k, (k + 1) % NODES) for k in range(NODES)]
ADJACENCY = sparse.csr_array(nx.to_scipy_sparse_array(nx.cycle_graph(NODES)))
SPLIT = {"train": [1, 2], "val": [4], "test": [5]}
KINDS = ["text", "npy", "table", "npz", "deeprobust", "graphml"]


def read(kind, values, **options):
    y = np.resize(values, NODES)
    write_rows("edges.csv", [["source", "target"], *RING])
    source = {"edges": "edges.csv"}
    if kind == "text":
        Path("y.txt").write_text("".join(f"{label}\n" for label in y))
        source["label_file"] = "y.txt"
    elif kind == "npy":
        np.save("y.npy", y)
        source["label_file"] = "y.npy"
    elif kind == "table":
        write_rows("nodes.csv", [["id", "label"], *enumerate(y)])
        source["node_table"] = "nodes.csv"
    elif kind == "graphml":
        network = nx.Graph(RING)
        nx.set_node_attributes(network, dict(enumerate(y.tolist())), "label")
        nx.write_graphml(network, "g.graphml")
        source = {"source": "g.graphml"}
    else:
        as_list = {"edges": RING, "node_labels": y}
        np.savez("g.npz", **(as_list if kind == "npz" else csr_arrays("adj_", ADJACENCY)), labels=y)
        source = {"source": "g.npz"}
    return graphrobust.generate(**source, split=SPLIT, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("values", "order", "names", "numbers"),
    [
        ([1, 2], None, ["1", "2"], [0, 1]),
        ([1, -1], None, ["-1", "1"], [1, 0]),
        ([10, 2, 200_000], None, ["2", "10", "200000"], [1, 0, 2]),
        ([-1, 0, 1], None, ["0", "1"], [-1, 0, 1]),
        ([-100, 2, 1], None, ["1", "2"], [-1, 1, 0]),
        ([-1, 0, 1], "-1,0,1", ["-1", "0", "1"], [0, 1, 2]),
        ([1, 2], "0,1,2", ["0", "1", "2"], [1, 2]),
    ],
)
def test_the_classes_are_the_values_that_occur(kind, values, order, names, numbers):
    graph = read(kind, values, class_order=order)
    assert (graph.class_names, graph.num_classes) == (names, len(names))
    assert graph.y[: len(values)].tolist() == numbers


def test_a_stored_graph_and_arrays_in_memory_keep_their_class_numbers():
    read("npy", [-1, 0, 1], class_order="-1,0,1").save("three.npz")
    for source in ("three.npz", graphrobust.load("three.npz")):
        assert graphrobust.generate(source).class_names == ["-1", "0", "1"]
    graph = Graph.from_scipy(ADJACENCY, None, np.resize([-1, 1, 2], NODES), split=SPLIT)
    graph.save("gap.npz")
    for each in (graph, graphrobust.generate("gap.npz"), graphrobust.generate(graph.to_pyg())):
        assert (each.num_classes, each.y[:3].tolist()) == (3, [-1, 1, 2])


def test_options_name_a_class_by_the_users_value(caplog):
    caplog.set_level("INFO")
    graph = read("text", [-1, 1])
    assert "the classes are the labels that occur" in caplog.text
    attacked = graphrobust.attack(graph, "random", ratio=0.3, target_nodes="class:1")
    assert attacked.targets.tolist() == [5]


def test_multi_label_data_is_refused_as_such():
    for labels in (["a", "b", "a|b"], ["[0, 1]", "[1, 1]"]):
        with pytest.raises(InputError, match="multi-label"):
            read("table", labels)
    np.save("y.npy", np.ones((NODES, 3)))
    with pytest.raises(InputError, match="multi-label"):
        graphrobust.generate(edges="edges.csv", label_file="y.npy")


class Linear(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = torch.nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x, edge_index):
        return self.layer(x)


@pytest.mark.parametrize("model", [Linear, Linear(NODES, 3)])
def test_an_imported_model_may_have_an_output_for_a_class_that_does_not_occur(model):
    graph = read("text", [1, 2])
    predicted = torch.tensor([2, 2, 1] * 4)
    weights = {"layer.weight": torch.eye(3)[predicted].T}
    graphrobust.train(graph, model, weights=weights).save("model.safetensors")
    trained = graphrobust.load("model.safetensors", model=model)
    assert [int(graph.class_names[k]) for k in trained.predict(graph)] == predicted.tolist()

    weights["layer.weight"][0, 5] = 2  # the test node, whose second choice is scored nowhere
    with pytest.raises(InputError, match=r'predicts the class 0.*class_order=\["0", "1", "2"'):
        graphrobust.train(graph, model, weights=weights).predict(graph)
    whole = read("text", [1, 2], class_order="0,1,2")
    assert graphrobust.train(whole, model, weights=weights).predict(whole)[5] == 0
