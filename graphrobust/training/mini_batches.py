"""Training on a collection of graphs: an epoch takes a step for each of its random batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from graphrobust.data.graph import Graph
from graphrobust.data.pyg_collection import as_batch
from graphrobust.graphs.batches import batch_of, with_dense_features
from graphrobust.graphs.views import view
from graphrobust.models.base import Model
from graphrobust.models.entry import BATCH_SIZE
from graphrobust.tasks import task_of
from graphrobust.tasks.base import RowItems
from graphrobust.training.trainer import Supervision, Trainer, class_weights, setting


class BatchTrainer(Trainer):
    """Validation, stopping and the best weights are those of the default trainer."""

    def __init__(
        self, model: Model, graph: Graph, params: Mapping[str, Any], device: torch.device
    ) -> None:
        super().__init__(model, graph, params, device)
        self._device = device
        self._seen = with_dense_features(view(graph, "train"))
        self._labels = task_of(graph).items("train").labels
        self._weights = class_weights(model, params, graph)
        self._batches = -(-len(self._labels) // setting(model, params, BATCH_SIZE))

    def step(self) -> None:
        if self._batches == 1:
            return super().step()
        self.model.train()
        # They are of one size, give or take a graph: a small last one would make a noisy step.
        for numbers in np.array_split(torch.randperm(len(self._labels)).numpy(), self._batches):
            prepared = self.model.prepare_view(batch_of(self._seen, numbers), self._device)
            items = RowItems(self._labels[numbers], numbers[:0], np.arange(len(numbers)))
            loss_of = self.loss_on(Supervision(items, self._device, self._weights))
            self.model.train_epoch(prepared, loss_of, self._optimizer)
        self.model.eval()


def known_graphs(graph: Graph, device: torch.device) -> Any:
    """For a user's procedure: a PyG `Batch` of the training and validation graphs, with masks."""
    data = as_batch(graph, np.union1d(graph.split.train, graph.split.val)).to(device)
    data.num_classes = graph.num_classes
    return data
