"""What holds for every registered model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.features import as_features
from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from graphrobust.training.model_under_test import ModelUnderTest
from tests.helpers import CPU, dense, needs_cuda, random_graph, reordered, with_shuffled_test_labels
from tests.models.support import build

NAMES = [entry.name for entry in MODELS if "node" in entry.tasks]
FOLLOW_EDGES = [name for name in NAMES if name not in ("mlp", "prognn")]
GRAPH = graphrobust.generate(
    nodes=200, features=16, degree=6, feature_strength=9, split="30/20/50", seed=1
)
QUICK = {"epochs": 5}


@cache
def trained(name):
    return graphrobust.train(GRAPH, name, params={"epochs": 80}, device="cpu")


def predictions(model, graph=GRAPH, device=CPU):
    return ModelUnderTest(model, device).outputs(view(graph, "test"))


@pytest.mark.parametrize("name", NAMES)
class TestEveryModel:
    def test_learns(self, name):
        assert graphrobust.evaluate(trained(name), GRAPH).accuracy > 0.7

    def test_predicts_the_same_twice_and_after_saving(self, name):
        trained(name).save("model.safetensors")
        expected = predictions(trained(name))
        np.testing.assert_array_equal(predictions(trained(name)), expected)
        np.testing.assert_array_equal(predictions(graphrobust.load("model.safetensors")), expected)

    def test_repeats_for_a_seed_whatever_the_test_labels_and_leaves_random_state_alone(self, name):
        state = torch.get_rng_state()
        numpy_state = np.random.get_state()[1].copy()  # noqa: NPY002
        first = graphrobust.train(GRAPH, name, seed=3, params=QUICK, device="cpu")
        shuffled = with_shuffled_test_labels(GRAPH)
        again = graphrobust.train(shuffled, name, seed=3, params=QUICK, device="cpu")
        assert first.digest == again.digest
        assert torch.equal(state, torch.get_rng_state())
        assert (numpy_state == np.random.get_state()[1]).all()  # noqa: NPY002

    def test_stays_finite_with_isolated_nodes_and_zero_feature_rows(self, name):
        graph = random_graph(nodes=40, density=0.03, features=30, zeros=0.9)
        assert (np.diff(graph.adjacency.indptr) == 0).any()
        graph = replace(graph, x=as_features(dense(graph.x) * (np.arange(40) % 4 > 0)[:, None]))
        assert np.isfinite(predictions(graphrobust.train(graph, name, params=QUICK), graph)).all()

    @needs_cuda
    def test_runs_on_cuda(self, name):
        on_gpu = predictions(trained(name), device=torch.device("cuda"))
        np.testing.assert_allclose(on_gpu, predictions(trained(name)), atol=1e-3)
        fitted = graphrobust.train(GRAPH, name, params={"epochs": 80}, device="cuda")
        assert graphrobust.evaluate(fitted, GRAPH, device="cuda").accuracy > 0.7


@pytest.mark.parametrize("name", [name for name in NAMES if name != "prognn"])
def test_is_equivariant_to_node_order(name):
    order = np.random.default_rng(0).permutation(GRAPH.num_nodes)
    moved = predictions(trained(name), reordered(GRAPH, order))
    np.testing.assert_allclose(moved, predictions(trained(name))[order], atol=1e-3)


@pytest.mark.parametrize("name", FOLLOW_EDGES)
def test_output_follows_the_edges(name):
    attacked = graphrobust.attack(GRAPH, "dice", ratio=0.5)
    assert abs(predictions(trained(name), attacked) - predictions(trained(name))).max() > 0.01


# Soft-Median's gradient for the edges is a stand-in's.
@pytest.mark.parametrize("name", [name for name in FOLLOW_EDGES if name != "soft-median"])
def test_edge_gradients_pass_gradcheck_beside_an_isolated_node(name):
    graph = random_graph(nodes=10, density=0.15, seed=4)
    assert (np.diff(graph.adjacency.indptr) == 0).any()
    model = build(name, graph).double()
    x = torch.tensor(graph.x).double()
    adjacency = SparseMatrix.from_scipy(graph.adjacency, CPU, torch.double)
    weights = (0.5 + torch.rand(len(adjacency.values), dtype=torch.double)).requires_grad_()
    prepare = model.preparer_near(adjacency)
    assert torch.autograd.gradcheck(lambda w: model(prepare(x, adjacency.with_values(w))), weights)
