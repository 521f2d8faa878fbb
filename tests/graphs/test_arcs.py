"""Flips of kept arcs, against a plain list of them."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.graphs.arcs import ArcForm, Arcs
from graphrobust.graphs.perturbation import AttackInfo, Perturbation
from graphrobust.graphs.views import training_digest, view
from tests.helpers import random_graph

NODES = 8
INFO = AttackInfo("own", "evasion", 1.0, 99, 0, {}, "native", "blind", False, 0.0)


def kept_graph(seed, directed=True):
    """With loops, parallel arcs and weights of 0."""
    rng = np.random.default_rng(seed)
    index = rng.integers(NODES, size=(2, 25))
    weights = rng.integers(5, size=25)
    features = rng.random((25, 2))
    if not directed:
        index = np.hstack([index, index[::-1]])
        weights = np.tile(weights, 2)
        features = np.tile(features, (2, 1))
    arcs = Arcs.of(index, weights, features, ArcForm(directed))
    return replace(random_graph(NODES, seed=seed), adjacency=arcs.simple(NODES), arcs=arcs)


def listed(arcs):
    rows = zip(*arcs.index.tolist(), arcs.weights.tolist(), arcs.features.tolist(), strict=True)
    return list(rows)


def some_flips(seed, single):
    pairs = np.argwhere(~np.eye(NODES, dtype=bool) if single else np.triu(np.ones(NODES), 1))
    return np.random.default_rng(seed).permutation(pairs)[: seed % 12]


@given(st.integers(0, 999), st.sampled_from(["arcs", "pairs", "undirected"]))
def test_flips_change_the_arcs_as_stated_and_can_be_undone(seed, kind):
    single = kind == "arcs"
    graph = kept_graph(seed, directed=kind != "undirected")
    flips = some_flips(seed, single)
    attacked = graph.perturbed(Perturbation(flips, INFO, single_arcs=single))

    expected = listed(graph.arcs)
    real = [row for row in expected if row[0] != row[1]]
    weight = sorted(row[2] for row in real)[(len(real) - 1) // 2]
    features = graph.arcs.new_features.tolist()
    added = []
    for source, target in flips.tolist():
        named = [(source, target)] if single else [(source, target), (target, source)]
        added.append(not any(row[:2] in named for row in expected))
        expected = [row for row in expected if row[:2] not in named]
        expected += [(*pair, weight, features) for pair in named if added[-1]]
    assert features in [row[3] for row in real]
    assert sorted(listed(attacked.arcs)) == sorted(expected)
    assert attacked.added.tolist() == added
    pairs = {pair for s, t, *_ in expected if s != t for pair in ((s, t), (t, s))}
    assert set(zip(*attacked.adjacency.nonzero(), strict=True)) == pairs

    with tempfile.TemporaryDirectory() as folder:
        attacked.save(Path(folder, "g.npz"))
        copies = [graphrobust.load(Path(folder, "g.npz")), Graph.from_pyg(attacked.to_pyg())]
    for copy in copies:
        assert (copy.digest, copy.clean.digest) == (attacked.digest, graph.digest)
        assert copy.perturbation.single_arcs == single


def test_injected_nodes_get_arcs_both_ways_and_leave_again():
    graph = kept_graph(0)
    new_x = np.ones((1, graph.num_features), np.float32)
    graph.perturbed(Perturbation(np.array([[2, NODES]]), INFO, 1), new_x).save("g.npz")
    attacked = graphrobust.load("g.npz")
    assert attacked.arcs.has([[2, NODES], [NODES, 2]]).all()
    assert attacked.clean.digest == graph.digest


def test_the_digests_cover_directions_weights_and_features():
    graph = kept_graph(0)
    arcs = graph.arcs
    others = [
        None,
        Arcs.of(arcs.index[::-1], arcs.weights, arcs.features, arcs.form),
        replace(arcs, weights=arcs.weights + 1),
        replace(arcs, features=None),
    ]
    graphs = [graph, *(replace(graph, arcs=other) for other in others)]
    assert len({each.digest for each in graphs}) == len(set(map(training_digest, graphs))) == 5


def test_an_inductive_view_has_the_arcs_among_its_nodes():
    graph = kept_graph(3)
    seen = view(replace(graph, split=replace(graph.split, inductive=True)), "val")
    assert 0 < len(seen.arcs.keys) < len(graph.arcs.keys)
    assert (seen.arcs.simple(len(seen.y)) != seen.adjacency).nnz == 0
    assert seen.arcs.new_weight == graph.arcs.new_weight


def test_a_new_arc_of_one_hot_features_has_the_usual_category():
    features = np.eye(3)[[0, 1, 1, 1, 2, 2, 0]]
    arcs = Arcs.of([range(7), range(1, 8)], None, features, ArcForm(True))
    assert arcs.new_features.tolist() == [0, 1, 0]


def test_an_undirected_graph_has_no_single_arcs():
    with pytest.raises(InputError, match="--keep directions"):
        random_graph().perturbed(Perturbation(np.array([[1, 0]]), INFO, single_arcs=True))
