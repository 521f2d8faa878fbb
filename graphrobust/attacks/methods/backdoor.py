"""A backdoor: a trigger on a few labelled nodes, which are labelled as the attacker's class.

The trigger carries a pattern of the most unusual values that the data has. A clean model has learnt
next to nothing about those, so the poisoned nodes alone teach what they mean.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.new_node_rules import NewNodeRules
from graphrobust.attacks.propagation import propagated_rows
from graphrobust.attacks.ridge_surrogate import weights_by_label
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import dense_rows
from graphrobust.graphs.trigger import Trigger
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import class_number
from graphrobust.support.errors import NotApplicableError
from graphrobust.tasks import task_of

_SAMPLE = 512  # the nodes on which a trigger's likeness is measured
_VALIDATION_EVERY = 4  # one host in so many is a validation node


def backdoor(
    task: AttackTask, *, trigger: str, target_class: Any, size: int, likeness: float
) -> Found:
    """Both triggers have the same pattern. Beside it, a fixed one has typical values."""
    graph, rules = task.graph, task.label_rules
    assert rules
    if target_class is None:
        label = task_of(graph).rarest_class()
    else:
        label = class_number(target_class, graph.class_names)
    row, in_pattern = _pattern(task, likeness)
    from_host = ~in_pattern & (trigger == "optimised")
    hosts = rules.take(_hosts(task, rules, label))
    return Found(
        np.empty((0, 2), np.int64),
        labels=dict.fromkeys(hosts, label),
        trigger=Trigger(label, np.tile(row, (size, 1)), from_host),
    )


def _hosts(task: AttackTask, rules: LabelRules, label: int) -> np.ndarray:
    """The other classes take turns, each with the training node that is hardest to turn.

    A trigger that has to outweigh those will outweigh most test nodes. Some hosts are validation
    nodes, or early stopping could keep an epoch that has not learnt the trigger.
    """
    graph = task.graph
    train = graph.split["train"]
    rows, labels = propagated_rows(view(graph, "train")), graph.y[train]
    scores = rows @ (weights_by_label(rows) @ np.eye(graph.num_classes)[labels])
    leads = scores[np.arange(len(train)), labels] - scores[:, label]
    turns = np.empty(len(train), np.int64)
    for each in np.unique(labels):
        own = np.flatnonzero(labels == each)
        turns[own[np.argsort(-leads[own], kind="stable")]] = np.arange(len(own))
    ranked, val = train[np.lexsort((-leads, turns))], task.rng().permutation(graph.split["val"])
    ranked, val = (
        own[(graph.y[own] != label) & np.isin(own, rules.nodes)] for own in (ranked, val)
    )
    return np.r_[val[: rules.budget // _VALIDATION_EVERY], ranked, val]


def _pattern(task: AttackTask, likeness: float) -> tuple[np.ndarray, np.ndarray]:
    """A valid row, and a mask of the features that have the pattern in it.

    Those are as many as can overwrite a host's row and leave it that mean cosine to what it was.
    """
    graph, rng = task.graph, task.rng(1)
    rules = NewNodeRules(task.threat_model, graph)
    hosts = dense_rows(graph.x, rng.permutation(graph.num_nodes)[:_SAMPLE]).astype(float)
    hosts = hosts[hosts.any(axis=1)]
    squares = np.square(hosts).sum(axis=1)
    products, own_squares = squares, squares  # with each host, and of its overwritten row
    row, in_pattern = rules.typical.copy(), np.zeros(graph.num_features, bool)
    candidates = list(_oddest_first(graph, rules, rng))
    for features, values in candidates:
        before = hosts[:, features]
        new_products = products + (before * (values - before)).sum(axis=1)
        new_squares = own_squares + (values**2 - before**2).sum(axis=1)
        cosines = new_products / np.sqrt(np.maximum(squares * new_squares, 1e-24))
        if cosines.sum() >= likeness * len(hosts):
            products, own_squares = new_products, new_squares
            row[features], in_pattern[features] = values, True
    if not in_pattern.any():
        remedy = "Lower it, as in --set likeness=0.1." if candidates else "None of them varies."
        raise NotApplicableError(
            f"No feature can carry a trigger's pattern at a likeness of {likeness:g}. {remedy}"
        )
    return row, in_pattern


def _oddest_first(
    graph: Graph, rules: NewNodeRules, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each column's features with its value that is most standard deviations from the mean."""
    x = graph.x.astype(float)
    mean = x.sum(axis=0) / graph.num_nodes
    spread = np.sqrt(np.maximum((x * x).sum(axis=0) / graph.num_nodes - mean**2, 0))
    is_high = rules.one_hot | (rules.high - mean >= mean - rules.low)
    ends = np.where(is_high, rules.high, rules.low)
    free = rng.permutation(np.flatnonzero((rules.low < rules.high) & (spread > 0)))
    ranked = free[np.argsort(-abs(ends - mean)[free] / spread[free], kind="stable")]
    column = column_layout(graph).column
    for feature in ranked[np.sort(np.unique(column[ranked], return_index=True)[1])]:
        own = np.arange(*np.searchsorted(column, [column[feature], column[feature] + 1]))
        yield own, np.where(own == feature, ends[feature], 0)
