"""Whether a poisoning attack can be aimed at a model, and what stands in the way."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from graphrobust.attacks.gradient import diagnostics
from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.meta.replica import Replica
from graphrobust.attacks.meta.unrolled_training import UnrolledTraining
from graphrobust.attacks.surrogate import surrogate_seed
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import distinct, edge_keys, key_pairs, pair_keys
from graphrobust.models.base import tensors_of
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.train import train
from graphrobust.training.trainer import Supervision

log = logging.getLogger(__name__)

_SAMPLE = 5000


def aimed_at_training(task: AttackTask, entry: AttackEntry, victim: TrainedModel) -> AttackTask:
    """The task with its victim, or as it is if this poisoning attack cannot reach that model."""
    with_victim = replace(task, victim=victim)
    if not entry.built_in:
        return with_victim
    if obstacle := obstacle_to(entry.name, with_victim):
        others = "meta-pgd or search" if entry.name == "metattack" else "search"
        remedy = "" if victim.model_entry().learns_its_graph else f" Try --method {others}."
        message = "%s %s, so %s is transferred from a GCN.%s"
        log.warning(message, victim.info.model, obstacle, entry.name, remedy)
        return task
    return replace(task, victim=_refitted(task, victim)) if entry.outlasts_training else with_victim


def obstacle_to(method: str, task: AttackTask) -> str | None:
    """What keeps this built-in attack from the training of the task's victim, if anything does."""
    assert task.victim
    if task.victim.model_entry().learns_its_graph:
        return "learns its own graph, which no attack can follow"
    if method not in ("metattack", "meta-pgd"):
        return None
    with task.running() as device:
        replica = Replica(task, device)
        if method == "metattack":
            own = replica.untrained(replica.seed).propagation(*tensors_of(task.view, device))
            return None if own else "has no linear propagation for metattack to take"
        if diagnostics.needs_kept_arcs(task):
            return "reads the kept directions, weights or edge features, which a gradient lacks"
        return _obstacle_in_training(task, replica)


def _refitted(task: AttackTask, victim: TrainedModel) -> TrainedModel:
    """With the attacker's own seed, if the victim's training is at hand to be repeated."""
    info, entry = victim.info, victim.model_entry()
    if info.imported or (info.procedure and not entry.procedure):
        return victim
    runtime: dict[str, Any] = {"device": task.device, "threads": task.threads}
    return train(task.graph, entry, seed=surrogate_seed(task), params=info.params, **runtime)


def _obstacle_in_training(task: AttackTask, replica: Replica) -> str | None:
    """Found by differentiating one epoch, by the edges and by a sample of non-edges."""
    model = replica.untrained(replica.seed)
    nodes = len(task.nodes)
    edges = edge_keys(task.view.adjacency)
    drawn = task.rng(1).integers(nodes, size=(_SAMPLE, 2))
    absent = np.setdiff1d(distinct(pair_keys(drawn[drawn[:, 0] != drawn[:, 1]], nodes)), edges)
    pairs = key_pairs(np.concatenate([edges, absent]), nodes)
    weights = (torch.arange(len(pairs), device=replica.device) < len(edges)).float()
    x, clean = tensors_of(task.view, replica.device)
    adjacency = SparseMatrix.from_pairs(pairs, weights.requires_grad_(), nodes)
    prepared = model.preparer_near(clean)(x, adjacency)
    groups = model.parameter_groups(replica.settings["lr"], replica.settings["weight_decay"])
    unrolled = UnrolledTraining(
        model, groups, Supervision(NodeItems.of(task.view), replica.device).loss, 0
    )
    try:
        gradients = unrolled.gradients(prepared, 0, create_graph=True)
        size = torch.stack([each.square().sum() for each in gradients]).sum()
        if _is_cut_short(size):
            return "has a layer without a second derivative"
        (gradient,) = torch.autograd.grad(size, weights, materialize_grads=True)
    except RuntimeError as error:  # torch's own, for an operation that it cannot take further
        return f"cannot be differentiated twice ({str(error).splitlines()[0]})"
    kinds = [kind for kind in gradient.tensor_split([len(edges)]) if len(kind)]
    if not gradient.isfinite().all() or not all(kind.any() for kind in kinds):
        return "gives no gradient for the edges"
    return None


def _is_cut_short(value: Any) -> bool:
    """`once_differentiable` leaves a mark, which `autograd.grad` would pass by in silence."""
    waiting, seen = [value.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if node.name().endswith("::Error"):
                return True
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return False
