"""Tests of whether a model gives an attacker a gradient that is worth following."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np
import torch

from graphrobust.attacks.gradient.objective import Objective, gradient_of
from graphrobust.attacks.gradient.random_blocks import RandomBlock, not_among
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import distinct, pair_keys
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import tensors_of
from graphrobust.models.user import UserModel
from graphrobust.training.examination import are_close
from graphrobust.training.model_under_test import ModelUnderTest

_SAMPLE = 20_000


def edge_gradient_size(task: AttackTask) -> float | None:
    """The largest gradient of the test nodes' summed margins by a pair's weight.

    It is taken on the edges and on a sample of non-edges, and the smaller counts: an attack must
    see both removals and additions. None if the model gives no gradient, and 0 if one is flat.
    """
    if needs_kept_arcs(task):
        return None
    with task.running() as device:
        objective = _margins(task, device)
        flips = SoftFlips.none(task.view.adjacency)
        non_edges = not_among(flips, RandomBlock(task, objective, _SAMPLE).draw(_SAMPLE))
        gradient = objective.gradient_at(flips, non_edges)
    if not _usable(gradient):
        return None
    kinds = [kind for kind in np.split(abs(gradient), [flips.edges]) if len(kind)]
    return min((float(kind.max()) for kind in kinds), default=0.0) * len(objective.nodes)


def feature_gradient_size(task: AttackTask) -> float | None:
    """The same by a feature, which is what node injection follows."""
    if needs_kept_arcs(task):
        return None
    with task.running() as device:
        objective = _margins(task, device)
        x = objective.x
        values = (x.values if isinstance(x, SparseMatrix) else x).clone().requires_grad_()
        varied = x.with_values(values) if isinstance(x, SparseMatrix) else values
        adjacency = SparseMatrix.from_scipy(task.view.adjacency, device, symmetric=True)
        gradient = gradient_of(replace(objective, x=varied)(adjacency), values)
    found = None if gradient is None else gradient.cpu().numpy()
    return float(abs(found).max(initial=0)) * len(objective.nodes) if _usable(found) else None


def misreads_absent_edges(task: AttackTask) -> bool:
    """Whether edges of weight 0 change a user's model. Its gradients are then another's."""
    assert task.victim
    with task.running() as device:
        model = ModelUnderTest(task.victim, device).inner()
        if not isinstance(model, UserModel):
            return False
        edges = SoftFlips.none(task.view.adjacency)
        ends = task.rng().integers(edges.nodes, size=(edges.nodes, 2))
        absent = not_among(edges, distinct(pair_keys(ends[ends[:, 0] != ends[:, 1]], edges.nodes)))
        weights = (torch.arange(edges.edges + len(absent), device=device) < edges.edges).float()
        pairs = np.concatenate([edges.pairs, absent])
        widened = SparseMatrix.from_pairs(pairs, weights.requires_grad_(), edges.nodes)
        x, adjacency = tensors_of(task.view, device)
        model.prepare_view(task.view, device)  # it learns what an edge carries
        return not are_close(*(model(model.prepare(x, a)).detach() for a in (adjacency, widened)))


def needs_kept_arcs(task: AttackTask) -> bool:
    """Whether the victim is another model on the simple view, where gradients are taken."""
    if task.victim is None or task.graph.arcs is None:
        return False
    with task.running() as device, torch.no_grad():
        model = ModelUnderTest(task.victim, device).instance()
        on_arcs = model(model.prepare_view(task.view, device))
        on_simple_view = model(model.prepare(*tensors_of(task.view, device)))
    return not torch.allclose(on_arcs, on_simple_view, rtol=1e-4, atol=1e-5)


def _margins(task: AttackTask, device: torch.device) -> Objective:
    untargeted = replace(task, metric=Metric(), goal=None, threat_model=ThreatModel())
    return Objective.of(untargeted, device, "test", "probability-margin")


def _usable(gradient: np.ndarray | None) -> TypeGuard[np.ndarray]:
    return gradient is not None and bool(np.isfinite(gradient).all())
