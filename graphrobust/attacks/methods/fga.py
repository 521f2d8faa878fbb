"""FGA (Chen et al., 2018): greedy flips by the gradient of one target's loss."""

import numpy as np
from scipy.special import softmax

from graphrobust.attacks.targeted.flip_scores import TargetGradient
from graphrobust.attacks.targeted.greedy_flips import GreedyFlips
from graphrobust.attacks.targeted.surrogates import gcn_surrogate
from graphrobust.attacks.task import AttackTask, Found


def fga(task: AttackTask) -> Found:
    """The target's own pair on which its cross-entropy is steepest."""
    surrogate = gcn_surrogate(task)
    attempt = GreedyFlips(task, surrogate)
    is_label = np.arange(task.graph.num_classes) == attempt.label
    while attempt.has_budget:
        logits = surrogate.head.logits(attempt.graph, attempt.target)
        # The loss falls this way. Left at its own length, it would round to 0 for a sure model.
        direction = is_label - softmax(np.where(is_label, -np.inf, logits))
        slopes = TargetGradient(attempt.graph, surrogate.head, attempt.target, direction)
        if not (flip := attempt.cheapest(slopes.of_flips)):
            break
        attempt.make(flip)
    return attempt.found()
