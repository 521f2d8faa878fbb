from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.scaling import feature_range
from graphrobust.attacks.task import AttackTask, Injection
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import adjacency_from_keys, edge_pairs, pair_keys
from graphrobust.graphs.graph import Features
from graphrobust.models.base import NodeFeatures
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
) -> Injection:
    """New nodes whose features climb the loss from a random start. A step is a share of each feature's range."""
    if not task.graph.num_features:
        raise NotApplicableError(
            f"{task.graph.origin.dataset} has no features for new nodes to carry. Attack its edges."
        )
    with task.running() as device, track(f"injection, {task.budget:,} edges", steps) as advance:
        objective, rng, seen = Objective.of(task, device, targets, loss), task.rng(), task.view
        ends, owners = _links(objective, task.budget, degree, rng)
        nodes, count = len(task.nodes), int(owners[-1]) + 1
        require_memory(
            80 * count * task.graph.num_features,
            f"Injecting {count:,} nodes",
            "Raise degree.",
            device,
        )
        pairs = np.concatenate(
            [edge_pairs(seen.adjacency), np.stack([ends, nodes + owners], axis=1)]
        )
        grown = adjacency_from_keys(pair_keys(pairs, nodes + count), nodes + count)
        adjacency = SparseMatrix.from_scipy(grown, device, symmetric=True)
        objective = replace(objective, prepare=objective.model.preparer_near(adjacency))
        low, high = (torch.as_tensor(bound, device=device) for bound in feature_range(task.graph.x))
        x = low + (high - low) * torch.as_tensor(
            rng.random((count, len(low)), np.float32), device=device
        )
        joined, neighbours = (
            _joiner(seen.x, count, device),
            _directions(seen.x, ends, owners).to(device),
        )
        for _ in range(steps):
            x.requires_grad_()
            alike = (normalize(x) * neighbours).sum() / len(ends)
            (gradient,) = torch.autograd.grad(
                replace(objective, x=joined(x))(adjacency) + similarity * alike, x
            )
            x = (x.detach() + step_size * (high - low) * gradient.sign()).clamp_(low, high)
            advance(1)
    flips = np.stack([task.nodes[ends], task.graph.num_nodes + owners], axis=1)
    return Injection(flips, x.clamp(low, high).cpu().numpy())


def _links(
    objective: Objective, budget: int, degree: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's attacked node and new node. A new node's neighbours share a class, so it can mislead them all."""
    nodes, labels = objective.nodes.cpu().numpy(), objective.labels.cpu().numpy()
    order = rng.permutation(len(nodes))
    if objective.metric.name not in ("accuracy", "precision"):  # a rare class's nodes count most
        order = order[np.argsort(np.bincount(labels)[labels[order]], kind="stable")]
    chosen = order[:budget]
    ends = np.resize(nodes[chosen[np.argsort(labels[chosen], kind="stable")]], budget)
    return ends, np.arange(budget) // min(degree, len(chosen))


def _directions(x: Features, ends: np.ndarray, owners: np.ndarray) -> Tensor:
    """For each new node, the sum of its neighbours' features at length 1."""
    lengths = np.sqrt((x * x).sum(axis=1))[ends]
    sums = (
        sparse.csr_array(
            (1 / np.maximum(lengths, 1e-12), (owners, ends)), (owners[-1] + 1, x.shape[0])
        )
        @ x
    )
    return torch.as_tensor(sums.toarray() if sparse.issparse(sums) else sums, dtype=torch.float32)


def _joiner(x: Features, count: int, device: torch.device) -> Callable[[Tensor], NodeFeatures]:
    """From the new nodes' features to all nodes'."""
    if not sparse.issparse(x):
        own = torch.as_tensor(x, device=device)
        return lambda new: torch.cat([own, new])
    whole = SparseMatrix.from_scipy(
        sparse.vstack([x, np.ones((count, x.shape[1]), np.float32)], "csr"), device
    )
    return lambda new: whole.with_values(torch.cat([whole.values[: x.nnz], new.flatten()]))
