import math

import numpy as np
import pytest

import graphrobust
from graphrobust.analysis.homophily import edge_homophily, homophily_degrees


@pytest.mark.parametrize("phi", [-0.75, 0, 0.5])
def test_edges_and_features_follow_the_model(phi):
    graph = graphrobust.generate(nodes=6000, features=400, degree=5, phi=phi)
    strength = math.sqrt(4.25) * math.sin(phi * math.pi / 2)
    assert np.bincount(graph.y).tolist() == [3000, 3000]
    assert 2 * graph.num_edges / 6000 == pytest.approx(5, rel=0.03)
    homophily = edge_homophily(graph.adjacency, graph.y)[0]
    assert homophily == pytest.approx((1 + strength / math.sqrt(5)) / 2, abs=0.015)
    mu = math.sqrt(6000 / 400 * 4.25) * math.cos(phi * math.pi / 2)
    signal = np.sum(((2 * graph.y - 1) @ graph.x / 6000) ** 2) - 1 / 6000  # less the noise's share
    assert signal == pytest.approx(mu / 6000, rel=0.25)
    assert graph.x.var() == pytest.approx(1 / 400, rel=0.02)


def test_a_change_of_sign_flips_only_the_odd_homophily_degrees():
    same, opposite = (graphrobust.generate(nodes=3000, degree=5, phi=phi) for phi in (0.75, -0.75))
    expected = np.array(homophily_degrees(same.adjacency, same.y, 4)) * [-1, 1, -1, 1]
    assert homophily_degrees(opposite.adjacency, opposite.y, 4) == pytest.approx(expected, abs=0.04)
