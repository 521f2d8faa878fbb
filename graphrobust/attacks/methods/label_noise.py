"""Label noise: wrong labels for nodes that are drawn at random."""

import numpy as np

from graphrobust.attacks.task import AttackTask, Found


def label_noise(task: AttackTask, *, kind: str) -> Found:
    """For one seed, a smaller budget's changes are among those of a larger one."""
    rules, classes = task.label_rules, task.graph.num_classes
    assert rules
    nodes = rules.take(task.rng().permutation(rules.nodes))
    steps = task.rng(1).integers(1, classes, len(nodes)) if kind == "uniform" else 1
    labels = (task.graph.y[nodes] + steps) % classes
    return Found(np.empty((0, 2), np.int64), labels=dict(zip(nodes, labels, strict=True)))
