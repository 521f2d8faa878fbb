"""How much an attack shows: in the degrees, in the features of neighbours, and to a detector.

A measure is None where it says nothing of the attack, since 0 or ½ would read as unnoticeable.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from graphrobust.analysis.edge_detectors import (
    adamic_adar_index,
    common_neighbours,
    cosines,
    degrees_of,
    feature_cosines,
    in_chunks,
    neighbours,
    predicted_links,
    row_cost,
)
from graphrobust.attacks.constraints import degree_likelihood_ratio, degree_tail
from graphrobust.data.graph import Graph, as_graph
from graphrobust.graphs.edges import edge_pairs
from graphrobust.metrics.scores import ranking_auc
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError

if TYPE_CHECKING:
    from torch_geometric.data import Data

Noticeability = dict[str, float | None]

_MOST_SAMPLED = 2_000  # nodes or edges of one kind
_FEWEST_SAMPLED = 80
_WORK = 30_000  # the entries that one sample may read, and a fiftieth of the adjacency's more
_OVERDRAFT = 50  # how many times that work the fewest may take
_MOST_REMEMBERED = 1_000

_remembered: dict[str, Noticeability] = {}


def noticeability(graph: "Graph | Data", *, exact: bool = True) -> dict[str, float | None]:
    """Measure how much an attack shows, as `inspect` does. What does not apply is None.

    Args:
        graph: An attacked `Graph`, `Data` or `HeteroData`.
        exact: Whether to use every node and edge, and to train a link predictor as a further
            detector. Without it these are the quick figures that records carry. By default true.

    Returns:
        Each measure by its name. `detection_auc` is the ROC AUC with which the best detector tells
        the added edges from the clean ones.

    Example:
        >>> attacked = graphrobust.attack(graphrobust.generate(nodes=100), "dice", ratio=0.5)
        >>> found = graphrobust.noticeability(attacked, exact=False)
        >>> found["added_cosine"] < found["clean_cosine"], found["detection_auc"] > 0.5
        (True, True)
    """
    graph = as_graph(graph)
    done = graph.perturbation
    if done is None:
        raise InputError("This graph is clean, so there is nothing to notice. Attack it first.")
    if exact:
        return _Traces(graph, exact).measures()
    # The cells of a spec test many models on one graph, and open it again for each.
    changes = done.rows, done.single_arcs, *done.edits, done.new_x, graph.separate, done.owners
    key = digest(graph.clean.digest, *changes)
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _Traces(graph, exact).measures()
    return dict(_remembered[key])


class _Traces:
    """The measures of one attacked graph. Unless they are `exact`, each reads only a sample."""

    def __init__(self, graph: Graph, exact: bool) -> None:
        assert graph.perturbation
        self.graph, self.clean, self.done = graph, graph.clean, graph.perturbation
        self.exact = exact
        self.rng = np.random.default_rng(0)

    def measures(self) -> Noticeability:
        graph, done = self.graph, self.done
        # An arc opposite another, or in a second relation, leaves the simple graph as it was.
        is_rewired = bool(len(done.flips) and not graph.separate) and bool(
            not graph.arcs or done.injected or (graph.adjacency != self.clean.adjacency).nnz
        )
        is_edited = bool(done.edits.count and not graph.separate)
        found = {
            "degree_likelihood_ratio": self._likelihood_ratio() if is_rewired else None,
            "degree_ks": self._degree_ks() if is_rewired else None,
            "clustering_change": self._clustering_change() if is_rewired else None,
            "assortativity_change": self._assortativity_change() if is_rewired else None,
            "node_homophily_ks": self._homophily_ks() if is_rewired or is_edited else None,
        }
        if graph.separate and len(done.flips) and not (done.single_arcs or graph.schema):
            found["degree_likelihood_ratio"] = self._highest_ratio_of_a_copy()
        return {
            name: float(value) if value is not None and np.isfinite(value) else None
            for name, value in (self._detection() | found).items()
        }

    @cached_property
    def _touched(self) -> np.ndarray:
        """A mask of the nodes at which something was changed."""
        touched = np.arange(self.graph.num_nodes) >= self.clean.num_nodes
        touched[self.done.flips] = touched[self.done.edits.nodes] = True
        return touched

    @cached_property
    def _compared(self) -> np.ndarray:
        """A mask of all nodes. In a collection the graphs that were left alone would dilute it."""
        if not (self.graph.items and self.graph.task == "graph"):
            return np.ones(self.graph.num_nodes, bool)
        owners = self.graph.items.batch
        return np.isin(owners, owners[self._touched])

    @cached_property
    def _degree_counts(self) -> list[np.ndarray]:
        """How many nodes have each degree, before the attack and after it."""
        both = (self.clean, self.graph)
        return [
            np.bincount(np.diff(each.adjacency.indptr)[self._compared[: each.num_nodes]])
            for each in both
        ]

    def _likelihood_ratio(self) -> float | None:
        before, after = (degree_tail(np.arange(len(each))) @ each for each in self._degree_counts)
        return float(degree_likelihood_ratio(before, after)) if before[0] and after[0] else None

    def _highest_ratio_of_a_copy(self) -> float | None:
        assert self.done.owners is not None
        copies = np.unique(self.done.owners, return_inverse=True)[1]
        signs = np.repeat(np.where(self.graph.added, 1, -1), 2)
        gains = sparse.coo_array((signs, (np.repeat(copies, 2), self.done.flips.ravel())))
        gains.sum_duplicates()
        degrees = degrees_of(self.clean.adjacency, gains.col)
        terms = degree_tail(degrees + gains.data) - degree_tail(degrees)
        counts = self._degree_counts[0]
        before = degree_tail(np.arange(len(counts))) @ counts[:, None]
        after = before + np.stack([np.bincount(gains.row, each) for each in terms])
        return degree_likelihood_ratio(before, after).max() if before[0, 0] else None

    def _degree_ks(self) -> float:
        return _ks_distance(*((np.arange(len(each)), each) for each in self._degree_counts))

    def _assortativity_change(self) -> float:
        before, after = (
            _assortativity(each.adjacency, self._compared[: each.num_nodes])
            for each in (self.clean, self.graph)
        )
        return after - before

    def _clustering_change(self) -> float | None:
        mean_degree = self.graph.adjacency.nnz / self.graph.num_nodes
        if not (found := self._of_nodes(_clustering, 8 * mean_degree)):
            return None
        before, after = (np.average(values, weights=weights) for values, weights in found)
        return after - before

    def _homophily_ks(self) -> float | None:
        found = self.graph.num_features and self._of_nodes(
            _node_homophily, 2 * row_cost(self.graph.x)
        )
        return _ks_distance(*found) if found else None

    def _of_nodes(
        self, measure: Callable[[Graph, np.ndarray], np.ndarray], per_neighbour: float
    ) -> list[tuple[np.ndarray, np.ndarray]] | None:
        """The values of the same nodes before and after, each with the number that it stands for.

        Touched nodes are sampled apart from the others, so that a small attack is not missed.
        """
        chosen, weights = [], []
        for group in map(np.flatnonzero, (self._touched, self._compared & ~self._touched)):
            nodes = group[self._drawn(len(group))]
            costs = per_neighbour * (1 + degrees_of(self.graph.adjacency, nodes))
            if (count := self._affordable(costs)) is None:
                return None
            chosen.append(nodes[:count])
            weights.append(np.full(count, len(group) / max(count, 1)))
        nodes, weight = np.concatenate(chosen), np.concatenate(weights)
        found = []
        for graph in (self.clean, self.graph):
            is_there = nodes < graph.num_nodes
            own = nodes[is_there]
            costs = per_neighbour * (1 + degrees_of(graph.adjacency, own))
            values = in_chunks(lambda some, graph=graph: measure(graph, some), own, costs)  # type: ignore[misc]
            found.append((values, weight[is_there]))
        return found if _varies(found[0][0], found[1][0]) and len(found[0][0]) else None

    def _drawn(self, count: int, most: int = _MOST_SAMPLED) -> np.ndarray:
        """Places among `count`, in an order of which each start is a fair sample."""
        if self.exact:
            return np.arange(count)
        return self.rng.choice(count, min(count, most), replace=False)

    def _affordable(self, costs: np.ndarray) -> int | None:
        """How many of these a record can pay for, or None if even a few cost too much."""
        work = np.inf if self.exact else _WORK + self.graph.adjacency.nnz / 50
        least = min(len(costs), _FEWEST_SAMPLED)
        if costs[:least].sum() > _OVERDRAFT * work:
            return None
        return max(least, int(np.searchsorted(np.cumsum(costs), work)))

    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The added edges, and the clean ones that are left. With types each has its relation."""
        added, arcs = self.done.rows[self.graph.added], self.clean.arcs
        if arcs and (arcs.schema or self.done.single_arcs):
            clean = (
                arcs.edges[np.isin(arcs.edges[:, 2], added[:, 2])] if arcs.schema else arcs.pairs
            )
            clean = clean[self._drawn(len(clean))]
        elif self.exact:
            clean = edge_pairs(self.clean.adjacency)
        else:  # without listing them all
            adjacency = self.clean.adjacency
            places = self._drawn(adjacency.nnz, 2 * _MOST_SAMPLED).astype(adjacency.indptr.dtype)
            sources = np.searchsorted(adjacency.indptr, places, "right") - 1
            clean = np.column_stack([sources, adjacency.indices[places]])
            clean = clean[clean[:, 0] < clean[:, 1]]
        is_left = self.graph.has(clean, self.done.single_arcs)
        return added[self._drawn(len(added))], clean[is_left]

    def _detection(self) -> Noticeability:
        graph = self.graph
        detectors = ["cosine_auc", "adamic_adar_auc", *["link_predictor_auc"] * self.exact]
        found: Noticeability = dict.fromkeys(
            ["detection_auc", *detectors, "added_cosine", "clean_cosine"]
        )
        if not graph.added.any():
            return found
        edges = self._edges()
        # Separate copies are stored with the clean features, which their edits would change.
        sees_features = not (graph.separate and self.done.edits.count)
        if graph.num_features and sees_features:
            cost = 2 * row_cost(graph.x)
            found["cosine_auc"], found["added_cosine"], found["clean_cosine"] = self._told_apart(
                edges,
                lambda pairs: feature_cosines(graph.x, pairs),
                lambda p: np.full(len(p), cost),
            )
        found["adamic_adar_auc"] = self._told_apart(
            edges,
            lambda pairs: adamic_adar_index(graph.adjacency, pairs),
            lambda pairs: 4 * np.minimum(*degrees_of(graph.adjacency, pairs).T),
        )[0]
        if self.exact and sees_features:
            found["link_predictor_auc"] = self._told_apart(
                edges, lambda pairs: predicted_links(graph, pairs), lambda p: np.ones(len(p))
            )[0]
        # A score that ranks the added edges highest gives them away as well as the opposite one.
        aucs = [auc for name in detectors if (auc := found[name]) is not None]
        return found | {"detection_auc": max((max(auc, 1 - auc) for auc in aucs), default=None)}

    def _told_apart(
        self,
        edges: tuple[np.ndarray, np.ndarray],
        score: Callable[[np.ndarray], np.ndarray | None],
        costs: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[float | None, float | None, float | None]:
        """The AUC of taking low scores for added edges, and the mean score of added and of clean.

        Edges are compared within their relation, or the score would only tell relations apart.
        """
        counts = [self._affordable(costs(each[:, :2])) or 0 for each in edges]
        if not all(counts):
            return None, None, None
        rows = np.concatenate([each[:count] for each, count in zip(edges, counts, strict=True)])
        if (scores := score(rows[:, :2])) is None:
            return None, None, None
        is_added, relations = np.repeat([True, False], counts), rows[:, 2:].sum(axis=1)
        figures, weights = [], []
        for relation in np.flatnonzero(np.bincount(relations[is_added])):
            added, clean = (scores[(relations == relation) & own] for own in (is_added, ~is_added))
            if len(clean) and _varies(added, clean):
                figures.append([ranking_auc(clean, added), added.mean(), clean.mean()])
                weights.append(len(added))
        auc, of_added, of_clean = np.average(figures, 0, weights) if figures else [None] * 3
        return auc, of_added, of_clean


def _varies(*values: np.ndarray) -> bool:
    """One that never does, like the clustering of a bipartite graph, could show no attack."""
    return bool(np.ptp(np.concatenate(values)) > 0)


def _ks_distance(*samples: tuple[np.ndarray, np.ndarray]) -> float:
    """The Kolmogorov-Smirnov distance of two samples, each its values and their weights."""
    (first, first_weights), (second, second_weights) = samples
    places = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    steps = np.concatenate(
        [first_weights / first_weights.sum(), -second_weights / second_weights.sum()]
    )
    return round(float(np.abs(np.cumsum(np.bincount(places, steps))).max()), 12)


def _assortativity(adjacency: sparse.csr_array, among: np.ndarray) -> float:
    """The correlation of the degrees at an edge's ends. NaN if all of those are equal."""
    degrees = (np.diff(adjacency.indptr) * among).astype(np.float64)
    mean = degrees @ degrees / max(degrees.sum(), 1)
    centred = degrees - mean
    spread = degrees @ centred**2
    together = (centred * among) @ (adjacency @ degrees.astype(adjacency.dtype) - mean * degrees)
    return together / spread if spread > 1e-9 else np.nan


def _clustering(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """For each node, the share of the pairs of its neighbours that are linked."""
    place, other = neighbours(graph.adjacency, nodes)
    shared = common_neighbours(graph.adjacency, np.column_stack([nodes[place], other]))
    degrees = degrees_of(graph.adjacency, nodes).astype(np.float64)
    return np.bincount(place, shared, len(nodes)) / np.maximum(degrees * (degrees - 1), 1)


def _node_homophily(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """cos(x_v, Σ_u P_vu x_u) of Chen et al. (2022). The factor of v's own degree cancels."""
    around = graph.adjacency[nodes]
    around.data = (degrees_of(graph.adjacency, around.indices) ** -0.5).astype(np.float32)
    return cosines(graph.x[nodes], around @ graph.x)
