"""`--keep`, from every source and into every export."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.nn import GATConv, GraphConv

import graphrobust
from graphrobust import Graph, InputError
from tests.data.support import from_tables, write_columns, write_rows
from tests.helpers import cli

ALL = "directions,weights,edge-features"


@pytest.fixture
def data():
    """With loops, parallel arcs and weights of 0."""
    generator = torch.Generator().manual_seed(0)
    nodes = torch.arange(12)
    return Data(
        x=torch.rand(12, 3, generator=generator),
        y=nodes % 2,
        edge_index=torch.randint(12, (2, 60), generator=generator),
        edge_weight=torch.randint(4, (60,), generator=generator) / 3,
        edge_attr=torch.rand(60, 2, generator=generator),
        train_mask=nodes < 4,
        test_mask=nodes > 5,
    )


def test_layers_give_the_same_output_on_what_comes_back(data):
    Graph.from_pyg(data, keep=ALL).save("g.npz")
    back = graphrobust.load("g.npz").to_pyg()
    weighted = GraphConv(3, 2, aggr="mean")
    attending = GATConv(3, 2, edge_dim=2, add_self_loops=False)
    for layer, values in ((weighted, "edge_weight"), (attending, "edge_attr")):
        outputs = [layer(each.x, each.edge_index, each[values]) for each in (data, back)]
        torch.testing.assert_close(*outputs)


def test_integer_edge_types_come_back_as_they_were(data):
    data.edge_attr = data.edge_index[0] % 3
    back = Graph.from_pyg(Graph.from_pyg(data, keep=ALL).to_pyg()).to_pyg()
    assert back.edge_attr.equal(back.edge_index[0] % 3) and back.edge_attr.dtype == torch.long


def test_without_keep_the_graph_is_simple_and_the_notices_name_the_option(data, caplog):
    caplog.set_level("INFO", "graphrobust")
    graph = Graph.from_pyg(data)
    assert graph.arcs is None and "keep" not in graph.origin.settings
    assert 'keep="edge-features"' in caplog.text
    assert 'keep=["directions", "weights"]' in caplog.text
    caplog.clear()
    ours = graph.to_pyg()
    ours.edge_attr = torch.ones(ours.num_edges, 1)
    assert Graph.from_pyg(ours).digest == graph.digest and "edge_attr" in caplog.text


@pytest.mark.parametrize("keep", [ALL, "directions", "weights", "weights,edge-features"])
@pytest.mark.parametrize("suffix", ["csv", "graphml", "npz"])
def test_exports_keep_what_was_kept(data, keep, suffix):
    graph = graphrobust.generate(data, keep=keep)
    files = graphrobust.export(graph, f"g.{suffix}")
    source = {"node_table": files[0], "edges": files[1]} if files[1:] else {"source": files[0]}
    assert graphrobust.generate(**source, keep=keep).digest == graph.digest


def test_a_kept_graph_stays_so_when_it_is_split_again(data):
    graph = graphrobust.generate(data, keep=ALL)
    graph.save("g.npz")
    for source in (graph, "g.npz", graph.to_pyg()):
        assert graphrobust.generate(source).digest == graph.digest
        assert graphrobust.generate(source, keep="none").arcs is None


def test_scipy_networkx_and_npz_give_the_matrix_back():
    matrix = np.triu(np.arange(36.0).reshape(6, 6)) * (np.arange(6) != 3)
    y = np.arange(6) % 2
    options = {"keep": ["directions", "weights"], "split": {"train": [0, 1], "test": [4, 5]}}
    network = nx.from_numpy_array(matrix, create_using=nx.DiGraph)
    nx.set_node_attributes(network, dict(enumerate(y)), "label")
    np.savez("g.npz", edges=np.argwhere(matrix), edge_weights=matrix[matrix > 0], node_labels=y)
    for graph in (
        Graph.from_scipy(sparse.csr_array(matrix), None, y, **options),
        Graph.from_networkx(network, **options),
        graphrobust.generate("g.npz", **options),
    ):
        arcs = graph.arcs
        assert (sparse.coo_array((arcs.weights, tuple(arcs.index))).toarray() == matrix).all()


def test_an_undirected_source_has_no_directions_and_lists_each_edge_both_ways(caplog):
    club = nx.karate_club_graph()
    graph = Graph.from_networkx(club, label_column="club", keep="directions,weights")
    matrix = sparse.coo_array((graph.arcs.weights, tuple(graph.arcs.index)))
    assert (matrix.toarray() == nx.to_numpy_array(club)).all()
    assert not graph.directed and "no directions" in caplog.text


def test_a_tables_weights_are_found_or_asked_for():
    write_columns()
    rows = [
        ["transfer_id", "payer", "payee", "amount", "channel"],
        [7, "b", "a", "$1,200.50", "web"],
    ]
    write_rows("edges.csv", rows)
    arcs = from_tables(keep="directions,weights").arcs
    assert (arcs.index.tolist(), arcs.weights.tolist()) == ([[1], [0]], [1200.5])
    write_rows("edges.csv", [["from", "to", "amount", "fee"], ["b", "a", 5, 1], ["a", "c", "", 2]])
    command = "generate --edges edges.csv --node-table nodes.csv"
    assert cli(f"{command} --keep weights").refused("--weight-column", "'amount', 'fee'")
    assert cli(f"{command} --weight-column amount").refused("line 3", "'amount' is empty")
    assert cli(f"{command} --keep weight").refused("Did you mean 'weights'")
    arcs = from_tables(weight_column="fee", edge_columns=["amount"], keep="directions").arcs
    assert (arcs.weights.tolist(), arcs.features.tolist()) == ([2, 1], [[5, 1], [5, 0]])


def test_batches_and_graphs_without_relations_are_refused_for_what_they_are(data):
    typed = HeteroData({"user": {"x": data.x, "y": data.y}})
    for graph, word in (
        (Batch.from_data_list([data, data]), "give that Data alone"),
        (typed, "relation"),
    ):
        for call in (Graph.from_pyg, graphrobust.generate, lambda g: graphrobust.export(g, "g")):
            with pytest.raises(InputError, match=word):
                call(graph)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("file", ["a-flips.csv", "a-edges.csv", "a.npz"])
def test_an_exported_attack_on_single_arcs_is_adopted_as_it_was(data, file):
    graph = graphrobust.generate(data, keep=ALL)
    attacked = graphrobust.attack(graph, "dice", ratio=0.5)
    graphrobust.export(attacked, "a.csv")
    graphrobust.export(attacked, "a.npz")
    holds = "flips" if "flips" in file else "edges"
    assert graphrobust.adopt(graph, file, threat="evasion", holds=holds).digest == attacked.digest
