"""What a gradient attack maximises, as a mean over the attacked nodes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """How far each node's label leads the best other class."""
    own = labels[:, None]
    return scores.gather(1, own).squeeze(1) - scores.scatter(1, own, -torch.inf).amax(1)


def masked_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Over the nodes that are still right, so that no flip is spent on one that is wrong already."""
    right = logits.argmax(1) == labels
    return (cross_entropy(logits, labels, reduction="none") * right).mean()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-entropy": cross_entropy,
    "masked-cross-entropy": masked_cross_entropy,
    "margin": lambda logits, labels: -margins(logits, labels).relu().mean(),
    "tanh-margin": lambda logits, labels: -margins(logits, labels).tanh().mean(),
    "probability-margin": lambda logits, labels: -margins(logits.softmax(1), labels).mean(),
}
