"""Scores by which a defender tells which edges belong in a graph. None is told of the attack."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.edges import adjacency_from_keys, contains, edge_keys, key_pairs, pair_keys
from graphrobust.graphs.features import Features

_CHUNK = 2**19  # entries of a matrix that are gathered at once
_DENSE_DISCOUNT = 16  # a dense row's entries take that much less time than a sparse one's
_DECIMALS = 5  # so that rounding errors break no tie

_FOLDS = 5
_MOST_TRAINING_EDGES = 20_000
_DIMENSIONS = 32
_STEPS = 4


def in_chunks(
    measure: Callable[[np.ndarray], np.ndarray], items: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """A value for each item, in bounded memory. `costs` count the entries that each one reads."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs) // _CHUNK)) + 1
    return np.concatenate([measure(some) for some in np.split(items, starts)])


def row_cost(x: Features) -> float:
    return 1 + (x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1] / _DENSE_DISCOUNT)


def cosines(first: Features, second: Features) -> np.ndarray:
    """Of each row with its counterpart, and 0 where one of them is all zero."""
    if sparse.issparse(first):
        first, second, ones = _in_double(first), _in_double(second), np.ones(first.shape[1])
        products = first.multiply(second) @ ones
        first.data **= 2
        second.data **= 2
        lengths = np.sqrt((first @ ones) * (second @ ones))
    else:
        first, second = first.astype(np.float64), second.astype(np.float64)
        products = np.vecdot(first, second)
        lengths = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
    return np.round(products / np.where(lengths > 0, lengths, 1), _DECIMALS)


def _in_double(rows: sparse.csr_array) -> sparse.csr_array:
    """`astype` would sort the rows too."""
    return sparse.csr_array((rows.data.astype(np.float64), rows.indices, rows.indptr), rows.shape)


def feature_cosines(x: Features, pairs: np.ndarray) -> np.ndarray:
    costs = np.full(len(pairs), 2 * row_cost(x))
    return in_chunks(lambda some: cosines(x[some[:, 0]], x[some[:, 1]]), pairs, costs)


def common_neighbours(
    adjacency: sparse.csr_array, pairs: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Their number for each pair, or the sum of their `weights`.

    Only the end of lower degree lists its neighbours, so a hub's edges do not cost its degree each.
    """
    nodes = adjacency.shape[0]

    def summed(some: np.ndarray) -> np.ndarray:
        is_new = np.diff(some[:, 1], prepend=-1) != 0
        pair, listed = neighbours(adjacency, some[:, 0])
        place, searched = neighbours(adjacency, some[is_new, 1])
        keys = np.append(place * nodes + searched, len(some) * nodes)
        wanted = (np.cumsum(is_new) - 1)[pair] * nodes + listed
        is_common = keys[np.searchsorted(keys, wanted)] == wanted
        terms = None if weights is None else weights[listed[is_common]]
        return np.bincount(pair[is_common], terms, len(some))

    first, second = degrees_of(adjacency, pairs).T
    turned = np.where((first > second)[:, None], pairs[:, ::-1], pairs)
    order = np.argsort(turned[:, 1])
    sums = np.empty(len(pairs))
    sums[order] = in_chunks(summed, turned[order], np.minimum(first, second)[order])
    return sums


def neighbours(adjacency: sparse.csr_array, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each edge at one of the nodes, that one's place among them, and the other end."""
    rows = adjacency[nodes]
    return np.repeat(np.arange(len(nodes)), np.diff(rows.indptr)), rows.indices


def degrees_of(adjacency: sparse.csr_array, nodes: np.ndarray) -> np.ndarray:
    return adjacency.indptr[nodes + 1] - adjacency.indptr[nodes]


def adamic_adar_index(adjacency: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    rarity = 1 / np.log(np.maximum(np.diff(adjacency.indptr), 2))
    return np.round(common_neighbours(adjacency, pairs, rarity), _DECIMALS)


def predicted_links(graph: BaseGraph, pairs: np.ndarray) -> np.ndarray | None:
    """For each pair, the log-odds of being an edge, from a predictor trained on the graph as it is.

    A predictor that has seen an edge would vouch for it. So the pairs fall into folds, and each
    fold is described on the graph without its edges, and scored by a regression on the others.
    None says that the graph is too small, or too full, to learn from.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    rng, nodes = np.random.default_rng(0), graph.num_nodes
    keys = edge_keys(graph.adjacency)
    edges = key_pairs(rng.choice(keys, min(len(keys), _MOST_TRAINING_EDGES), replace=False), nodes)
    others = _rewired(graph, rng.permuted(edges, axis=1), rng)
    others = others[(others[:, 0] != others[:, 1]) & ~contains(keys, pair_keys(others, nodes))]
    every = np.concatenate([edges, others, pairs])
    answers = np.repeat([1, 0, -1], [len(edges), len(others), len(pairs)])
    folds, edge_folds = _fold_of(pair_keys(every, nodes)), _fold_of(keys)
    if any(len(np.unique(folds[answers == answer])) < _FOLDS for answer in (0, 1)):
        return None

    signals = _signals(graph, rng)
    parts = [
        _described(graph, adjacency_from_keys(keys[edge_folds != k], nodes), signals, every[own])
        for k, own in enumerate(folds == np.arange(_FOLDS)[:, None])
    ]
    rows = np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
    rows = StandardScaler().fit(rows[answers >= 0]).transform(rows)
    scores = np.empty(len(every))
    for fold in np.unique(folds[answers < 0]):
        known, asked = (folds != fold) & (answers >= 0), (folds == fold) & (answers < 0)
        scores[asked] = (
            LogisticRegression().fit(rows[known], answers[known]).decision_function(rows[asked])
        )
    return scores[answers < 0]


def _fold_of(keys: np.ndarray) -> np.ndarray:
    """By a hash, so that a pair has one fold wherever it is listed."""
    return (keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) % _FOLDS


def _rewired(graph: BaseGraph, edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each with its second end replaced by any node of that type, or of that whole graph."""
    groups = graph.items.batch if graph.items and graph.task == "graph" else graph.node_types
    sizes, own = np.bincount(groups), groups[edges[:, 1]]
    places = np.cumsum(sizes)[own] - 1 - rng.integers(sizes[own])
    return np.column_stack([edges[:, 0], np.argsort(groups, kind="stable")[places]])


def _signals(graph: BaseGraph, rng: np.random.Generator) -> list[np.ndarray]:
    """What is spread along the edges: noise, which then shows nearness, and the features."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.preprocessing import normalize

    noise = rng.standard_normal((graph.num_nodes, _DIMENSIONS), np.float32)
    if not graph.num_features:
        return [noise]
    x = normalize(graph.x)
    if min(x.shape) > _DIMENSIONS:
        with np.errstate(invalid="ignore", divide="ignore"):  # of features that never vary
            x = TruncatedSVD(_DIMENSIONS, random_state=0).fit_transform(x)
    x = x.toarray() if sparse.issparse(x) else x
    return [noise, x - x.mean(axis=0)]


def _described(
    graph: BaseGraph, adjacency: sparse.csr_array, signals: list[np.ndarray], pairs: np.ndarray
) -> np.ndarray:
    """A row of evidence for each pair, the same whichever end comes first."""
    counts = [*np.sort(degrees_of(adjacency, pairs)).T, adamic_adar_index(adjacency, pairs)]
    columns = list(np.log1p(counts))
    if graph.num_features:
        columns.append(feature_cosines(graph.x, pairs))
    sizes = np.diff(adjacency.indptr).astype(np.float32)[:, None] + 1
    for signal in signals:
        for _ in range(_STEPS):
            columns.append(feature_cosines(signal, pairs))
            signal = (signal + adjacency @ signal) / sizes
        columns.append(feature_cosines(signal, pairs))
    return np.column_stack(columns)
