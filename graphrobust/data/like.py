"""`--like`: making a graph fit a model that was trained on another."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.encoding import Column, Encoding, fitted
from graphrobust.data.graph_file import load_graph
from graphrobust.data.kept import Keep, kept_by
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError


@dataclass(frozen=True)
class Like:
    """What a graph takes from an earlier one. `encoding` is None if that was made from arrays."""

    classes: list[str]
    keep: Keep
    normalize_features: bool
    features: int
    encoding: Encoding | None

    @staticmethod
    def of(given: Any) -> "Like":
        graph = load_graph(given) if isinstance(given, str | os.PathLike) else given
        if not isinstance(graph, Graph):
            raise InputError(f"`like` is a Graph or a graph file, not a {type(graph).__name__}.")
        normalized = bool((graph.encoding or graph.origin.settings).get("normalize_features"))
        keep = kept_by(graph.arcs)
        return Like(graph.class_names, keep, normalized, graph.num_features, _encoding(graph))


def _encoding(graph: Graph) -> Encoding | None:
    """A graph with named features and no encoding was made from a table of plain numbers."""
    if graph.encoding is not None:
        return Encoding.from_json("The graph of --like", graph.encoding)
    if graph.names.features is None:
        return None
    x = graph.x[graph.split.train]
    x = x.toarray() if sparse.issparse(x) else x
    columns = [Column(name, "number", x[:, [k]]) for k, name in enumerate(graph.names.features)]
    return Encoding(fitted(columns, np.arange(len(x)), standardize=False))
