"""What is predicted. A new task takes a file beside this, and a line in `BY_NAME`."""

from graphrobust.data.graph import Graph
from graphrobust.tasks.base import PredictionTask
from graphrobust.tasks.nodes import NodeClassification
from graphrobust.tasks.pairs import EdgeClassification, LinkPrediction
from graphrobust.tasks.whole_graphs import GraphClassification

BY_NAME: dict[str, type[PredictionTask]] = {
    "node": NodeClassification,
    "graph": GraphClassification,
    "link": LinkPrediction,
    "edge": EdgeClassification,
}


def task_of(graph: Graph) -> PredictionTask:
    """The task that this graph poses."""
    return BY_NAME[graph.task](graph)
