"""Node injection: new nodes, linked to the attacked ones, with optimised features."""

from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from graphrobust.attacks.feature_scaling import feature_range
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import rows_joiner
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import adjacency_from_keys, edge_pairs, pair_keys
from graphrobust.graphs.features import Features
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.memory import require_memory
from graphrobust.support.progress import track


def injection(
    task: AttackTask,
    *,
    loss: str,
    targets: str,
    steps: int,
    step_size: float,
    degree: int,
    similarity: float,
) -> Found:
    """New nodes whose features climb the loss from a random start, by a share of their range."""
    if not task.graph.num_features:
        raise NotApplicableError(
            f"{task.graph.origin.dataset} has no features for new nodes to carry. Attack its edges."
        )
    rng = task.rng()
    with task.running() as device, track(f"injection, {task.budget:,} edges", steps) as advance:
        objective = Objective.of(task, device, targets, loss)
        ends, owners = _links(objective, task.budget, degree, rng)
        count = int(owners[-1]) + 1
        needed = 80 * count * task.graph.num_features
        require_memory(needed, f"Injecting {count:,} nodes", "Raise degree.", device)
        grown = _with_links(task.view.adjacency, ends, owners)
        adjacency = SparseMatrix.from_scipy(grown, device, symmetric=True)
        objective = replace(objective, prepare=objective.model.preparer_near(adjacency))
        joined = rows_joiner(task.view.x, count, device)
        neighbours = _directions(task.view.x, ends, owners).to(device)
        if task.metric.name != "accuracy":
            # Only the linked nodes' part of the loss can move. The reward must not outweigh it.
            similarity *= min(len(ends) / len(objective.nodes), 1)

        low, high = (torch.as_tensor(bound, device=device) for bound in feature_range(task.graph.x))
        shares = torch.as_tensor(rng.random((count, len(low)), np.float32), device=device)
        x = low + (high - low) * shares
        for _ in range(steps):
            x.requires_grad_()
            alike = (normalize(x) * neighbours).sum() / len(ends)
            harm = replace(objective, x=joined(x))(adjacency)
            (gradient,) = torch.autograd.grad(harm + similarity * alike, x)
            x = (x.detach() + step_size * (high - low) * gradient.sign()).clamp_(low, high)
            advance(1)
    flips = np.stack([task.nodes[ends], task.graph.num_nodes + owners], axis=1)
    return Found(flips, exhausted=True, new_nodes=x.clamp(low, high).cpu().numpy())


def _links(
    objective: Objective, budget: int, degree: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's attacked node and new node.

    A new node's neighbours share a class, so that it can mislead them all.
    """
    nodes = objective.nodes
    labels = objective.items.labels
    order = rng.permutation(len(nodes))
    if objective.metric.name not in ("accuracy", "precision"):  # a rare class's nodes count most
        class_sizes = np.bincount(labels)[labels[order]]
        order = order[np.argsort(class_sizes, kind="stable")]
    chosen = order[:budget]
    by_class = chosen[np.argsort(labels[chosen], kind="stable")]
    return np.resize(nodes[by_class], budget), np.arange(budget) // min(degree, len(chosen))


def _with_links(clean: sparse.csr_array, ends: np.ndarray, owners: np.ndarray) -> sparse.csr_array:
    new_nodes = clean.shape[0] + owners
    pairs = np.concatenate([edge_pairs(clean), np.stack([ends, new_nodes], axis=1)])
    size = int(new_nodes[-1]) + 1
    return adjacency_from_keys(pair_keys(pairs, size), size)


def _directions(x: Features, ends: np.ndarray, owners: np.ndarray) -> Tensor:
    """For each new node, the sum of its neighbours' features at length 1."""
    lengths = np.maximum(np.sqrt((x * x).sum(axis=1))[ends], 1e-12)
    gather = sparse.csr_array((1 / lengths, (owners, ends)), (owners[-1] + 1, x.shape[0]))
    sums = gather @ x
    return torch.as_tensor(sums.toarray() if sparse.issparse(sums) else sums, dtype=torch.float32)
