"""DeepRobust's Nettack and FGA, on the very surrogates that the native ones attack."""

import io
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.deeprobust_backend import changed_pairs, deeprobust
from graphrobust.attacks.targeted.greedy_flips import target_of
from graphrobust.attacks.targeted.surrogates import (
    TwoLayerSurrogate,
    gcn_surrogate,
    linear_surrogate,
)
from graphrobust.attacks.task import AttackTask
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.support.memory import require_memory


def propose(method: str, task: AttackTask, **params: Any) -> np.ndarray:
    surrogate = linear_surrogate(task) if method == "nettack" else gcn_surrogate(task)
    target, label = target_of(task)
    nodes = len(task.nodes)
    labels = np.full(nodes, label)  # only the target's is read
    clean = sparse.csr_matrix(task.view.adjacency, copy=True)
    x = sparse.hstack([sparse.csr_matrix(task.view.x), np.ones((nodes, 1), np.float32)], "csr")
    attacks = deeprobust("targeted_attack")
    with (
        task.running() as device,
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        model = _as_their_gcn(surrogate, str(device))
        if method == "nettack":
            attacker = attacks.Nettack(model, nnodes=nodes, device=str(device))
            _nettack(attacker, (x, clean, labels, target, task.budget), params)
        else:
            require_memory(40 * nodes**2, "DeepRobust's fga", "Use --backend native.", device)
            model.predict(x, clean)  # which it keeps
            attacker = attacks.FGA(model, nnodes=nodes, device=str(device))
            attacker.attack(x, clean, labels, [target], target, task.budget)
    return changed_pairs(task, attacker.modified_adj)


def _nettack(attacker: Any, arguments: tuple[Any, ...], params: dict[str, Any]) -> None:
    degrees = np.diff(arguments[1].indptr)
    if not degrees.all():
        raise NotApplicableError(
            "DeepRobust's nettack misreads a graph with isolated nodes. Use --backend native."
        )
    influencers = params["influencers"]
    cutoff = params["degree_cutoff"] or np.inf
    try:
        attacker.attack(*arguments, not influencers, influencers, cutoff, verbose=False)
    except (IndexError, ValueError, AssertionError) as error:
        raise WorkError(
            f"DeepRobust's nettack found no flip that it may make ({error}). "
            "Set degree_cutoff=none, or use --backend native."
        ) from error


def _as_their_gcn(surrogate: TwoLayerSurrogate, device: str) -> Any:
    """It takes the constant as a last feature."""
    head = surrogate.head
    first = np.vstack([surrogate.weights, surrogate.constant])
    sizes = (*first.shape, len(head.second_bias))
    model = deeprobust("defense").GCN(*sizes, with_relu=head.rectifies, device=device)
    weights = {
        "gc1.weight": first,
        "gc1.bias": head.first_bias,
        "gc2.weight": head.weights,
        "gc2.bias": head.second_bias,
    }
    model.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    return model.to(device)
