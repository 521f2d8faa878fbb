import logging
from collections.abc import Iterator

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from graphrobust.attacks.gradient.best import best_flips
from graphrobust.attacks.meta.gradient import MetaGradient
from graphrobust.attacks.meta.rules import FlipRules
from graphrobust.attacks.surrogate import SURROGATE_HIDDEN, assumed_labels, surrogate
from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import adjacency_from_keys, contains, edge_keys, key_pairs, pair_keys
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)


def metattack(
    task: AttackTask,
    done: np.ndarray,
    *,
    train_weight: float,
    inner_steps: int,
    flips_per_step: int,
    allow_singletons: bool,
    degree_cutoff: float | None,
) -> Iterator[np.ndarray]:
    """Zügner and Günnemann (ICLR 2019): the flips after `done`, a step's at a time, for good."""
    nodes = len(task.nodes)
    clean_edges = edge_keys(task.view.adjacency)
    flipped = pair_keys(np.searchsorted(task.nodes, done), nodes)
    degrees = np.diff(task.view.adjacency.indptr)
    rules = FlipRules(degrees, allow_singletons=allow_singletons, degree_cutoff=degree_cutoff)

    def make(keys: np.ndarray) -> np.ndarray:
        """Those of the flips that are still allowed when their turn comes."""
        made = []
        changes = np.where(contains(clean_edges, keys), -1, 1)
        for key, pair, change in zip(keys, key_pairs(keys, nodes), changes, strict=True):
            if rules.allowed(pair[None], change)[0]:
                rules.apply(pair, change)
                made.append(key)
        return np.array(made, np.int64)

    make(flipped)
    # BLAS serves only the small inner steps. Its idle threads would spin against torch's.
    with task.running() as device, threadpool_limits(1, "blas"):
        gradient_at = _meta_gradient(task, device, train_weight, inner_steps)
        while True:
            edges = np.setxor1d(clean_edges, flipped, assume_unique=True)
            adjacency = adjacency_from_keys(edges, nodes)
            gradient = gradient_at(adjacency, *initial_weights(task, len(flipped)))
            best = best_flips(gradient, adjacency, np.sort(flipped), rules.allowed, flips_per_step)
            chosen = make(best)
            del gradient  # or two would be held during the next step
            if not len(chosen):
                return
            flipped = np.concatenate([flipped, chosen])
            yield task.nodes[key_pairs(chosen, nodes)]


def initial_weights(task: AttackTask, flips_made: int) -> list[np.ndarray]:
    """A stream for each step, so that a resumed run draws what an undisturbed one would."""
    rng = task.rng(1 + flips_made)
    shapes = (task.view.x.shape[1], SURROGATE_HIDDEN), (SURROGATE_HIDDEN, task.graph.num_classes)
    return [(2 * rng.random(shape, np.float32) - 1) * shape[1] ** -0.5 for shape in shapes]


def _meta_gradient(
    task: AttackTask, device: torch.device, train_weight: float, steps: int
) -> MetaGradient:
    labelled = task.positions("train")
    nodes, features = task.view.x.shape
    classes = task.graph.num_classes
    if not len(labelled):
        raise NotApplicableError(
            "The part of the graph under attack has no training node. Use pgd, or poisoning."
        )
    floats_per_label = 2.2 * nodes + 5 * features + steps * (SURROGATE_HIDDEN + 4 * classes)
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
    labels = assumed_labels(task, surrogate(task, device), device)
    one_hot = labels[:, None] == np.arange(classes)
    return MetaGradient(task.view.x, one_hot, labelled, node_weights, steps, device)
