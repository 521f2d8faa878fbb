"""Each node's prediction, as a table under the user's own ids."""

from itertools import chain
from pathlib import Path

import numpy as np

from graphrobust.compute.runtime import running_on
from graphrobust.data.export import guarded, set_names, write_tables
from graphrobust.data.graph import Graph
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.scores import probabilities
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.inference import tested_logits


def write_predictions(
    trained: TrainedModel,
    graph: Graph,
    path: Path,
    metric: Metric,
    device: str,
    threads: int | None,
) -> None:
    """A row for each node that testing sees, the unlabelled ones included.

    Of separate copies only the targets are listed, each as on its own copy.
    """
    with running_on(device, threads, trained.info.seed) as chosen:
        logits = tested_logits(trained, graph, chosen)
    ids = guarded(graph.node_ids)
    sets = set_names(graph)
    classes = [*guarded(graph.class_names), ""]  # an unlabelled node's −1 picks the blank

    def row(node: int, predicted: int, own: np.ndarray) -> list[str]:
        figures = [f"{probability:.6g}" for probability in own]
        return [ids[node], sets[node], classes[graph.y[node]], classes[predicted], *figures]

    header = ["id", "split", "label", "predicted", *(f"p({name})" for name in graph.class_names)]
    nodes = visible_nodes(graph, "test")
    if graph.separate:
        is_target = np.isin(nodes, graph.targets)
        nodes, logits = nodes[is_target], logits[is_target]
    rows = map(row, nodes, metric.decisions(logits), probabilities(logits))
    write_tables({path: chain([header], rows)})
