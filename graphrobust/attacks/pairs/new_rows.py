"""New nodes in an attack on pairs: their flips and their features are chosen in turn."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.gradient.objective import Objective, gradient_of
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import rows_joiner
from graphrobust.graphs.features import dense_rows, edited
from graphrobust.metrics.losses import attack_loss

_TURNS = 3
_STEPS = 20


def with_rows_in_turn(
    task: AttackTask,
    device: torch.device,
    targets: str,
    effort: int,
    attack: Callable[[AttackTask, int], Found],
) -> Found:
    """`attack` takes a task, and its share of the `effort`.

    The rows begin as those of real nodes, since nodes that are all alike give it nothing to choose.
    """
    rules, count = task.new_node_rules, len(task.new_nodes)
    assert rules
    rows = next((each for each in task.start_rows if each is not None), None)
    if rows is None:
        like = task.rng(5).integers(task.clean.num_nodes, size=count)
        rows = rules.nearest(dense_rows(task.clean.x, like))
    for _ in range(_TURNS):
        found = attack(task.with_rows(rows), -(-effort // _TURNS))
        rows = _improved(task.with_rows(rows), device, targets, found, rows)
        task = replace(task, starts=(found.flips,), start_values=(found.edge_values,))
    return found._replace(new_nodes=rows)


def _improved(
    task: AttackTask, device: torch.device, targets: str, found: Found, rows: np.ndarray
) -> np.ndarray:
    """The most harmful along the gradient, or for a model without one, of some random rows."""
    rules, rng = task.new_node_rules, task.rng(6)
    assert rules
    items = Objective.of(task, device, targets, "probability-margin").items
    victim, labels = task.scoring_only(items, device), torch.as_tensor(items.labels, device=device)
    if found.edge_values is not None and len(found.flips):
        victim = victim.carrying(found.flips, found.edge_values)
    scores_for = victim.by_features(np.sort(victim.links.keys(found.flips)))
    joined = rows_joiner(edited(task.view.x, found.edits)[: -len(rows)], len(rows), device)
    best, least, wanted = rows, (np.inf, np.inf), rows
    for step in range(_STEPS):
        varied = torch.tensor(rows, device=device, requires_grad=True)
        scores = scores_for(joined(varied)).nan_to_num()
        loss = attack_loss(task.metric, "probability-margin", scores, labels)
        value = task.metric.score(scores.detach().cpu().numpy(), items.labels) or 0.0
        if (value, -loss.item()) < least:
            best, least = rows, (value, -loss.item())
        gradient = gradient_of(loss, varied)
        if gradient is None or not gradient.isfinite().all():
            is_redrawn = rng.random((len(rows), 1)) < max(0.3, 1 / len(rows))
            rows = np.where(is_redrawn, rules.random(len(rows), rng), best)
        else:
            size = (rules.high - rules.low) * 0.6 * (1 - step / _STEPS)
            wanted = np.clip(wanted + size * gradient.sign().cpu().numpy(), rules.low, rules.high)
            rows = rules.nearest(wanted)
    return best
