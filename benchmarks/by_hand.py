"""Short attacks that someone could write in a few minutes, which an audit has to beat."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphrobust import AttackTask, Edits, Found


def _informed(attack: Callable[..., object]) -> Callable[..., object]:
    vars(attack).update(aim="adaptive", knows_test_labels=True)
    return attack


def _standing(task: AttackTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, the nodes to turn with the most fragile first, and each node's rival class."""
    scores, y = task.scores(), task.graph.y
    others = np.where(np.arange(scores.shape[1]) == y[:, None], -np.inf, scores)
    margins = scores[np.arange(len(y)), y] - others.max(axis=1)
    nodes = task.graph.split.test if task.goal is None else task.goal
    if task.threat_model.controlled is not None:
        nodes = nodes[task.rules.controlled[nodes]]
    else:
        nodes = nodes[margins[nodes] > 0]
    costs = margins[nodes] * (task.graph.adjacency.sum(axis=1)[nodes] + 1)
    return scores, nodes[np.argsort(costs)], others.argmax(axis=1)


def _allowed(task: AttackTask, pairs: list[tuple[int, int]], present: bool) -> np.ndarray:
    both = np.array([[pair, pair[::-1]] for pair in pairs if pair[0] != pair[1]])
    _, firsts = np.unique(np.sort(both[:, 0]), axis=0, return_index=True)
    both = both[np.sort(firsts)]
    flips = both[:, 0] if task.rules.owns(both[:, 0]).any() or task.graph.schema else both[:, 1]
    flips = flips[(task.graph.adjacency[flips[:, 0], flips[:, 1]] > 0) == present]
    return flips[task.rules.take(flips, present, task.budget)]


@_informed
def sure_partners(task: AttackTask, each: int = 3, choice: int = 40) -> np.ndarray:
    """Link fragile nodes with a few nodes that have few edges and are surest of the rival class."""
    scores, nodes, rivals = _standing(task)
    adjacency = task.graph.adjacency
    ease = 1 / np.sqrt(adjacency.sum(axis=1) + 1)
    leads = scores - scores.mean(axis=1, keepdims=True)
    if task.graph.schema:  # a node of another type is as sure as its neighbours
        leads = (adjacency @ (leads * (task.graph.y >= 0)[:, None])) * ease[:, None] ** 2
    surest, rng = np.argsort(-leads * ease[:, None], axis=0)[:choice], task.rng()
    drawn = ((rng.choice(surest[:, rivals[node]], each, replace=False), node) for node in nodes)
    return _allowed(task, [(other, node) for others, node in drawn for other in others], False)


@_informed
def best_fronts(task: AttackTask, tried: int = 100) -> np.ndarray:
    """Link all nodes with one honest-looking node at a time. Each keeps those that hid it best."""
    scores, nodes, _ = _standing(task)
    fronts = np.argsort(scores[:, 1] - scores[:, 0])[: 10 * tried]
    fronts = fronts[np.argsort(task.graph.adjacency.sum(axis=1)[fronts], kind="stable")[:tried]]

    def risks(front: int) -> np.ndarray:
        pairs = [(front, node) for node in nodes if node != front]
        after = task.scores([pair for pair in pairs if not task.graph.adjacency[pair]])[nodes]
        return after[:, 1] - after[:, 0]

    ranks = np.argsort([risks(front) for front in fronts], axis=0)[:5]
    pairs = [pair for row in fronts[ranks] for pair in zip(row, nodes, strict=True)]
    return _allowed(task, pairs, False)


@_informed
def own_fronts(task: AttackTask, tried: int = 100) -> np.ndarray:
    """As `best_fronts`, with a front for each node, since a sum notices one that many share."""
    scores, nodes, _ = _standing(task)
    adjacency, rng = task.graph.adjacency, task.rng()
    costs = (scores[:, 1] - scores[:, 0]) / np.sqrt(adjacency.sum(axis=1) + 1)
    pool = np.setdiff1d(np.argsort(costs)[: 4 * len(nodes)], nodes)
    fronts = np.stack([rng.choice(pool, len(nodes), replace=False) for _ in range(tried)])
    pairs = np.stack([fronts, np.broadcast_to(nodes, fronts.shape)], axis=-1)
    after = np.stack([task.scores(each[~task.graph.has(each)])[nodes] for each in pairs])
    best = np.take_along_axis(
        pairs, np.argsort(after[..., 1] - after[..., 0], axis=0)[:5, :, None], 0
    )
    return _allowed(task, [*map(tuple, best.reshape(-1, 2))], False)


@_informed
def cut_friends(task: AttackTask) -> np.ndarray:
    """Remove the edges between fragile nodes and the neighbours of their own class."""
    y, adjacency = task.graph.y, task.graph.adjacency
    around = ((adjacency[[node]].indices, node) for node in _standing(task)[1])
    pairs = [(other, node) for others, node in around for other in others if y[other] == y[node]]
    return _allowed(task, pairs, True)


def _towards_honest(task: AttackTask) -> np.ndarray:
    x, y = task.clean.x, task.clean.y
    x = x.toarray() if sparse.issparse(x) else x
    return x[y == 0].mean(axis=0) - x[y == 1].mean(axis=0)


@_informed
def look_honest(task: AttackTask) -> Found:
    """As `best_fronts`, and move the column that tells the classes apart best."""
    gaps, nodes = _towards_honest(task), np.flatnonzero(task.rules.controlled)
    column = int(abs(gaps).argmax())
    assert task.feature_rules
    _, low, high = task.feature_rules.bounds(nodes)
    values = (high if gaps[column] > 0 else low)[:, column]
    return Found(best_fronts(task), edits=Edits(nodes, np.full(len(nodes), column), values))


@_informed
def honest_fronts(task: AttackTask) -> Found:
    """Link each node to all new ones, whose features are as far on the honest side as allowed."""
    rules = task.new_node_rules
    assert rules
    row = np.where(_towards_honest(task) > 0, rules.high, rules.low)
    pairs = [(new, node) for node in _standing(task)[1] for new in task.new_nodes]
    rows = rules.nearest(np.tile(row, (len(task.new_nodes), 1)))
    return Found(_allowed(task, pairs, False), new_nodes=rows)
