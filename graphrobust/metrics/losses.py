"""The losses that a gradient attack maximises to lower each metric.

Accuracy takes the mean of a loss for each node. Another metric that counts decisions weights each
node's loss by what that node's fall would cost it. A metric of the ranking is smoothed instead.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrobust.metrics.metric import HITS, OF_LINKS, OF_THE_RANKING, Metric
from graphrobust.metrics.scores import are_probabilities

Loss = Callable[[Tensor, Tensor], Tensor]

_CURVE_POINTS = 48
_BLUR = 0.6  # of the scores' standard deviation
_TINY = 1e-12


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


def attack_loss(metric: Metric, loss: str, outputs: Tensor, labels: Tensor) -> Tensor:
    """It rises as the metric falls. `loss` names the loss of one node, where there is one."""
    if metric.name == "accuracy":
        return LOSSES[loss](at_threshold(metric, outputs), labels)
    logits = _as_logits(outputs)
    if metric.name in OF_THE_RANKING:
        smoothed = _smoothed_ranks if metric.name in OF_LINKS else _smoothed
        positive = metric.ranked_class
        return -smoothed(metric.name, _log_odds(logits, positive), labels == positive)
    if metric.has_two_sides:
        assert metric.positive is not None
        logits, labels = _as_two_classes(metric, logits), (labels == metric.positive).long()
    else:
        logits = at_threshold(metric, outputs) if metric.threshold else logits
    weights = _stakes(metric.name, logits.detach(), labels)
    return (NODE_LOSSES[loss](logits, labels) * weights).sum() / weights.sum().clamp_min(_TINY)


def margins_and_stakes(
    metric: Metric, outputs: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each item's margin for this metric, the class that leads and its rival, and what is at stake.

    In a ranking, the margin is the log-odds of the item's own side.
    """
    logits, stakes = _as_logits(outputs), torch.ones(len(labels))
    if metric.name not in OF_THE_RANKING and not metric.has_two_sides:
        logits = at_threshold(metric, outputs) if metric.threshold else logits
        rivals = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
        stakes = stakes if metric.name == "accuracy" else _stakes(metric.name, logits, labels)
        return margins(logits, labels), labels, rivals, stakes
    positive = metric.ranked_class
    is_positive = labels == positive
    other = _others(logits, positive).argmax(1)
    other += other >= positive
    if metric.name in OF_THE_RANKING:
        lead = _log_odds(logits, positive)
    else:
        two = _as_two_classes(metric, logits)
        lead, stakes = two[:, 1], _stakes(metric.name, two, is_positive.long())
    own, rival = (
        torch.where(is_positive, positive, other),
        torch.where(is_positive, other, positive),
    )
    return torch.where(is_positive, lead, -lead), own, rival, stakes


def read_as_whole(metric: Metric, rows: Tensor, outputs: Tensor) -> Tensor:
    """Some `rows` of the `outputs`, such that they pass for probabilities only if all rows do.

    A few rows of logits may sum to 1 by chance. Shifted, they mean the same and cannot.
    """
    if metric.name == "accuracy" and metric.threshold is None:  # it never asks
        return rows
    return rows - 2 if _are_probabilities(rows) and not _are_probabilities(outputs) else rows


def at_threshold(metric: Metric, outputs: Tensor) -> Tensor:
    """Logits in which the positive class takes the lead where the threshold flags it."""
    if metric.threshold is None:
        return outputs
    assert metric.positive is not None
    logits = _as_logits(outputs)
    own = _others(logits, metric.positive).amax(1) + _as_two_classes(metric, logits)[:, 1]
    is_positive = torch.arange(logits.shape[1], device=logits.device) == metric.positive
    return torch.where(is_positive, own[:, None], logits)


def _as_logits(outputs: Tensor) -> Tensor:
    return (outputs + _TINY).log() if _are_probabilities(outputs) else outputs


def _are_probabilities(outputs: Tensor) -> bool:
    return are_probabilities(outputs.detach().cpu().numpy())


def _others(logits: Tensor, positive: int) -> Tensor:
    return torch.cat([logits[:, :positive], logits[:, positive + 1 :]], 1)


def _log_odds(logits: Tensor, positive: int) -> Tensor:
    return logits[:, positive] - _others(logits, positive).logsumexp(1)


def _as_two_classes(metric: Metric, logits: Tensor) -> Tensor:
    """Logits of 'negative' and 'positive', which are equal where the metric's decision turns."""
    assert metric.positive is not None
    if metric.threshold is None:
        lead = logits[:, metric.positive] - _others(logits, metric.positive).amax(1)
    else:
        bar = math.log(metric.threshold) - math.log1p(-metric.threshold)
        lead = _log_odds(logits, metric.positive) - bar
    return torch.stack([torch.zeros_like(lead), lead], 1)


def _stakes(name: str, logits: Tensor, labels: Tensor) -> Tensor:
    """In proportion to what the metric loses if a node goes to its strongest wrong class."""
    classes = logits.shape[1]
    predicted = logits.argmax(1)
    sizes = labels.bincount(minlength=classes).to(logits)
    if name == "balanced_accuracy":
        return 1 / sizes[labels]
    if name == "recall":
        return labels.to(logits)
    called = predicted.bincount(minlength=classes).to(logits)
    hits = labels[predicted == labels].bincount(minlength=classes).to(logits)
    false_alarms = called - hits
    if name == "precision":  # adding one keeps both kinds in play while a count is zero
        return torch.where(labels == 1, false_alarms[1] + 1, hits[1] + 1)
    # F1 is 2 · hits / (size + hits + false alarms). These are its two slopes.
    squared = (sizes + called).clamp_min(1) ** 2
    for_a_miss = (sizes + false_alarms) / squared
    for_an_alarm = hits / squared
    if name == "f1":
        return torch.where(labels == 1, for_a_miss[1], for_an_alarm[1])
    rivals = logits.scatter(1, labels[:, None], -torch.inf).argmax(1)
    return for_a_miss[labels] + for_an_alarm[rivals]


def _smoothed(name: str, ranking: Tensor, actual: Tensor) -> Tensor:
    """The area under the ROC or the precision-recall curve, with each threshold blurred."""
    standard = (ranking - ranking.mean()) / (ranking.var(correction=0) + _TINY).sqrt()
    low, high = (float(bound) for bound in standard.detach().aminmax())
    thresholds = torch.linspace(high + 6 * _BLUR, low - 6 * _BLUR, _CURVE_POINTS).to(ranking)
    flagged = torch.sigmoid((standard[:, None] - thresholds) / _BLUR)
    hits = actual.to(ranking) @ flagged
    false_alarms = (~actual).to(ranking) @ flagged
    recalls = hits / actual.sum().clamp_min(1)
    if name == "roc_auc":
        return torch.trapezoid(recalls, false_alarms / (~actual).sum().clamp_min(1))
    return torch.trapezoid(hits / (hits + false_alarms + _TINY), recalls)


def _smoothed_ranks(name: str, ranking: Tensor, actual: Tensor) -> Tensor:
    """Hits@K or MRR, with each comparison of a positive and a leading negative blurred."""
    standard = (ranking - ranking.mean()) / (ranking.var(correction=0) + _TINY).sqrt()
    positives, negatives = standard[actual], standard[~actual]
    if not (len(positives) and len(negatives)):
        return ranking.sum() * 0
    k = HITS.get(name, 1)
    rivals = negatives.topk(min(4 * k + _CURVE_POINTS, len(negatives))).values
    ahead = torch.sigmoid((rivals - positives[:, None]) / (_BLUR / 2)).sum(1)
    # For K = 1 this is the reciprocal rank. For any K it is a half with K negatives ahead.
    return (k / (k + ahead)).mean()
