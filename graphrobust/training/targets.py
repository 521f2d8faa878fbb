"""The labelled nodes of a phase, and how a model's output is scored on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import View
from graphrobust.metrics.losses import NODE_LOSSES
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import Model
from graphrobust.models.settings import CLASS_WEIGHTS, STOP_ON
from graphrobust.support.errors import InputError
from graphrobust.support.params import Param, checked


class Targets:
    def __init__(
        self, seen: View, device: torch.device, class_weights: list[float] | None = None
    ) -> None:
        self.nodes = torch.as_tensor(seen.targets, device=device)
        self.labels = torch.as_tensor(seen.labels, device=device)
        self._weights = None if class_weights is None else torch.tensor(class_weights).to(device)

    def loss(self, logits: Tensor) -> Tensor:
        weights = None if self._weights is None else self._weights.to(logits.dtype)
        return cross_entropy(logits.index_select(0, self.nodes), self.labels, weights)

    def margin_loss(self, logits: Tensor) -> Tensor:
        """−tanh of each node's margin, so that a node that is lost anyway stops pulling."""
        losses = NODE_LOSSES["tanh-margin"](logits.index_select(0, self.nodes), self.labels)
        if self._weights is None:
            return losses.mean()
        weights = self._weights[self.labels]
        return (losses * weights).sum() / weights.sum()

    def accuracy(self, logits: Tensor) -> float:
        right = logits.index_select(0, self.nodes).argmax(1) == self.labels
        return int(right.sum()) / len(right)

    def score(self, metric: Metric, logits: Tensor) -> float:
        outputs = logits.index_select(0, self.nodes).cpu().numpy()
        score = metric.score(outputs, self.labels.cpu().numpy())
        if score is None:
            raise InputError(
                f"The validation nodes' classes leave {metric.name} undefined. Set another stop_on."
            )
        return score


def class_weights(model: Model, params: Mapping[str, Any], graph: Graph) -> list[float] | None:
    """Balanced weights are scikit-learn's: inverse to the classes' sizes in the training set."""
    weights = _setting(model, params, CLASS_WEIGHTS)
    if weights == "balanced":
        sizes = _class_sizes(graph)
        return (sizes.sum() / (len(sizes) * sizes.clip(min=1))).tolist()
    if weights is not None and len(weights) != graph.num_classes:
        raise InputError(
            f"class_weights has {len(weights)} values, and the graph has {graph.num_classes} "
            f"classes. Give one for each, in this order: {', '.join(graph.class_names[:10])}."
        )
    return weights


def stopping_metric(model: Model, params: Mapping[str, Any], graph: Graph) -> Metric | None:
    """None stands for the loss. A metric of one class is of the rarest in the training set."""
    name = _setting(model, params, STOP_ON)
    if name == "loss":
        return None
    sizes = _class_sizes(graph)
    return Metric(name, positive=int(np.where(sizes > 0, sizes, np.inf).argmin()))


def _class_sizes(graph: Graph) -> np.ndarray:
    return np.bincount(graph.y[graph.split.train], minlength=graph.num_classes)


def _setting(model: Model, params: Mapping[str, Any], param: Param) -> Any:
    """A value arrives unchecked if a user's constructor has an argument of the same name."""
    value = params.get(param.name, param.default)
    try:
        return checked(param.name, value, param.kind)
    except InputError:
        model.warn(f"Only the model's constructor uses {param.name} = {value}, not the trainer.")
        return param.default
