"""Homophily and the scores against enumeration, dense formulas and other libraries."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import graphrobust
from graphrobust.analysis.homophily import edge_homophily, homophily_degrees, homophily_gaps
from graphrobust.metrics import scores as metrics
from tests.helpers import graphs, normalized, random_graph


def enumerated_homophily(graph, starts, hops):
    """The share of non-backtracking walks that end on their first label, by listing them all."""
    neighbours = graph.adjacency.tolil().rows
    walks = [(start,) for start in starts]
    for _ in range(hops):
        longer = [(*walk, step) for walk in walks for step in neighbours[walk[-1]]]
        walks = [walk for walk in longer if len(walk) < 3 or walk[-1] != walk[-3]]
    end_labels = [(graph.y[walk[0]], graph.y[walk[-1]]) for walk in walks]
    same = [first == last for first, last in end_labels if last >= 0]
    return np.mean(same) if same else None


@given(graphs.filter(lambda graph: graph.num_edges < 40), st.sampled_from(["evasion", "poisoning"]))
def test_k_hop_homophily_equals_enumeration(graph, threat):
    y = graph.y.copy()
    y[graph.split.val[0]] = -1
    attacked = graphrobust.attack(replace(graph, y=y), "random", ratio=0.3, threat=threat)
    trained_on = attacked if threat == "poisoning" else attacked.clean
    for found in homophily_gaps(attacked, [1, 2, 3, 4]):
        train = enumerated_homophily(trained_on, graph.split.train, found.hops)
        test = enumerated_homophily(attacked, graph.split.test, found.hops)
        assert found.train == pytest.approx(train)
        assert found.test == pytest.approx(test)
        gap = None if None in (train, test) else found.test - found.train
        assert found.gap == gap


def test_adjusted_homophily_is_assortativity():
    graph = random_graph(nodes=30)
    reference = nx.from_scipy_sparse_array(graph.adjacency)
    nx.set_node_attributes(reference, dict(enumerate(graph.y)), "y")
    expected = nx.attribute_assortativity_coefficient(reference, "y")
    assert edge_homophily(graph.adjacency, graph.y)[1] == pytest.approx(expected)


@given(graphs)
def test_homophily_degrees_equal_their_dense_formula(graph):
    p = normalized(torch.tensor(graph.adjacency.toarray()).double()).numpy()
    signs = np.where(graph.y[:, None] == graph.y, 1, -1)
    expected = [(np.linalg.matrix_power(p, k) * signs).sum() / graph.num_nodes for k in (1, 2, 3)]
    assert homophily_degrees(graph.adjacency, graph.y, 3) == pytest.approx(expected)


@given(st.integers(0, 999))
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    logits = rng.integers(0, 4, (30, 2)).astype(float)  # whole numbers, so that there are ties
    labels = rng.permutation(30) // 20
    area = roc_auc_score(labels, logits[:, 1] - logits[:, 0])
    balanced = balanced_accuracy_score(labels, logits.argmax(1))
    assert metrics.roc_auc(logits, labels) == pytest.approx(area)
    assert metrics.balanced_accuracy(logits, labels) == pytest.approx(balanced)
    assert metrics.majority_rate(labels) == pytest.approx(2 / 3)
