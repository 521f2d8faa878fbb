"""Metattack (Zügner and Günnemann, ICLR 2019): poisoning by meta-gradients."""

import logging
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

from graphrobust.attacks.gradient.pair_gradient import PairGradient, best_flips
from graphrobust.attacks.journal import greedily
from graphrobust.attacks.meta.linearised_victim import LinearVictim, require_room_for_linear
from graphrobust.attacks.meta.replica import PoisoningLoss, Replica, training_view
from graphrobust.attacks.meta.surrogate_gradient import MetaGradient, kernel_form_is_cheaper
from graphrobust.attacks.surrogate import SURROGATE_HIDDEN
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import contains, edge_keys, key_pairs, pair_keys, toggle
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

# The gradient on a graph after so many flips, and the factor that a filter puts on each pair's.
Route = tuple[
    Callable[[sparse.csr_array, int], PairGradient], Callable[[np.ndarray], np.ndarray | None]
]


def metattack(task: AttackTask, **params: Any) -> Found:
    """Greedy flips by the meta-gradient, which go on from the task's journal."""
    return greedily(task, "metattack", partial(further_flips, task, **params))


def further_flips(
    task: AttackTask,
    done: np.ndarray,
    *,
    train_weight: float,
    inner_steps: int,
    flips_per_step: int,
    step_tolerance: float,
    allow_singletons: bool,
    degree_cutoff: float | None,
) -> Generator[np.ndarray, None, None]:
    """The flips after `done`, a step's at a time, for good."""
    nodes = len(task.nodes)
    clean_edges = edge_keys(task.view.adjacency)
    flipped = pair_keys(np.searchsorted(task.nodes, done), nodes)
    rules = task.allowed_in_view().unnoticeable(
        np.diff(task.view.adjacency.indptr),
        allow_singletons=allow_singletons,
        degree_cutoff=degree_cutoff,
    )

    def make(keys: np.ndarray) -> np.ndarray:
        """Those of the flips that are still allowed when their turn comes."""
        return keys[rules.take(key_pairs(keys, nodes), contains(clean_edges, keys), len(keys))]

    make(flipped)
    # NumPy's BLAS has only small work here. Its idle threads would spin against torch's.
    with task.running() as device, threadpool_limits(1, "blas"):
        metric = task.metric
        is_plain = task.victim is None and metric.name == "accuracy" and metric.threshold is None
        route = _through_gcn if is_plain else _through_own_propagation
        gradient_at, strengths = route(task, device, train_weight, inner_steps)
        adjacency = toggle(task.view.adjacency, key_pairs(flipped, nodes))
        while True:
            gradient = gradient_at(adjacency, len(flipped))
            barred = np.sort(flipped)
            best = best_flips(
                gradient,
                adjacency,
                barred,
                flips_per_step,
                rules,
                strengths,
                apart=True,
                tolerance=step_tolerance,
            )
            chosen = make(best)
            del gradient  # or two would be held during the next step
            if not len(chosen):
                return
            flipped = np.concatenate([flipped, chosen])
            adjacency = toggle(adjacency, pairs := key_pairs(chosen, nodes))
            yield task.nodes[pairs]


def initial_weights(task: AttackTask, flips_made: int) -> list[np.ndarray]:
    """A stream for each step, so that a resumed run draws what an undisturbed one would."""
    rng = task.rng(1 + flips_made)
    shapes = (task.view.x.shape[1], SURROGATE_HIDDEN), (SURROGATE_HIDDEN, task.graph.num_classes)
    return [(2 * rng.random(shape, np.float32) - 1) * shape[1] ** -0.5 for shape in shapes]


def _through_own_propagation(
    task: AttackTask, device: torch.device, train_weight: float, steps: int
) -> Route:
    require_room_for_linear(task, device)
    replica = Replica.of(task, device)
    linear = LinearVictim(
        task, replica, PoisoningLoss(task, replica, "tanh-margin"), train_weight, steps
    )

    def gradient_at(adjacency: sparse.csr_array, flips_made: int) -> PairGradient:
        return linear.gradient(SparseMatrix.from_scipy(adjacency, device, symmetric=True))

    return gradient_at, linear.strengths


def _through_gcn(task: AttackTask, device: torch.device, train_weight: float, steps: int) -> Route:
    meta = _meta_gradient(task, device, train_weight, steps)
    threads = torch.get_num_threads()
    if not meta.repays_threads and device.type == "cpu":
        torch.set_num_threads(1)  # torch's would spin for each other whenever a core is busy

    def gradient_at(adjacency: sparse.csr_array, flips_made: int) -> PairGradient:
        first, second = initial_weights(task, flips_made)
        return meta(adjacency, first, second, threads)

    return gradient_at, lambda pairs: None


def _meta_gradient(
    task: AttackTask, device: torch.device, train_weight: float, steps: int
) -> MetaGradient:
    labelled = np.sort(training_view(task).targets)
    nodes, features = task.view.x.shape
    classes = task.graph.num_classes
    tables = 3.2 if kernel_form_is_cheaper(task.view.x, len(labelled), classes, steps) else 2.2
    floats_per_label = tables * nodes + 5 * features + steps * (SURROGATE_HIDDEN + 4 * classes)
    require_memory(
        4 * len(labelled) * floats_per_label + 200 * task.graph.num_edges,
        f"metattack on {nodes:,} nodes, {len(labelled):,} of them for training,",
        "Use minmax or prbcd instead.",
        device,
    )
    if len(labelled) == nodes and train_weight < 1:
        log.warning(
            "Training sees no unlabelled node, so metattack uses the training loss (Meta-Train)."
        )
        train_weight = 1
    node_weights = np.full(nodes, (1 - train_weight) / max(nodes - len(labelled), 1))
    node_weights[labelled] = train_weight / len(labelled)
    if task.goal is not None:
        node_weights[np.setdiff1d(np.arange(nodes), labelled)] = 0
        node_weights[task.goal_positions()] += (1 - train_weight) / len(task.goal)
    labels = task.assumed_labels(task.surrogate(device).frozen(), device)
    one_hot = labels[:, None] == np.arange(classes)
    return MetaGradient(task.view.x, one_hot, labelled, node_weights, steps, device)
