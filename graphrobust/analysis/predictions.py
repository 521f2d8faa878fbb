"""Each node's prediction, as a table under the user's own ids."""

from itertools import chain
from pathlib import Path

import numpy as np
from scipy.special import softmax

from graphrobust.analysis.evaluation import predict
from graphrobust.compute.runtime import running_on
from graphrobust.data.export import guarded, set_names, write_tables
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view, visible_nodes
from graphrobust.training.checkpoint import TrainedModel


def write_predictions(
    trained: TrainedModel, graph: Graph, path: Path, device: str, threads: int | None
) -> None:
    """A row for each node that testing sees, the unlabelled ones included."""
    with running_on(device, threads, trained.info.seed) as chosen:
        probabilities = softmax(predict(trained, view(graph, "test"), chosen), axis=1)
    ids, classes, sets = (
        guarded(graph.node_ids),
        [*guarded(graph.class_names), ""],
        set_names(graph),
    )
    header = ["id", "split", "label", "predicted", *(f"p({name})" for name in graph.class_names)]
    rows = (
        [
            ids[node],
            sets[node],
            classes[graph.y[node]],
            classes[np.argmax(row)],
            *(f"{p:.6g}" for p in row),
        ]
        for node, row in zip(visible_nodes(graph, "test"), probabilities, strict=True)
    )
    write_tables({path: chain([header], rows)})
