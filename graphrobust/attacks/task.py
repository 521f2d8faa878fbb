"""What an attack is given."""

from dataclasses import dataclass

import numpy as np

from graphrobust.graph import Graph, Threat


@dataclass(frozen=True, eq=False)
class AttackTask:
    """Propose at most `budget` flips among `nodes`, which is all of them unless the split is inductive."""

    graph: Graph
    budget: int
    threat: Threat
    nodes: np.ndarray
    seed: int
    device: str

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator, independent of other streams and of the graph that the same seed drew."""
        return np.random.default_rng([self.seed, stream, *b"attack"])

    def mask(self, nodes: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.graph.num_nodes, dtype=bool)
        mask[nodes] = True
        return mask
