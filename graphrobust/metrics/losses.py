"""What a gradient attack maximises to lower accuracy: a loss for each node, and its mean."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

Loss = Callable[[Tensor, Tensor], Tensor]


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """How far each node's label leads the best other class."""
    own = labels[:, None]
    return scores.gather(1, own).squeeze(1) - scores.scatter(1, own, -torch.inf).amax(1)


def _cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits, labels, reduction="none")


def _masked_cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    """Of the nodes that are still right, so that no flip is spent on one that is wrong already."""
    return _cross_entropies(logits, labels) * (logits.argmax(1) == labels)


NODE_LOSSES: dict[str, Loss] = {
    "cross-entropy": _cross_entropies,
    "masked-cross-entropy": _masked_cross_entropies,
    "margin": lambda logits, labels: -margins(logits, labels).relu(),
    "tanh-margin": lambda logits, labels: -margins(logits, labels).tanh(),
    "probability-margin": lambda logits, labels: -margins(logits.softmax(1), labels),
}


def _mean_of(node_loss: Loss) -> Loss:
    return lambda logits, labels: node_loss(logits, labels).mean()


LOSSES: dict[str, Loss] = {name: _mean_of(node_loss) for name, node_loss in NODE_LOSSES.items()}
