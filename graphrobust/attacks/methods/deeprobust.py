"""DeepRobust's own attacks behind the same task, for those who must cite that implementation."""

import io
import random
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from graphrobust.attacks.targeted.greedy_flips import target_of
from graphrobust.attacks.targeted.surrogates import (
    TwoLayerSurrogate,
    gcn_surrogate,
    linear_surrogate,
)
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import view
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.support.memory import require_memory

_LOSSES = {"cross-entropy": "CE", "margin": "CW"}


@cache
def deeprobust(module: str) -> ModuleType:
    """A module of `deeprobust.graph`."""
    # Without torch_sparse and torch_scatter these fail to import, and take the others with them.
    placeholder: Any = SimpleNamespace(PRBCD=None, SGAttack=None)
    sys.modules.setdefault("deeprobust.graph.targeted_attack.sga", placeholder)
    sys.modules.setdefault("deeprobust.graph.global_attack.prbcd", placeholder)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return import_module(f"deeprobust.graph.{module}")


def propose(task: AttackTask, *, method: str, **params: Any) -> Found:
    if method in ("nettack", "fga"):
        return Found(_targeted_attack(method, task, **params))
    blind = method in ("dice", "random")
    if not blind:  # torch's seed also initialises the surrogate
        task = replace(task, seed=task.surrogate_seed)
    clean = sparse.csr_matrix(task.view.adjacency, copy=True)
    attacks = deeprobust("global_attack")
    with task.running() as device, _global_seed(task.seed), redirect_stdout(io.StringIO()):
        if blind:
            modified = _blind_attack(attacks, method, task, clean)
        else:
            needed = 120 * len(task.nodes) ** 2
            require_memory(needed, f"DeepRobust's {method}", "Use --backend native.", device)
            modified = _gradient_attack(method, task, clean, str(device), params).cpu().numpy()
    return Found(_changed_pairs(task, modified))


def _changed_pairs(task: AttackTask, modified: Any) -> np.ndarray:
    """The flips that turn the task's view into this adjacency matrix."""
    changed = sparse.csr_array(sparse.csr_array(modified) != task.view.adjacency)
    return task.nodes[edge_pairs(changed.sorted_indices())]


def fitted_surrogate(task: AttackTask, device: str, *, linear: bool) -> Any:
    """The GCN of DeepRobust's examples, trained without the test labels."""
    graph = task.graph
    seen = view(graph, "train")
    shape = {"with_relu": False, "with_bias": False, "dropout": 0.5} if linear else {}
    gcn = deeprobust("defense").GCN
    model = gcn(seen.x.shape[1], 16, graph.num_classes, device=device, **shape).to(device)
    x, adjacency = sparse.csr_matrix(seen.x), sparse.csr_matrix(seen.adjacency)
    validation = None if graph.split.inductive else graph.split["val"]
    model.fit(x, adjacency, seen.y, seen.targets, validation)
    return model


def _blind_attack(attacks: ModuleType, method: str, task: AttackTask, clean: Any) -> Any:
    _require_free_pairs(task, across_classes=method == "dice")
    if method == "dice":
        attacker = attacks.DICE()
        attacker.attack(clean, task.view.y, task.budget)
    else:
        attacker = attacks.Random()
        attacker.attack(clean, task.budget)
    return attacker.modified_adj


def _gradient_attack(
    method: str, task: AttackTask, clean: Any, device: str, params: Mapping[str, Any]
) -> Any:
    attacks = deeprobust("global_attack")
    nodes = len(task.nodes)
    x = sparse.csr_matrix(task.view.x)
    model = fitted_surrogate(task, device, linear=method == "metattack")
    predicted = model.predict(x, clean).argmax(1).cpu().numpy()
    labels = np.where(task.view.y == UNLABELLED, predicted, task.view.y)
    targets = task.positions(params.get("targets", "train"))
    if not len(targets) or (method == "metattack" and len(targets) == nodes):
        raise NotApplicableError(f"DeepRobust's {method} does not apply to this inductive split.")
    if method == "metattack":
        one_hot = labels[:, None] == np.arange(task.graph.num_classes)
        model.output = model.output.new_tensor(one_hot)  # from which it takes its pseudo-labels
        attacker = attacks.Metattack(
            model,
            nnodes=nodes,
            device=device,
            lambda_=params["train_weight"],
            train_iters=params["inner_steps"],
        ).to(device)
        cutoff = params["degree_cutoff"]
        others = np.setdiff1d(np.arange(nodes), targets)
        attacker.attack(x, clean, labels, targets, others, task.budget, cutoff is not None, cutoff)
        return attacker.modified_adj
    kind = attacks.MinMax if method == "minmax" else attacks.PGDAttack
    loss = _LOSSES[params["loss"]]
    attacker = kind(model, nnodes=nodes, loss_type=loss, device=device).to(device)
    try:
        attacker.attack(x, clean.toarray(), labels, targets, task.budget, epochs=params["steps"])
    except UnboundLocalError as error:
        raise WorkError(
            "None of DeepRobust's random draws was within the budget. Try another seed."
        ) from error
    return attacker.modified_adj


def _require_free_pairs(task: AttackTask, *, across_classes: bool) -> None:
    """DeepRobust draws until it has enough new edges, for ever if there are too few."""
    groups = task.view.y if across_classes else np.arange(len(task.nodes))
    ends = groups[edge_pairs(task.view.adjacency)]
    group_sizes = np.unique(groups, return_counts=True)[1]
    pairs_across = (len(groups) ** 2 - np.sum(group_sizes**2)) // 2
    edges_across = np.sum(ends[:, 0] != ends[:, 1])
    if task.budget > pairs_across - edges_across:
        raise NotApplicableError("Too few pairs are free for DeepRobust to add. Lower the ratio.")


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _targeted_attack(method: str, task: AttackTask, **params: Any) -> np.ndarray:
    """Nettack or FGA, on the very surrogate that the native one attacks."""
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
    return _changed_pairs(task, attacker.modified_adj)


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
