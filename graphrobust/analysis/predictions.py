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
        logits = predict(trained, view(graph, "test"), chosen)
    probabilities = softmax(logits, axis=1)
    ids = guarded(graph.node_ids)
    sets = set_names(graph)
    classes = [*guarded(graph.class_names), ""]  # an unlabelled node's −1 picks the blank

    def row(node: int, own: np.ndarray) -> list[str]:
        label = classes[graph.y[node]]
        predicted = classes[np.argmax(own)]
        figures = [f"{probability:.6g}" for probability in own]
        return [ids[node], sets[node], label, predicted, *figures]

    header = ["id", "split", "label", "predicted", *(f"p({name})" for name in graph.class_names)]
    nodes = visible_nodes(graph, "test")
    rows = (row(node, own) for node, own in zip(nodes, probabilities, strict=True))
    write_tables({path: chain([header], rows)})
