"""Voting: a hash puts each pair of nodes in one part, so a flip changes one vote at most."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.data.graph import Graph
from graphrobust.defences.ensemble import (
    Ensemble,
    VersionsTrainer,
    Whole,
    mean_log_probabilities,
    pair_hashes,
)
from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import adjacency_from_keys, edge_pairs, pair_keys
from graphrobust.models.base import Model, NodeFeatures
from graphrobust.models.hardening import OWN_PART, TRAIN_ON
from graphrobust.training.defence import Defence
from graphrobust.training.trainer import Trainer


class Voters(Ensemble):
    """Members that vote on disjoint parts: version k is the graph with the edges of part k."""

    def version(self, whole: Whole, number: int) -> Any:
        parts = len(self.versions)
        adjacency = whole.adjacency(np.flatnonzero(whole.hashes % parts == number))
        member: Any = self.member(number)
        if whole.arcs is None:
            return member.prepare(whole.x, adjacency)
        own = whole.hashes_of(whole.arcs.index.T) % parts == number
        return member.prepare(whole.x, adjacency, _with_loops(whole.arcs, own))

    def scaled_output(self, x: NodeFeatures, arcs: Arcs, factors: Tensor) -> Tensor:
        """For members that read types: the log of their mean probabilities, for its gradient."""
        no_pairs = arcs.index.T[:0]
        whole = Whole(x, no_pairs, factors[:0], arcs, self.seed, shown=self._shown)
        parts, outputs = whole.hashes_of(arcs.index.T) % len(self.versions), []
        for number in self.versions:
            own = (parts == number) | arcs.loops
            member: Any = self.member(number)
            own_factors = factors[torch.as_tensor(own, device=factors.device)]
            outputs.append(member.scaled_output(x, arcs.select(own), own_factors))
        return mean_log_probabilities(outputs)


def _with_loops(arcs: Arcs, chosen: np.ndarray) -> Arcs:
    """All arcs between two nodes share a part. No flip touches a loop, so every part has those."""
    return arcs.select(chosen | arcs.loops)


class Voting(Defence):
    """Hardening by wrapping one model, or one for each part, in `Voters`."""

    @property
    def members(self) -> int:  # type: ignore[override]
        return self.params["parts"] if self.params[TRAIN_ON] == OWN_PART else 1

    def training_graphs(self, graph: Graph) -> Iterator[Graph]:
        if self.members == 1:
            yield graph
            return
        pairs = edge_pairs(graph.adjacency)
        parts = pair_hashes(pairs, self.seed) % self.members
        for part in range(self.members):
            keys = pair_keys(pairs[parts == part], graph.num_nodes)
            if arcs := graph.arcs:
                own = pair_hashes(arcs.index.T, self.seed) % self.members == part
                arcs = _with_loops(arcs, own)
            adjacency = adjacency_from_keys(keys, graph.num_nodes)
            yield replace(graph, adjacency=adjacency, arcs=arcs, perturbation=None)

    def trainer(self, member: Model, graph: Graph, device: torch.device) -> Trainer:
        if self.params[TRAIN_ON] != "parts":
            return super().trainer(member, graph, device)
        return VersionsTrainer(self.wrapped([member]), graph, self.params, device)

    def wrapped(self, members: Sequence[Model]) -> Voters:
        return Voters(members, range(self.params["parts"]), self.seed)
