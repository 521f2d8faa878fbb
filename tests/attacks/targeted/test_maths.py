"""The local formulas against dense ones."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrobust.attacks.targeted.flip_scores import (
    GCNHead,
    Neighbourhoods,
    TargetGradient,
    TargetMargins,
)
from tests.helpers import dense, graphs, normalized


def flipped(adjacency, first, second):
    changed = adjacency.clone()
    changed[first, second] = changed[second, first] = 1 - adjacency[first, second]
    return changed


def after_some_changes(graph, width, rng):
    """The local state, and the dense adjacency and rows that it stands for."""
    rows = rng.normal(size=(graph.num_nodes, width))
    untouched = Neighbourhoods(graph.adjacency, rows)
    state, sums = untouched.copy(), untouched.sums.copy()
    adjacency, rows = torch.tensor(dense(graph.adjacency)).double(), torch.tensor(rows)
    for _ in range(3):
        first, second = rng.choice(graph.num_nodes, 2, replace=False)
        state.flip(first, second)
        adjacency = flipped(adjacency, first, second)
        change = rng.normal(size=width)
        state.shift(first, change)
        rows[first] += torch.tensor(change)
    np.testing.assert_array_equal(untouched.sums, sums)
    return state, adjacency, rows


def propagation(adjacency):
    return normalized(adjacency + torch.eye(len(adjacency)))


@settings(max_examples=12)
@given(graphs, st.integers(0, 999))
def test_nettacks_scores_are_the_margins_of_a_dense_surrogate(graph, seed):
    rng = np.random.default_rng(seed)
    state, adjacency, rows = after_some_changes(graph, graph.num_classes, rng)
    target, label = rng.integers(graph.num_nodes), rng.integers(graph.num_classes)

    def margin(adjacency, rows):
        step = propagation(adjacency)
        logits = (step @ step @ rows)[target].numpy()
        return logits[label] - np.delete(logits, label).max()

    margins = TargetMargins(state, target, label)
    assert margins.now == pytest.approx(margin(adjacency, rows))
    nodes = range(graph.num_nodes)
    for i in nodes:
        expected = [np.inf if i == j else margin(flipped(adjacency, i, j), rows) for j in nodes]
        np.testing.assert_allclose(margins.after_flips(i), expected, atol=1e-10)
        change = rng.normal(size=graph.num_classes)
        shifted = rows.index_add(0, torch.tensor([i]), torch.tensor(change[None]))
        assert margins.after_shifts(i, change[None]) == pytest.approx([margin(adjacency, shifted)])


@given(graphs, st.integers(0, 999), st.booleans())
def test_the_slopes_are_autograds(graph, seed, rectifies):
    rng = np.random.default_rng(seed)
    state, adjacency, rows = after_some_changes(graph, 5, rng)
    classes, target = graph.num_classes, rng.integers(graph.num_nodes)
    first_bias, weights, second_bias, direction = (
        torch.tensor(rng.normal(size=size)) for size in (5, (5, classes), classes, classes)
    )
    step = propagation(adjacency.requires_grad_())
    hidden = step @ rows + first_bias
    logits = (step @ (hidden.relu() if rectifies else hidden) @ weights + second_bias)[target]
    (gradient,) = torch.autograd.grad(logits @ direction, adjacency)

    head = GCNHead(first_bias.numpy(), weights.numpy(), second_bias.numpy(), rectifies)
    np.testing.assert_allclose(head.logits(state, target), logits.detach(), atol=1e-10)
    slopes = TargetGradient(state, head, target, direction.numpy())
    found = np.stack([slopes.of_pairs(anchor) for anchor in range(graph.num_nodes)])
    np.testing.assert_allclose(np.triu(found, 1), (gradient + gradient.T).triu(1), atol=1e-10)
    np.testing.assert_allclose(np.tril(found, -1), (gradient + gradient.T).tril(-1), atol=1e-10)
