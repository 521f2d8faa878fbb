"""Drawings of graphs that an audit has turned, with the flips that did it."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from graphrobust.reports.chart import (
    COLOURS,
    DOTTED,
    GREY,
    MARKERS,
    NO_LINE,
    Chart,
    Look,
    Plot,
    Point,
    Series,
)
from graphrobust.reports.selection import Layout
from graphrobust.verdicts.grid import grouped
from graphrobust.verdicts.record_keys import Json

_EDGES = {
    "edges": ("edge", Look(GREY, width=0.8)),
    "removed": ("removed", Look("#0072B2", line=DOTTED, width=2)),
    "added": ("added", Look("#D55E00", width=2)),
}
_NODE_COLOURS = (COLOURS[-1], *COLOURS[2:-1])  # without those of the flips
_ROUNDS = 60


def turned_charts(layout: Layout) -> Iterator[Chart]:
    """One for each audited model on each collection, from its first seed that has any."""
    records = (record for record in layout.shown.done if record.turned_graphs)
    for (dataset, model), own in grouped(records, lambda r: (r.dataset_name, r.model_name)).items():
        first = own[0]
        yield Chart(
            f"Graphs of {layout.names(dataset)} that turned {layout.names(model)}",
            f"Seed {first.seed}. Each has its class, and what the model says after the flips.",
            [graph_plot(each) for each in first.turned_graphs],
            "turned",
        )


def graph_plot(graph: Json) -> Plot:
    """Of one of a record's `turned_graphs`."""
    kinds = np.array(graph["kinds"])
    places = _laid_out(len(kinds), graph["edges"] + graph["removed"]).tolist()
    points = [Point(x, f"node {node}", y) for node, (x, y) in enumerate(places)]
    gap = Point(0, "", None)
    series = [
        Series(
            name,
            look,
            [each for one, other in graph[key] for each in (points[one], points[other], gap)],
        )
        for key, (name, look) in _EDGES.items()
        if graph[key]
    ]
    for kind in np.unique(kinds).tolist():
        look = Look(_NODE_COLOURS[kind % len(_NODE_COLOURS)], MARKERS[kind % len(MARKERS)], NO_LINE)
        series.append(
            Series(f"kind {kind}", look, [points[k] for k in np.flatnonzero(kinds == kind)])
        )
    title = f"Graph {graph['id']}: {graph['label']} taken for {graph['predicted']}"
    return Plot(title, "", "", series, has_axes=False)


def _laid_out(nodes: int, edges: list[list[int]]) -> np.ndarray:
    """Places whose distances are near the path lengths, by stress majorisation."""
    from scipy.sparse.csgraph import shortest_path

    ends = np.array(edges, int).reshape(-1, 2).T
    lengths = shortest_path(
        sparse.csr_array((np.ones(len(edges)), tuple(ends)), (nodes, nodes)), directed=False
    )
    lengths[np.isinf(lengths)] = lengths[np.isfinite(lengths)].max() / 2 + 2
    centring = np.eye(nodes) - 1 / nodes
    values, vectors = np.linalg.eigh(-centring @ lengths**2 @ centring / 2)
    places = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0))
    places += np.random.default_rng(0).normal(0, 0.05, places.shape)  # which parts twin nodes
    weights = (lengths > 0) / np.maximum(lengths, 1) ** 2
    inverse = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    for _ in range(_ROUNDS):
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        pulls = weights * lengths / np.maximum(distances, 1e-9)
        places = inverse @ (np.diag(pulls.sum(axis=1)) - pulls) @ places
    return places
