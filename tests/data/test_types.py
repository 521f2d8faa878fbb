"""Graphs with node types and relations come back from PyG and from a file as they went in."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import ToUndirected

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.graphs.perturbation import AttackInfo, Perturbation
from graphrobust.graphs.views import subgraph, view
from tests.helpers import cli
from tests.typed_graphs import shop

ATTACK = AttackInfo("given", "evasion", 0.1, 99, 0, {}, "none", None, None, None)


def rows_of(store):
    """Its edges with all that they carry, in no order."""
    keys = [key for key in ("edge_weight", "edge_attr", "edge_type") if key in store]
    columns = [store.edge_index.T, *(store[key].reshape(store.num_edges, -1) for key in keys)]
    forms = [(key, store[key].dtype, store[key].shape) for key in keys]
    return forms, sorted(torch.cat(columns, dim=1).tolist())


def assert_same(back, data):
    assert type(back) is type(data)
    for own, given in zip(back.node_stores, data.node_stores, strict=True):
        assert own.num_nodes == given.num_nodes
        for key in ("x", "y", "node_type", "train_mask", "val_mask", "test_mask"):
            assert (key in own) == (key in given)
            assert key not in own or own[key].equal(given[key])
    own, given = (
        {store._key: rows_of(store) for store in each.edge_stores} for each in (back, data)
    )
    assert own == given


def homogeneous():
    data = shop()
    data["shop"].x = torch.ones(6, 2)
    return data.to_homogeneous()


def relational():
    data = homogeneous()
    return Data(**{key: value for key, value in data if key != "node_type"})


def without_edge_types():
    return Data(**{key: value for key, value in homogeneous() if key != "edge_type"})


def random_flips(graph, rng, count=25):
    """Some edges, and some rows that the schema allows, of which many are turned round."""
    arcs, schema = graph.arcs, graph.schema
    relations = rng.choice(schema.relations, count)
    ends = [[rng.choice(arcs.nodes_of(end)) for end in schema.ends[r]] for r in relations]
    rows = np.vstack([np.column_stack([ends, relations]), rng.choice(arcs.edges, count)])
    return np.unique(arcs.resolved(rows[rows[:, 0] != rows[:, 1]]), axis=0)


FORMS = [shop, lambda: shop(values=True), homogeneous, relational, without_edge_types]


@pytest.mark.parametrize("make", FORMS)
def test_every_form_comes_back_as_it_was(make, caplog):
    data = make()
    graph = graphrobust.generate(data)
    graph.save("graph.npz")
    again = [graphrobust.generate(each) for each in ("graph.npz", graph, graph.to_pyg())]
    for each in (graph, graphrobust.load("graph.npz"), Graph.from_pyg(graph.to_pyg()), *again):
        assert each.digest == graph.digest
        assert_same(each.to_pyg(), data)
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


def test_names_order_and_reverses_are_kept():
    graph = graphrobust.generate(shop())
    assert graph.schema.metadata == graph.to_pyg().metadata() == shop().metadata()
    merged = graphrobust.generate(homogeneous())
    assert merged.to_pyg().to_heterogeneous().metadata() == shop().metadata()
    for schema in (graph.schema, merged.schema):
        assert [kind.reverse for kind in schema.edge_types] == [None, 1, 5, None, 6, 2, 4]
        assert schema.ordered.tolist() == [True] + [False] * 6
        assert [schema.relation_named(name) for name in ("Uses", "serves")] == [2, 4]
    assert graph.y[:60].tolist() == shop()["account"].y.tolist()
    sizes = {
        name: shop()[name].edge_index.shape[1] for name in ("pays", "knows", "uses", "owns", "buys")
    }
    assert graph.arcs.relation_sizes == sizes | {"knows": sizes["knows"] // 2}


@pytest.mark.parametrize("seed", range(4))
def test_a_flip_changes_one_relation_and_its_reverse(seed):
    data = ToUndirected(merge=False)(shop(seed).edge_type_subgraph(shop().edge_types[:4]))
    graph = graphrobust.generate(data if seed % 2 else shop(seed))
    flips = random_flips(graph, np.random.default_rng(seed))
    expected = {tuple(row) for row in np.vstack([graph.arcs.index, graph.arcs.edge_types]).T}
    was_there = [tuple(row) in expected for row in flips]
    for source, target, relation in flips:
        reverse = graph.schema.edge_types[relation].reverse
        expected ^= {
            (source, target, relation),
            *[(target, source, reverse)] * (reverse is not None),
        }
    attacked = graph.perturbed(Perturbation(flips, ATTACK))
    arcs = attacked.arcs
    assert [*map(tuple, np.vstack([arcs.index, arcs.edge_types]).T)] == sorted(expected)
    assert (~attacked.added).tolist() == was_there == graph.has(flips).tolist()


@pytest.mark.parametrize("make", FORMS)
@pytest.mark.parametrize("new_nodes", [0, 2])
def test_an_attacked_graph_gives_the_clean_one_back(make, new_nodes):
    graph = graphrobust.generate(make())
    x = graph.x[graph.split.test[:new_nodes]] if new_nodes else None
    grown = graph.with_nodes(x) if new_nodes else graph
    flips = random_flips(grown, np.random.default_rng(0), 100)
    attacked = graph.perturbed(Perturbation(flips, ATTACK, new_nodes), x)
    attacked.save("attacked.npz")
    for each in (graphrobust.load("attacked.npz"), Graph.from_pyg(attacked.to_pyg())):
        assert (each.digest, each.clean.digest) == (attacked.digest, graph.digest)
        assert np.array_equal(each.perturbation.rows, flips)


def test_a_new_edge_carries_what_is_typical_of_its_relation():
    graph = graphrobust.generate(shop(values=True))
    flips = random_flips(graph, np.random.default_rng(0))
    after = graph.perturbed(Perturbation(flips[~graph.has(flips)], ATTACK)).to_pyg()
    assert after["uses"].edge_weight.min() > 1 and after["buys"].edge_attr.min() >= 1
    for relation, reverse in (("uses", "rev_uses"), ("buys", "serves")):
        after[reverse].edge_index = after[reverse].edge_index.flip(0)
        assert rows_of(after[relation]) == rows_of(after[reverse])


def test_no_flip_makes_an_edge_that_the_schema_lacks():
    graph = graphrobust.generate(shop())
    devices = graph.arcs.nodes_of(0)
    for flip in ([*devices[:2]], [0, devices[0], 0], [0, devices[0], 5], [0, 1, 7]):
        assert not graph.arcs.has(np.array([flip]))[0]
        with pytest.raises(InputError, match="relations do not have"):
            graph.perturbed(Perturbation(np.array([flip]), ATTACK))


def test_subgraphs_and_renumbering_carry_the_types():
    graph = graphrobust.generate(shop())
    nodes = np.flatnonzero(np.arange(graph.num_nodes) % 4)
    chosen = {name: torch.arange(1, size) for name, size in shop().num_nodes_dict.items()}
    expected = shop().subgraph({name: own[own % 4 > 0] for name, own in chosen.items()})
    part = subgraph(graph, nodes).arcs
    for number, store in enumerate(expected.edge_stores):
        assert part.of_type(number)[1].T.tolist() == sorted(store.edge_index.T.tolist())
    order = np.random.default_rng(0).permutation(graph.num_nodes)
    moved = view(graph, "test").renumbered(order).arcs
    assert np.array_equal(moved.node_types, graph.node_types[order])
    assert graph.has(np.column_stack([order[moved.edges[:, :2]], moved.edges[:, 2]])).all()


def test_a_type_that_to_homogeneous_filled_with_nan_has_no_features():
    data = shop(values=True)
    data["device"].x = torch.ones(20, 5)
    del data["buys"].edge_attr, data["serves"].edge_attr
    graph = graphrobust.generate(data.to_homogeneous())
    assert [kind.stop for kind in graph.schema.node_types] == [5, 5, 0]
    assert [kind.stop for kind in graph.schema.edge_types] == [2] + [0] * 6
    assert Graph.from_pyg(graph.to_pyg()).digest == graph.digest


def test_a_reverse_with_other_edges_is_its_own_relation(caplog):
    data = shop()
    data["rev_uses"].edge_index = data["rev_uses"].edge_index[:, 1:]
    assert 5 in graphrobust.generate(data).schema.relations
    assert "two relations" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data["account"].pop("y"), "exactly one node type"),
        (lambda data: data["uses"].edge_index.__imul__(2), "account:uses:device.*name node"),
        (lambda data: data["device"].x.fill_(np.nan), "type 'device'.*missing"),
        (lambda data: data["uses"].update({"edge_weight": torch.ones(2)}), "uses.*weights"),
        (lambda data: data["account", "in", "town"].update(data["uses"]), "type 'town'"),
        (lambda data: data["uses"].pop("edge_index"), "uses.*edge_index"),
    ],
)
def test_a_faulty_graph_is_refused_with_the_type_at_fault(spoil, message):
    data = shop()
    spoil(data)
    with pytest.raises(InputError, match=message):
        graphrobust.generate(data)


def test_only_one_type_is_labelled():
    data = homogeneous()
    data.y, data.test_mask = data.y.clamp(min=0), data.test_mask | (data.node_type == 0)
    with pytest.raises(InputError, match="device, account, and only one"):
        graphrobust.generate(data)


def test_other_arrays_of_a_type_are_named_as_dropped():
    data = shop()
    data["device"].y, data["pays"].time = torch.zeros(20), torch.zeros(data["pays"].num_edges)
    assert graphrobust.generate(data).origin.settings["dropped"] == ["device.y", "time"]


@pytest.mark.parametrize("key", ["arc_types", "arc_node_types", "flip_relations"])
@pytest.mark.parametrize("change", [np.flip, lambda each: each + 9, lambda each: each[1:]])
def test_a_file_with_changed_types_is_refused(key, change):
    graph = graphrobust.generate(shop())
    flips = random_flips(graph, np.random.default_rng(0))
    graph.perturbed(Perturbation(flips, ATTACK)).save("graph.npz")
    with np.load("graph.npz") as stored:
        np.savez("changed.npz", **{**stored, key: change(stored[key])})
    with pytest.raises(InputError, match="again"):
        graphrobust.load("changed.npz")


@pytest.mark.parametrize("option", ["standardize", "normalize_features"])
def test_scaled_counts_are_not_rounded_on_the_way_back(option):
    data = shop()
    data["device"].x = torch.arange(60).reshape(20, 3)
    graph = graphrobust.generate(data, **{option: True})
    assert Graph.from_pyg(graph.to_pyg()).digest == graph.digest


def test_a_mask_may_be_of_the_labelled_type_alone():
    data = shop()
    masks = {phase: data["account"][f"{phase}_mask"] for phase in ("train", "val", "test")}
    assert graphrobust.generate(data, split=masks).digest == graphrobust.generate(data).digest
    attacked = graphrobust.attack(data, "random", ratio=0.05, controlled=masks["val"])
    controlled = Graph.from_pyg(attacked).threat_model.controlled_nodes
    assert type(attacked) is type(data) and [*controlled] == masks["val"].nonzero().ravel().tolist()


def test_new_nodes_that_have_become_a_graphs_own_keep_their_numbers():
    graphrobust.attack(graphrobust.generate(shop()), "random", ratio=0.1, new_nodes=2).save("a.npz")
    attacked = graphrobust.attack(graphrobust.generate("a.npz"), "random", ratio=0.1)
    for graph in (attacked, attacked.clean):
        assert Graph.from_pyg(graph.to_pyg()).digest == graph.digest


def test_only_the_labelled_type_has_predictions():
    graphrobust.generate(shop()).save("g.npz")
    cli("evaluate - --predictions p.csv", cli("train g.npz --model mlp --set epochs=1").out)
    ids = [line.split(",")[0] for line in Path("p.csv").read_text().splitlines()[1:]]
    assert ids == [str(node) for node in range(60)]


@pytest.mark.parametrize("words", [{"feature_budget": 2}, {"new_nodes": 2}, {"edge_values": "any"}])
def test_whole_numbers_come_back_as_an_attack_left_them(words):
    data = shop(values=True)
    data["account"].x = (data["account"].x * 5).long()
    attacked = graphrobust.attack(graphrobust.generate(data), "random", ratio=0.2, **words)
    assert Graph.from_pyg(attacked.to_pyg()).digest == attacked.digest
