"""What an attack is given."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphrobust.compute.runtime import running_on
from graphrobust.graphs.graph import Graph, Phase, Threat
from graphrobust.graphs.views import View, view
from graphrobust.metrics.metric import Metric

if TYPE_CHECKING:
    import torch

    from graphrobust.training.checkpoint import TrainedModel


class Injection(NamedTuple):
    """New nodes, numbered on from the graph's: their edges, and a row of features for each."""

    flips: np.ndarray
    x: np.ndarray


class Found(NamedTuple):
    """A search's flips, and whether it had stopped gaining when its passes ran out."""

    flips: np.ndarray
    levelled_off: bool


def attacked_phase(threat: Threat) -> Phase:
    return "test" if threat == "evasion" else "train"


@dataclass(frozen=True, eq=False)
class AttackTask:
    """Propose at most `budget` flips among `nodes`, which is all of them unless the split is inductive."""

    graph: Graph
    budget: int
    threat: Threat
    nodes: np.ndarray
    seed: int
    device: str = "auto"
    threads: int | None = None
    victim: "TrainedModel | None" = None
    starts: tuple[np.ndarray, ...] = ()
    metric: Metric = Metric()  # noqa: RUF009 (frozen)

    @cached_property
    def view(self) -> View:
        """The subgraph on `nodes`. Its node i is `nodes[i]`."""
        return view(self.graph, attacked_phase(self.threat))

    def positions(self, which: str) -> np.ndarray:
        """Where the 'train', 'val' or 'test' nodes, or 'all', are in `view`."""
        chosen = self.nodes if which == "all" else getattr(self.graph.split, which)
        return np.flatnonzero(self.mask(chosen)[self.nodes])

    def running(self) -> AbstractContextManager["torch.device"]:
        """A context in which torch is seeded and uses the task's threads. It gives the device."""
        return running_on(self.device, self.threads, self.seed)

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator, independent of other streams and of the graph that the same seed drew."""
        return np.random.default_rng([self.seed, stream, *b"attack"])

    def mask(self, nodes: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.graph.num_nodes, dtype=bool)
        mask[nodes] = True
        return mask
