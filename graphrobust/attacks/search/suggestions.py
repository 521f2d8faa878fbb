"""The partners that a PyG model's own messages suggest for each counted node.

Where few nodes count, the best partner is one in thousands, and random trials seldom meet it. The
gradient ranks them all at once. It only proposes: forward passes still decide.
"""

import logging

import numpy as np
import torch

from graphrobust.attacks.gradient.messages import message_gradient, passing_layers
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import margins_and_rivals

log = logging.getLogger(__name__)

_SUGGESTED = 16  # for each node
_SCOUTS = 64  # nodes whose best partners are the candidates of all
_CANDIDATES_OF_A_SCOUT = 48
_WRONG_WEIGHT = 0.3


def suggested_partners(
    evaluator: Evaluator, flips: np.ndarray, logits: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """A row for each node, which is −1 unless it counts. `logits` are those with the flips."""
    victim, objective = evaluator.victim_with(), evaluator.objective
    if victim.links.is_typed or not passing_layers(victim.model):
        return None
    counted = objective.counted
    margins, rivals = margins_and_rivals(logits[counted], objective.labels[counted])
    weights = np.where(margins > 0, 1, _WRONG_WEIGHT)[:, None]

    def loss_of(outputs: torch.Tensor) -> torch.Tensor:
        harm = weights * objective.harmful_directions(rivals, outputs.shape[1])
        return (outputs[counted] * torch.as_tensor(harm).to(outputs)).sum()

    try:
        with victim.calls.context():
            gradient = message_gradient(victim.model, victim.prepared(flips), loss_of)
    except Exception:
        log.debug("The model's messages give no gradient.", exc_info=True)
        return None
    evaluator.count_passes(2)
    if gradient is None:
        return None
    hearing, sent = gradient.left[counted].cpu().numpy(), gradient.right.cpu().numpy()
    candidates = np.flatnonzero(evaluator.space.rules_after(flips).open)
    if not len(candidates):
        return None
    scouts = rng.permutation(hearing)[:_SCOUTS]
    candidates = np.unique(_best(scouts, sent, candidates, _CANDIDATES_OF_A_SCOUT))
    best = _best(hearing, sent, candidates, _SUGGESTED)
    suggested = np.full((len(sent), best.shape[1]), -1)
    suggested[counted] = best
    return suggested


def _best(hearing: np.ndarray, sent: np.ndarray, candidates: np.ndarray, count: int) -> np.ndarray:
    """For each row of `hearing`, the candidates of the highest product, and the best first."""
    columns, count = torch.as_tensor(sent[candidates].T), min(count, len(candidates))
    blocks = torch.as_tensor(hearing).split(2**22 // len(candidates) + 1)
    return candidates[torch.cat([(block @ columns).topk(count).indices for block in blocks])]
