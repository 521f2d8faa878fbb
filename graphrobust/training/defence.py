"""What training asks of a way to harden a model. `graphrobust.defences` has the answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from graphrobust.data.graph import Graph
from graphrobust.models.base import Model
from graphrobust.models.entry import ModelEntry
from graphrobust.support.user_code import load_target
from graphrobust.tasks import task_of
from graphrobust.training.trainer import Trainer


class Defence:
    """How a hardened model is trained and put together from its members, each a plain model.

    This base class leaves a model as it is. `start` is a trained model to go on from.
    """

    members = 1
    start: Any = None

    def __init__(self, entry: ModelEntry, params: Mapping[str, Any], seed: int) -> None:
        self.entry = entry
        self.params = params
        self.seed = seed

    @staticmethod
    def of(entry: ModelEntry, params: Mapping[str, Any], seed: int) -> "Defence":
        kind = entry.hardening.entry.load() if entry.hardening else Defence
        return kind(entry, params, seed)

    @property
    def member_seeds(self) -> list[int]:
        """A member's random numbers must not depend on how long another one trained."""
        if self.members == 1:
            return [self.seed]
        return np.random.SeedSequence(self.seed).generate_state(self.members).tolist()

    def require_applicable(self, graph: Graph) -> None:
        """Refuse the graph before any work, if need be."""

    def require_suitable(self, member: Model) -> None:
        """The same for the model, once it is built."""

    def threat_model(self, graph: Graph) -> dict[str, Any] | None:
        """What it trains against, as checked and plain values."""
        return None

    def training_graphs(self, graph: Graph) -> Iterator[Graph]:
        """One for each member."""
        yield graph

    def trainer(self, member: Model, graph: Graph, device: torch.device) -> Trainer:
        return load_target(task_of(graph).trainer)(member, graph, self.params, device)

    def wrapped(self, members: Sequence[Model]) -> Model:
        return members[0]
