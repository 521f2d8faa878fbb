import numpy as np
import torch

from graphrobust.attacks.task import AttackTask


def task_for(graph, budget=10, threat="poisoning"):
    return AttackTask(graph, budget, threat, np.arange(graph.num_nodes), 0, "cpu")


def all_pairs(nodes):
    return np.stack(np.triu_indices(nodes, 1), axis=1)


def assert_near(found, expected):
    """To 1e-4 of the largest entry."""
    expected = expected.detach().numpy() if torch.is_tensor(expected) else expected
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * abs(expected).max())
