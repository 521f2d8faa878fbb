"""The search pursues the metric that it is given, on a graph with 3% positives."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import sparse

import graphrobust
from graphrobust import Graph
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.base import Origin
from graphrobust.graphs.split import Split
from graphrobust.metrics.metric import METRICS, Metric
from tests.attacks.search.support import Sage, fitted, searched


@cache
def accounts(nodes=800, seed=0):
    rng = np.random.default_rng(seed)
    y = (np.arange(nodes) % 33 == 0).astype(np.int64)
    odds = np.where(np.outer(y, y), 0.2, 4 / nodes)
    upper = np.triu(rng.random((nodes, nodes)) < odds, 1)
    x = (rng.normal(size=(nodes, 6)) + 1.2 * y[:, None]).astype(np.float32)
    part = np.arange(nodes) // 33 % 4
    split = Split(*(np.flatnonzero(mask) for mask in (part == 0, part == 1, part >= 2)))
    adjacency = sparse.csr_array((upper | upper.T).astype(np.float32))
    return Graph(adjacency, x, y, 2, split, Origin("accounts"))


def value(metric, outputs, graph):
    return metric.score(outputs[graph.split.test], graph.y[graph.split.test])


@pytest.mark.parametrize("threshold", [None, 0.2])
@pytest.mark.parametrize("model", ["gcn", Sage])
def test_it_hides_more_positives_than_links_to_the_three_most_negative_nodes(model, threshold):
    graph = accounts()
    trained = fitted(graph, model, epochs=100, lr=0.05)
    clean = trained.scores(graph)
    positives = graph.split.test[graph.y[graph.split.test] == 1]
    most_negative = np.argsort(clean[:, 1] - clean[:, 0])[:3]
    links = [(node, other) for node in positives for other in most_negative]
    task = AttackTask(graph, 0, "evasion", np.arange(graph.num_nodes), 0, victim=trained)
    recall = Metric("recall", 1, threshold)

    options = {"metric": "recall", "positive": "1", "threshold": threshold}
    attacked = searched(graph, trained, len(links), passes=150, **options)

    assert len(attacked.perturbation.flips) == len(links)
    found = value(recall, trained.scores(attacked), graph)
    assert found <= value(recall, task.scores(links), graph)
    assert found < value(recall, clean, graph)


@cache
def victim(seed):
    return graphrobust.train(accounts(), "gcn", params={"epochs": 100, "lr": 0.05}, seed=seed)


@cache
def outputs_after_search(seed, **options):
    return victim(seed).scores(searched(accounts(), victim(seed), 10, 300, **options))


@pytest.mark.parametrize("name", [name for name in METRICS if name != "accuracy"])
def test_each_metric_falls_further_than_under_a_search_for_accuracy(name):
    at_precision = 0.5 if name == "recall_at_precision" else None
    metric = Metric(name, 1, None, at_precision)
    options = {"metric": name, "positive": "1", "at_precision": at_precision}

    def mean(outputs_of):
        """Over two models, since one search's path turns on the CPU's rounding."""
        return np.mean([value(metric, outputs_of(seed), accounts()) for seed in range(2)])

    pursued = mean(partial(outputs_after_search, **options))

    assert pursued <= mean(outputs_after_search)
    assert pursued < mean(lambda seed: victim(seed).scores(accounts())) - 0.02
