"""Training and scoring know a task only through its items, so another task is one class."""

import csv
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import sparse

import graphrobust
from graphrobust import tasks
from graphrobust.analysis.damage import damage
from graphrobust.analysis.predictions import write_predictions
from graphrobust.graphs.split import PHASES, Split
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import Metric
from graphrobust.tasks.base import Items, Predictions, PredictionTask

GRAPH = graphrobust.generate(nodes=120, features=8, phi=0.3, seed=1)
PAIRS = np.random.default_rng(0).permuted(np.tile(np.arange(120), (300, 1)), axis=1)[:, :2]


@pytest.mark.parametrize("inductive", [False, True])
@pytest.mark.parametrize("phase", PHASES)
def test_a_nodes_scores_are_its_row_in_the_view(phase, inductive):
    graph = graphrobust.generate(nodes=200, features=4, degree=2, phi=0, inductive=inductive)
    task, seen = tasks.task_of(graph), view(graph, phase)
    items, own = task.items(phase), graph.split[phase]
    assert np.array_equal(items.scores(seen.x), graph.x[own])
    assert np.array_equal(items.scores(torch.as_tensor(seen.x)), graph.x[own])
    assert np.array_equal(items.labels, graph.y[own])
    assert np.array_equal(task.nodes_of(own[::-1]), own[::-1])
    assert np.array_equal(task.degrees, graph.adjacency.sum(axis=1))


def test_predictions_are_picked_by_number_and_never_from_a_neighbouring_row():
    numbers = np.array([2, 5, 9])
    found = Predictions(numbers, numbers % 2, np.eye(3), numbers[:2]).among(np.array([9, 2]))
    assert found.scores.argmax(axis=1).tolist() == [2, 0]
    assert (found.labels.tolist(), found.not_finite.tolist()) == ([1, 0], [2])
    assert found.among(np.array([2])).scores.argmax() == 0
    with pytest.raises(AssertionError):
        found.among(np.array([5]))


def test_one_targets_logits_are_not_taken_for_probabilities():
    logits = np.array([[0.1, 0.9], [3.0, -2.0]])
    own = Predictions(np.arange(2), np.ones(2, int), logits, np.arange(0)).among(np.array([0]))
    # Its probability is 0.69, so a threshold of 0.8 misses it.
    assert not Metric("recall", 1, 0.8).flagged(own.scores)[0]
    assert Metric().margins(own.scores, own.labels)[0] == pytest.approx(np.tanh(0.4))


@dataclass(frozen=True, eq=False)
class PairItems(Items):
    def scores(self, output):
        return output[self.nodes[0::2]] + output[self.nodes[1::2]]


class EitherEnd(PredictionTask):
    """Whether either node of a pair is in class 1."""

    ids = tuple(f"{u}-{v}" for u, v in PAIRS)
    labels = GRAPH.y[PAIRS].max(axis=1)
    split = Split(*np.split(np.arange(300), [150, 200]))
    nodes_by_item = sparse.csr_array((np.ones(600, int), PAIRS.ravel(), np.arange(0, 601, 2)))

    def shown(self, phase):
        return np.arange(300)

    def items(self, phase, numbers=None):
        numbers = self.split[phase] if numbers is None else numbers
        return PairItems(self.labels[numbers], PAIRS[numbers].ravel())


def test_a_task_of_pairs_is_trained_scored_and_listed(monkeypatch, tmp_path):
    attacked = graphrobust.attack(GRAPH, "dice", ratio=1)
    monkeypatch.setitem(tasks.BY_NAME, "node", EitherEnd)
    trained = graphrobust.train(GRAPH, "gcn", params={"epochs": 40})

    def is_right(graph):
        data = graph.to_pyg()
        output = trained.module(data.x, data.edge_index).detach().numpy()
        return output[PAIRS].sum(axis=1).argmax(axis=1) == EitherEnd.labels

    before, after = is_right(GRAPH), is_right(attacked)
    result = graphrobust.evaluate(trained, attacked)
    assert trained.info.val_accuracy == before[150:200].mean()
    assert (result.clean_accuracy, result.accuracy) == (before[200:].mean(), after[200:].mean())
    assert result.clean_accuracy > result.majority_rate
    fallen = damage(trained, attacked, Metric(), "cpu", None)
    assert fallen["fell"] == (before & ~after)[200:].sum() > 0
    write_predictions(trained, GRAPH, tmp_path / "pairs.csv", Metric(), "cpu", None)
    rows = list(csv.DictReader((tmp_path / "pairs.csv").read_text("utf-8-sig").splitlines()))
    assert tuple(row["id"] for row in rows) == EitherEnd.ids
    assert [row["label"] == row["predicted"] for row in rows] == before.tolist()
