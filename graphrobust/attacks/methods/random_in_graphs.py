"""Random flips within each graph of a collection: the control."""

import numpy as np

from graphrobust.attacks.graph_moves import CollectionMoves, GraphMoves
from graphrobust.attacks.task import AttackTask, Found


def random(task: AttackTask) -> Found:
    moves, rng = CollectionMoves(task, chooses=True), task.rng()
    return moves.found([_drawn(graph, rng) for graph in moves.graphs])


def _drawn(graph: GraphMoves, rng: np.random.Generator) -> np.ndarray:
    """A fair coin decides between removing and adding, until one kind runs out."""
    count = graph.size**2 if graph.is_limited else 8 * (graph.budget + len(graph.edges))
    kinds = [
        rng.permutation(graph.usable(graph.edges)),
        rng.permutation(graph.drawn(min(count, 2**16), rng)),
    ]
    turns = np.concatenate([rng.exponential(size=len(kind)).cumsum() for kind in kinds])
    return graph.taken(np.concatenate(kinds)[np.argsort(turns)], graph.budget)
