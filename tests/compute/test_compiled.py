"""The compiled loops give what torch's own operations give, from the same random numbers."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.testing import assert_close

import graphrobust
from graphrobust.compute import compiled, dense, dense_kernels, sparse_kernels
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.compute.stop_gradient import differentiating_training
from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from graphrobust.models.base import tensors_of
from tests.helpers import CPU, random_graph

pytestmark = pytest.mark.skipif(
    not compiled.suits(torch.zeros(1), compiled.LEAST_NODES), reason="needs AVX2"
)


def both_ways(work):
    """Without the loops, and with them."""
    results = []
    for least in (10**9, 0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(compiled, "LEAST_NODES", least)
            torch.manual_seed(0)
            results.append(work())
    return results


def with_two_derivatives(output, variable):
    (first,) = torch.autograd.grad(output.sin().sum(), variable, create_graph=True)
    (plain,) = torch.autograd.grad(output.sin().sum(), variable, retain_graph=True)
    return output, first, plain, torch.autograd.grad(first.square().sum(), variable)


@given(st.integers(1, 150), st.integers(0, 99))
def test_a_sparse_product_of_any_width_is_scipys(width, seed):
    matrix = sparse.random_array((23, 17), density=0.2, format="csr", rng=seed, dtype=np.float32)
    other = torch.tensor(np.random.default_rng(seed).random((17, width), np.float32))

    def product():
        ours = SparseMatrix.from_scipy(matrix, CPU)
        return ours @ other, ours.pattern.products(ours @ other, other), ours.T @ (ours @ other)

    plain, fast = both_ways(product)
    assert_close(fast[0], torch.tensor(matrix @ other.numpy()))
    assert_close(plain, fast)


@pytest.mark.parametrize(("features", "width"), [(600, 20), (30, 3)])
def test_each_form_of_a_dense_product_gives_the_same(features, width):
    def work():
        x, weights = torch.randn(9, features), torch.randn(features, width, requires_grad=True)
        return with_two_derivatives(dense.times(x / features, weights), weights)

    assert_close(*both_ways(work))


def test_a_dense_product_has_both_derivatives_for_its_tall_operand():
    def work():
        x = torch.randn(40, 30, requires_grad=True)
        return with_two_derivatives(dense.times(x, torch.randn(30, 3) / 30), x)

    assert_close(*both_ways(work))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("evennet", {"hidden": 20}),
        ("gprgnn", {"dropout": 0.3}),
        ("gcn", {}),
        ("gat", {}),
        ("gcnii", {"layers": 3}),
    ],
)
def test_a_model_gives_the_same_output_and_gradients(name, params, training):
    graph = random_graph(nodes=150, density=0.03, features=70, zeros=0.95)

    def work():
        entry = MODELS[name]
        model = entry.build(entry.resolve(params), 70, 3).train(training)
        x, edges = tensors_of(view(graph, "train"), CPU)
        # An attack's relaxed graph has weights from 0 to 1.
        weights = edges.pattern.at_rows(ends := torch.rand(150).round(decimals=1))
        edges = edges.with_values(weights * edges.pattern.at_columns(ends), symmetric=True)
        output = model(model.prepare(x, edges))
        return output, torch.autograd.grad(output.sin().sum(), list(model.parameters()))

    assert_close(*both_ways(work), rtol=1e-3, atol=1e-4)


def test_a_training_that_is_differentiated_keeps_its_second_derivative():
    graph = random_graph(nodes=30, features=20, zeros=0.95)

    def work():
        model = MODELS["mlp"].build(MODELS["mlp"].resolve(), 20, 3)
        with differentiating_training():
            output = model(model.prepare_view(view(graph, "train"), CPU))
        return with_two_derivatives(output, model.first.weight)

    assert_close(*both_ways(work))


@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 150), st.integers(0, 99))
def test_a_dense_product_of_any_shape_is_numpys(height, inner, width, seed):
    rng = np.random.default_rng(seed)
    left, right = rng.random((height, inner), np.float32), rng.random((inner, width), np.float32)
    space = np.full((height + 1, width), 7, np.float32)
    dense_kernels.add_product(left, right, space[:height])
    assert_close(space, np.vstack([7 + left @ right, np.full(width, 7, np.float32)]))
    assert_close(dense.product(torch.tensor(left), torch.tensor(right)).numpy(), left @ right)


def test_an_outer_product_is_added_in_place():
    def work():
        square = torch.randn(300, 300)
        dense.add_outer_(square, torch.randn(300, 5), torch.randn(5, 300).T)
        return square

    assert_close(*both_ways(work))


@given(st.integers(1, 70))
def test_a_sparse_product_writes_nothing_past_its_output(width):
    matrix = sparse.random_array((5, 4), density=0.5, format="csr", rng=0, dtype=np.float32)
    arrays = matrix.indptr, matrix.indices, matrix.data
    space = np.full((80, width), 7, np.float32)
    sparse_kernels.product(arrays, np.ones((4, width), np.float32), space[:5])
    assert (space[5:] == 7).all()


def test_training_attacking_and_scoring_a_large_graph_gives_what_torch_alone_gives(monkeypatch):
    graph = graphrobust.generate(nodes=compiled.LEAST_NODES + 100, features=16, degree=8, phi=0.8)

    def scores():
        model = graphrobust.train(graph, "evennet", params={"epochs": 80}, device="cpu")
        options = {"ratio": 0.1, "params": {"steps": 10}, "device": "cpu"}
        attacked = graphrobust.attack(graph, "pgd", victim=model, **options)
        return [graphrobust.evaluate(model, each).accuracy for each in (graph, attacked)]

    series = Mock(wraps=sparse_kernels.series)
    monkeypatch.setattr(sparse_kernels, "series", series)
    clean, attacked = scores()
    assert series.called
    assert attacked < clean - 0.05

    series.reset_mock()
    monkeypatch.setattr(compiled, "LEAST_NODES", 10**9)
    assert scores() == pytest.approx([clean, attacked], abs=0.01)
    assert not series.called
