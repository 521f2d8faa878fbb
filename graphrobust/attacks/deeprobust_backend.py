"""DeepRobust's own attacks behind the same task, for those who must cite that implementation."""

import io
import logging
import random
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import view
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

_DIFFERENCES = {
    "dice": (
        "is not confined to test nodes, and leaves budget unspent when it runs out of edges "
        "to remove"
    ),
    "random": "only adds edges",
    "metattack": "can undo its own flips, and its degree test has a sign error",
    "minmax": "keeps only random draws, which leaves some budget unspent",
    "pgd": "has the margin loss and a fixed step size, which are weak, and keeps only random draws",
    "nettack": "can undo its own flips, and in a joint attack tests each target's degrees alone",
    "fga": "can undo its own flips, and loses its gradient for a target of which it is sure",
}
_FIXED = {
    "metattack": ("flips_per_step", "allow_singletons", "metric"),
    "minmax": ("steps", "step_size"),
    "pgd": ("step_size", "metric"),
    "nettack": ("allow_singletons",),
}
_LOSSES = {"cross-entropy": "CE", "margin": "CW"}


def check(entry: AttackEntry, params: Mapping[str, Any]) -> None:
    """Refuse what DeepRobust cannot do, and say how its attack differs."""
    if entry.name not in _DIFFERENCES:
        raise NotApplicableError(
            f"The deeprobust backend has {', '.join(_DIFFERENCES)}, but not {entry.name}."
        )
    if find_spec("deeprobust") is None:
        raise InputError(
            "The deeprobust backend is an extra, for Python 3.13 or older. "
            "In a clone of graphrobust, run: pip install '.[deeprobust]'"
        )
    defaults = entry.resolve()
    for name in _FIXED.get(entry.name, ()):
        if params[name] != defaults[name]:
            raise InputError(
                f"DeepRobust's {entry.name} cannot change {name}. "
                "Leave it out, or use --backend native."
            )
    if as_run(entry, params).get("loss", "margin") not in _LOSSES:
        raise InputError(
            f"DeepRobust's losses are {' and '.join(_LOSSES)}. Choose one, or use --backend native."
        )
    log.warning(
        "Unlike the native attack, DeepRobust's %s %s.", entry.name, _DIFFERENCES[entry.name]
    )


def as_run(entry: AttackEntry, params: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for the record. Its PGD has the margin for our default loss, and is plain."""
    if entry.name != "pgd":
        return dict(params)
    is_default = params["loss"] == entry.resolve()["loss"]
    return {**params, "loss": "margin" if is_default else params["loss"], "sharpen": False}


@cache
def deeprobust(module: str) -> ModuleType:
    """A module of `deeprobust.graph`."""
    # Without torch_sparse and torch_scatter these fail to import, and take the others with them.
    placeholder: Any = SimpleNamespace(PRBCD=None, SGAttack=None)
    sys.modules.setdefault("deeprobust.graph.targeted_attack.sga", placeholder)
    sys.modules.setdefault("deeprobust.graph.global_attack.prbcd", placeholder)
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return import_module(f"deeprobust.graph.{module}")


def propose(method: str, task: AttackTask, **params: Any) -> np.ndarray:
    if method in ("nettack", "fga"):
        from graphrobust.attacks.targeted import deeprobust as targeted

        return targeted.propose(method, task, **params)
    blind = method in ("dice", "random")
    if not blind:  # torch's seed also initialises the surrogate
        from graphrobust.attacks.surrogate import surrogate_seed

        task = replace(task, seed=surrogate_seed(task))
    clean = sparse.csr_matrix(task.view.adjacency, copy=True)
    attacks = deeprobust("global_attack")
    with task.running() as device, _global_seed(task.seed), redirect_stdout(io.StringIO()):
        if blind:
            modified = _blind_attack(attacks, method, task, clean)
        else:
            needed = 120 * len(task.nodes) ** 2
            require_memory(needed, f"DeepRobust's {method}", "Use --backend native.", device)
            modified = _gradient_attack(method, task, clean, str(device), params).cpu().numpy()
    return changed_pairs(task, modified)


def changed_pairs(task: AttackTask, modified: Any) -> np.ndarray:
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
