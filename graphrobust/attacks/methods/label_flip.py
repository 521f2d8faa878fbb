"""Label flips, chosen greedily by the gradient through a linear surrogate's training."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.propagation import propagated_rows
from graphrobust.attacks.ridge_surrogate import weights_by_label
from graphrobust.attacks.surrogate import completed_labels
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import view, visible_nodes
from graphrobust.metrics.losses import attack_loss
from graphrobust.models.base import tensors_of
from graphrobust.support.progress import track

_MOST_STEPS = 200  # a larger budget takes several labels from each gradient
_SPREAD = 1.0  # of the clean logits. Regression leaves them far too close for a softmax


def label_flip(task: AttackTask) -> Found:
    """Training labels come first. Only a larger budget than those goes on to validation labels."""
    rules, graph = task.label_rules, task.graph
    assert rules
    train = graph.split["train"]
    is_open = np.isin(train, rules.nodes)
    count = min(rules.budget, int(is_open.sum()))
    chosen: dict[int, int] = {}
    with task.running() as device, track(f"label-flip, {count:,} labels", count) as advance:
        labels, each_step = graph.y[train].copy(), math.ceil(count / _MOST_STEPS)
        gains_at = partial(_gains, meta_objective(task, device), graph.num_classes, device)
        while len(chosen) < count:
            gains = gains_at(labels)
            best = np.where(is_open, gains.max(axis=1), -np.inf)
            places = np.argsort(-best, kind="stable")[: min(each_step, count - len(chosen))]
            labels[places], is_open[places] = gains[places].argmax(axis=1), False
            chosen |= zip(rules.take(train[places]), labels[places], strict=True)
            advance(len(places))
    # Validation then agrees with the poisoned training, so that early stopping does not undo it.
    confusions = np.zeros((graph.num_classes,) * 2)
    np.add.at(confusions, (graph.y[train], labels), 1)
    np.fill_diagonal(confusions, -1)
    rest = rules.take(task.rng().permutation(rules.nodes))
    chosen |= zip(rest, confusions.argmax(axis=1)[graph.y[rest]], strict=True)
    return Found(np.empty((0, 2), np.int64), labels=chosen)


def meta_objective(task: AttackTask, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The attacker's loss on its goal, as a function of the one-hot training labels."""
    graph, seen = task.graph, view(task.graph, "test")
    learnt = torch.as_tensor(weights_by_label(propagated_rows(view(graph, "train"))), device=device)
    x, adjacency = tensors_of(seen, device)
    operator = adjacency.plus_identity().normalized()
    goal = graph.split["test"] if task.goal is None else task.goal
    places = torch.as_tensor(np.searchsorted(visible_nodes(graph, "test"), goal), device=device)

    def scores(one_hot: Tensor) -> Tensor:
        return (operator @ (operator @ (x @ (learnt @ one_hot))))[places]

    known = graph.y[graph.split["train"]]
    clean = scores(_one_hot(known, graph.num_classes, device))
    scale = _SPREAD / (clean - clean.mean(1, keepdim=True)).square().mean().sqrt().clamp_min(1e-12)
    guessed = (scale * clean).cpu().numpy()
    assumed = completed_labels(graph.y[goal], guessed, task.metric, graph.y[graph.y != UNLABELLED])
    wanted = torch.as_tensor(assumed, device=device)
    return lambda one_hot: attack_loss(
        task.metric, "probability-margin", scale * scores(one_hot), wanted
    )


def _gains(
    objective: Callable[[Tensor], Tensor], classes: int, device: torch.device, labels: np.ndarray
) -> np.ndarray:
    """For each training node and other class, the first-order gain of that label."""
    one_hot = _one_hot(labels, classes, device).requires_grad_()
    (gradient,) = torch.autograd.grad(objective(one_hot), one_hot)
    gains = gradient - (gradient * one_hot.detach()).sum(1, keepdim=True)
    return gains.masked_fill(one_hot > 0, -torch.inf).cpu().numpy()


def _one_hot(labels: np.ndarray, classes: int, device: torch.device) -> Tensor:
    return torch.eye(classes, device=device)[torch.as_tensor(labels, device=device)]
