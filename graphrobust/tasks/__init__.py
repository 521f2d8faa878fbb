"""What is predicted. A new task takes a file beside this, and a line in `task_of`."""

from graphrobust.data.graph import Graph
from graphrobust.tasks.base import PredictionTask
from graphrobust.tasks.nodes import NodeClassification


def task_of(graph: Graph) -> PredictionTask:
    """The task that this graph poses."""
    return NodeClassification(graph)
