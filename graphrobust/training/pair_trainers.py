"""Training on pairs: each step scores only the training pairs, for links with new negatives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from graphrobust.data.graph import Graph
from graphrobust.graphs.items import ItemNodes
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import Model
from graphrobust.models.entry import STOP_ON
from graphrobust.tasks.base import RowItems
from graphrobust.tasks.pairs import LinkPrediction
from graphrobust.training.trainer import FinalCheck, Supervision, Trainer, class_weights


class PairTrainer(Trainer):
    """Every model of pairs prepares a graph as a dataclass whose `items` can be replaced."""

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        super().__init__(model, graph, params, device)
        assert graph.items
        self._on_all_pairs = self.validation_input, self.validation
        self._device = device
        self._weights = class_weights(model, params, graph)
        train, val = graph.split["train"], graph.split["val"]
        self.validation_input, self.validation = self._on(graph.items.only(val), graph.y[val])
        self._train_input, self._train = self._on(graph.items.only(train), graph.y[train])

    def final_check(self) -> FinalCheck:
        """On all pairs at once, as every later score is taken."""
        return FinalCheck(*self._on_all_pairs, self.metric)

    def _on(self, pairs: ItemNodes, labels: np.ndarray) -> tuple[Any, Supervision]:
        rows = RowItems(labels, pairs.nodes, np.arange(pairs.count))
        supervision = Supervision(rows, self._device, self._weights)
        return replace(self._train_input, items=pairs), supervision


class LinkTrainer(PairTrainer):
    """Learns the graph's edges as they are now, poisoned or not, against fresh non-edges.

    It stops by ROC AUC unless told otherwise. The validation loss rises long before the ranking
    suffers, since the model grows sure of the links that it is given.
    """

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        super().__init__(model, graph, params, device)
        self._task = LinkPrediction(graph)
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        if STOP_ON.name not in params and self._task.class_sizes("val").all():
            self.metric = Metric("roc_auc")

    def step(self) -> None:
        self._train_input, self._train = self._on(*self._task.training_pairs(self._rng))
        super().step()
