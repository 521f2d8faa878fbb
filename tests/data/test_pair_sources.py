"""Graphs whose items are pairs: held-out links and labelled edges, from each kind of source."""

import csv

import networkx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

import graphrobust
from graphrobust import InputError
from graphrobust.graphs.edges import edge_pairs
from graphrobust.support.errors import NotApplicableError

SMALL = {"nodes": 60, "degree": 5, "features": 4}


def as_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).tolist()}


def scored(graph, phase, label):
    own = graph.split[phase]
    return as_set(graph.items.pairs[own[graph.y[own] == label]])


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture
def payments():
    rng = np.random.default_rng(0)
    ends = rng.integers(20, size=(150, 2))
    labels = rng.choice(["fraud", "fine"], 150, p=[0.3, 0.7])
    return [
        (f"a{u}", f"a{v}", row + 0.5, label)
        for row, ((u, v), label) in enumerate(zip(ends, labels, strict=True))
    ]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_each_edge_is_in_one_set_and_only_training_sees_its_own(seed, negatives):
    whole = as_set(edge_pairs(graphrobust.generate(**SMALL, seed=seed).adjacency))
    graph = graphrobust.generate(**SMALL, seed=seed, task="link", negatives=negatives)
    train, val, test = (scored(graph, phase, 1) for phase in ("train", "val", "test"))
    assert as_set(edge_pairs(graph.adjacency)) == train
    assert train | val | test == whole
    assert (len(val), len(test)) == (int(0.05 * len(whole)), int(0.1 * len(whole)))
    assert len(scored(graph, "test", 0)) == negatives * len(test)
    assert not whole & as_set(graph.items.pairs[graph.y == 0])
    assert len(as_set(graph.items.pairs)) == len(graph.y)
    assert (np.diff(graph.items.pairs) > 0).all()


def test_a_held_out_link_takes_its_way_back_and_its_repeats_along(tmp_path, payments):
    rows = [row[:3] for row in payments]
    rows += [(v, u, amount + 1000) for u, v, amount in rows] + rows[:40]
    edges = write(tmp_path / "edges.csv", [("source", "target", "amount"), *rows])
    graph = graphrobust.generate(edges=edges, task="link", keep="directions,edge-features")
    held_out = scored(graph, "val", 1) | scored(graph, "test", 1)
    assert held_out and not held_out & as_set(graph.arcs.index.T)
    number = {name: node for node, name in enumerate(graph.node_ids)}
    left = [each for u, v, each in rows if frozenset((number[u], number[v])) not in held_out]
    assert sorted(graph.arcs.features[:, 0]) == sorted(left)


@pytest.mark.parametrize("options", [{}, {"split_labels": True}])
def test_pygs_own_link_split_is_taken_as_it_is(options):
    data = graphrobust.generate(**SMALL).to_pyg()
    torch.manual_seed(0)
    split = RandomLinkSplit(is_undirected=True, **options)
    parts = split(Data(x=data.x, edge_index=data.edge_index))
    graph = graphrobust.generate(parts, task="link")
    assert as_set(edge_pairs(graph.adjacency)) == as_set(parts[0].edge_index.T)
    test = parts[2]
    if options:
        links, others = test.pos_edge_label_index, test.neg_edge_label_index
    else:
        links, others = (test.edge_label_index[:, test.edge_label == k] for k in (1, 0))
    assert (scored(graph, "test", 1), scored(graph, "test", 0)) == (
        as_set(links.T),
        as_set(others.T),
    )


def test_chosen_pairs_join_the_test_set():
    club = networkx.karate_club_graph()
    graph = graphrobust.generate(club, task="link", test_pairs="1-0, 0-33")
    assert {0, 1} in map(set, scored(graph, "test", 1))
    assert {0, 33} in map(set, scored(graph, "test", 0))
    assert len(scored(graph, "test", 1)) == len(scored(graph, "test", 0)) == 7


def test_rows_with_the_label_0_are_no_links(tmp_path):
    ring = [(k, (k + 1) % 30, 1, "train" if k > 2 else "test") for k in range(30)]
    rows = [("source", "target", "label", "split"), *ring, (0, 9, 0, "test")]
    graph = graphrobust.generate(edges=write(tmp_path / "e.csv", rows), task="link")
    assert graph.num_edges == 27
    assert scored(graph, "test", 0) == as_set([(0, 9)])
    with pytest.raises(InputError, match="two sets"):
        leaking = write(tmp_path / "e.csv", [*rows, (1, 0, 1, "train")])
        graphrobust.generate(edges=leaking, task="link")


@pytest.mark.parametrize(("prefix", "stray"), [("", "about 3"), ("", "-"), ("user", "NaN")])
def test_a_gap_or_a_note_among_the_ends_is_no_node(tmp_path, prefix, stray):
    ring = [(f"{prefix}{k}", f"{prefix}{(k + 1) % 30}") for k in range(30)]
    edges = write(tmp_path / "e.csv", [("source", "target"), *ring, (stray, ring[0][0])])
    with pytest.raises(InputError, match=f"line 32: '{stray}' does not look like"):
        graphrobust.generate(edges=edges, task="link")


def test_each_row_is_a_labelled_edge_with_its_own_values(tmp_path, payments):
    edges = write(tmp_path / "e.csv", [("source", "target", "amount", "label"), *payments])
    graph = graphrobust.generate(edges=edges, task="edge", keep="directions,edge-features")
    ids, classes = np.array(graph.node_ids), np.array(graph.class_names)
    found = zip(*ids[graph.items.pairs].T, graph.items.extra["values"][:, 0], classes[graph.y])  # noqa: B905
    assert list(found) == payments
    assert graph.arcs.value_names == ["amount"]
    assert [len(graph.split[phase]) for phase in ("train", "val", "test")] == [120, 15, 15]


def test_the_labels_are_no_weight_and_no_feature(tmp_path, payments):
    rows = [(u, v, 1 + (label == "fraud")) for u, v, _, label in payments]
    edges = write(tmp_path / "e.csv", [("source", "target", "weight"), *rows])
    options = {"edges": edges, "task": "edge", "label_column": "weight"}
    assert graphrobust.generate(**options, keep="weights,edge-features").arcs is None
    for option in ("weight_column", "edge_columns"):
        with pytest.raises(InputError, match="would read the answer"):
            graphrobust.generate(**options, **{option: "weight"})


def test_an_edge_that_is_listed_both_ways_is_in_one_set():
    index = graphrobust.generate(**SMALL).to_pyg().edge_index
    data = Data(edge_index=index, edge_label=index.sum(0) % 3, num_nodes=60)
    graph = graphrobust.generate(data, task="edge")
    assert len(graph.y) == len(as_set(graph.items.pairs)) == index.shape[1] // 2
    assert np.array_equal(graph.y, graph.items.pairs.sum(axis=1) % 3)


@pytest.mark.parametrize("task", ["link", "edge"])
def test_files_and_pyg_give_the_same_graph_back(tmp_path, payments, task):
    edges = write(tmp_path / "e.csv", [("source", "target", "amount", "label"), *payments])
    graph = graphrobust.generate(edges=edges, task=task, edge_columns="amount", keep="directions")
    graph.save(tmp_path / "g.npz")
    copies = [graphrobust.load(tmp_path / "g.npz"), graphrobust.Graph.from_pyg(graph.to_pyg())]
    for copy in [*copies, graphrobust.generate(tmp_path / "g.npz")]:
        assert (copy.task, copy.digest, copy.node_ids) == (task, graph.digest, graph.node_ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "edge"}, "no labels for its edges"),
        ({"task": "link", "inductive": True}, "does not apply to link prediction"),
        ({"task": "link", "negatives": 1000}, "pairs without an edge"),
        ({"task": "link", "test_pairs": "0-99"}, "no pair of nodes"),
        ({"negatives": 2}, "does not apply to node classification"),
        ({"task": "links"}, "link"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises((InputError, NotApplicableError), match=message):
        graphrobust.generate(**SMALL, **options)


def test_bitcoin_otc_has_its_ratings_signs_and_not_the_ratings(datasets):
    rows = np.loadtxt(datasets / "bitcoin/soc-sign-bitcoinotc.csv", int, delimiter=",", skiprows=1)
    graph = graphrobust.generate("bitcoin-otc", keep="directions,weights")
    assert np.array_equal(np.array(graph.node_ids, int)[graph.items.pairs], rows[:, :2])
    assert np.array_equal(graph.y, rows[:, 2] > 0)
    assert (graph.task, graph.arcs.weights, graph.items.extra) == ("edge", None, {})
