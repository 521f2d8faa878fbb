"""The search's bookkeeping, against dense matrices and brute force."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from graphrobust.attacks.adjacency_lists import AdjacencyLists
from graphrobust.attacks.search.annealing import select_moves
from graphrobust.attacks.search.objective import MetricObjective, node_losses
from graphrobust.metrics.metric import METRICS, Metric

NODES = 7


@given(st.integers(0, 999), st.booleans(), st.sampled_from([0.0, 0.2, 0.6]))
def test_toggled_adjacency_lists_are_the_exclusive_or_of_two_matrices(seed, directed, density):
    allowed = ~np.eye(NODES, dtype=bool) if directed else np.triu(np.ones((NODES, NODES), bool), 1)
    edges, flips = (np.random.default_rng(seed).random((2, NODES, NODES)) < density) & allowed
    none = AdjacencyLists.none(NODES, directed)

    graph = none.toggled(none.keys(np.argwhere(edges))).toggled(none.keys(np.argwhere(flips)))

    arcs = edges ^ flips
    starts, neighbours = graph.simple()
    for node in range(NODES):
        outgoing = 2 * np.flatnonzero(arcs[node])
        incoming = 2 * np.flatnonzero(arcs[:, node]) + directed
        entries = graph.entries[graph.starts[node] : graph.starts[node + 1]]
        assert entries.tolist() == sorted([*outgoing, *incoming])
        either_way = np.flatnonzero(arcs[node] | arcs[:, node])
        assert neighbours[starts[node] : starts[node + 1]].tolist() == either_way.tolist()


@given(st.integers(0, 999), st.integers(0, 3))
def test_the_best_moves_that_fit_are_selected(seed, room):
    rng = np.random.default_rng(seed)
    changes = rng.normal(size=8)
    net_flips = rng.integers(-1, 2, size=8)

    keep, _ = select_moves(changes, net_flips, room)

    choices = np.array(list(product((0, 1), repeat=8)))
    assert net_flips[keep].sum() <= room
    best = (choices @ changes)[choices @ net_flips <= room].min()
    assert changes[keep].sum() == pytest.approx(best)


def logits_and_labels(classes, nodes=300):
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, nodes, p=softmax(-np.arange(classes)))
    return (rng.normal(size=(nodes, classes)) + 2 * np.eye(classes)[labels]).astype("f"), labels


@pytest.mark.parametrize(
    "form",
    [
        lambda logits: 1e6 * logits,
        lambda logits: 1e-6 * logits,
        lambda logits: softmax(logits, axis=1),
        lambda logits: log_softmax(logits, axis=1),
    ],
    ids=["huge", "tiny", "probabilities", "log-probabilities"],
)
def test_every_form_of_the_outputs_has_the_same_loss(form):
    logits, labels = logits_and_labels(3)

    def total_loss(outputs):
        objective = MetricObjective(Metric(), np.arange(len(labels)), labels, outputs)
        scaled = objective.logits(outputs)
        return node_losses(objective.loss(scaled, 1.0), scaled).sum()

    assert total_loss(form(logits)) == pytest.approx(total_loss(logits), rel=2e-3)


@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize("positive", [0, 1])
def test_a_tie_counts_as_the_metric_counts_it(positive, threshold):
    outputs = np.array([[0.5, 0.5], [0.3, 0.7], [0.7, 0.3], [1, 0], [0, 1]], np.float64)
    metric = Metric("recall", positive, threshold)
    objective = MetricObjective(metric, np.arange(5), np.full(5, positive), outputs)
    scaled = objective.logits(outputs)
    assert (scaled[:, 1] > scaled[:, 0]).tolist() == metric.flagged(outputs).tolist()


@pytest.mark.parametrize("name", METRICS)
def test_the_loss_follows_each_metric(name):
    logits, labels = logits_and_labels(2 if name == "roc_auc" else 3)
    objective = MetricObjective(Metric(name, 1, None, 0.8), np.arange(len(labels)), labels, logits)
    loss = objective.loss(objective.logits(logits), 0.05)
    rng = np.random.default_rng(1)
    totals, values = [], []
    for _ in range(40):
        changed = logits.copy()
        count = rng.integers(40)
        changed[rng.choice(len(labels), count)] = 3 * rng.normal(size=(count, logits.shape[1]))
        totals.append(node_losses(loss, objective.logits(changed)).sum())
        values.append(objective.value(changed))
    assert np.corrcoef(totals, values)[0, 1] > (0.7 if name == "recall_at_precision" else 0.95)
