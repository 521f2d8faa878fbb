"""APPNP, Soft-Median, GRAND and RUNG against PyG's layer and dense formulas."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close
from torch_geometric.nn import APPNP

import graphrobust
from graphrobust.compute.soft_median_kernels import top_pagerank
from graphrobust.compute.sparse import SparseMatrix, gathered_distances, squared_distances
from tests.helpers import CPU, dense, normalized, random_graph
from tests.models.support import build, logits

GRAPHS = [random_graph(nodes=30, density=density, seed=4) for density in (0.04, 0.2)]


def tensors(graph):
    return torch.tensor(dense(graph.x)), torch.tensor(graph.adjacency.toarray())


def looped(adjacency):
    return normalized(adjacency + torch.eye(len(adjacency)))


def dense_pagerank(adjacency, teleport, most):
    whole = torch.linalg.inv(
        torch.eye(len(adjacency)) - (1 - teleport) * looped(adjacency.double())
    )
    cut = whole.sort(descending=True).values[:, most, None]
    kept = whole * (whole > cut * (1 + 1e-7) + 1e-12)
    return (kept / kept.sum(1, keepdim=True)).float()


def dense_soft_median(weights, x, temperature):
    values, order = x.sort(0)
    places = (weights[:, order].cumsum(1) < 0.5 - 1e-6).sum(1)
    distances = (values.gather(0, places)[:, None] - x).norm(dim=2)
    shares = (-distances / (temperature * x.shape[1] ** 0.5)).softmax(1) * weights
    return shares / shares.sum(1, keepdim=True) @ x


@pytest.mark.parametrize("graph", GRAPHS)
class TestForwardPass:
    def test_appnp_equals_pygs_and_keeps_its_filter_in_training(self, graph):
        trained = graphrobust.train(graph, "appnp", params={"epochs": 3, "alpha": 0.2})
        model, data = trained.module.model, graph.to_pyg()
        assert_close(logits(model, graph), APPNP(10, 0.2)(model.mlp(data.x), data.edge_index))

    def test_grand_is_an_mlp_on_the_mean_of_the_powers(self, graph):
        model, (x, adjacency) = build("grand", graph), tensors(graph)
        mean = sum(looped(adjacency).matrix_power(k) for k in range(9)) / 9
        expected = model.second((mean @ x @ model.first.weight + model.bias).relu())
        assert_close(logits(model, graph), expected)

    def test_rung_follows_its_papers_steps(self, graph):
        model, (x, adjacency) = build("rung", graph, gamma=0.5), tensors(graph)
        model.mlp.second.weight.data *= 28  # so that some edges are cut
        degrees = adjacency.sum(1, keepdim=True) + 1
        signal = start = model.mlp(x)
        cut = 0
        for _ in range(10):
            scaled = signal / degrees.sqrt()
            lengths = ((scaled[:, None] - scaled).square().sum(2) + 0.01).sqrt()
            weights = (1 / (2 * lengths) - 1 / (2 * 0.5)).clamp_min(0) * (adjacency > 0)
            totals = weights.sum(1, keepdim=True) / degrees
            signal = ((weights * looped(adjacency)) @ signal + start / 9) / (totals + 1 / 9)
            cut += int((weights[adjacency > 0] == 0).sum())
        assert cut
        assert_close(logits(model, graph), signal, atol=1e-4, rtol=1e-4)

    def test_soft_median_and_its_weights_gradient_equal_the_dense_ones(self, graph):
        model = build("soft-median", graph, neighbours=8, tolerance=1e-12, hidden=6)
        x, adjacency = tensors(graph)
        weights = dense_pagerank(adjacency, 0.15, 8)
        hidden = dense_soft_median(weights, model.first.linear(x), 0.5) + model.first.bias
        last = dense_soft_median(weights, model.second.linear(hidden.relu()), 0.5)
        ours, theirs = logits(model, graph), last + model.second.bias
        assert_close(ours, theirs)
        first = model.first.linear.weight
        gradients = [torch.autograd.grad(each.square().sum(), first) for each in (ours, theirs)]
        assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_pageranks_error_falls_with_its_tolerance():
    adjacency = graphrobust.generate(nodes=300, features=4).adjacency
    exact = dense_pagerank(torch.tensor(adjacency.toarray()), 0.15, 64).numpy()
    rows = [top_pagerank(adjacency, 0.15, 64, tolerance) for tolerance in (3e-4, 1e-5, 1e-8)]
    coarse, fine, finest = (abs(each - exact).sum(1).mean() / 2 for each in rows)
    assert finest < 1e-4 < fine < coarse < 0.15


def test_pagerank_drops_all_that_tie_at_the_cut():
    star = sparse.lil_array((20, 20))
    star[0, 1:] = star[1:, 0] = 1
    rows = top_pagerank(star.tocsr(), 0.15, 5, 1e-6)
    assert np.diff(rows.indptr).tolist() == [1] + [2] * 19


def test_soft_median_keeps_its_value_where_an_attack_wants_a_gradient():
    graph = GRAPHS[1]
    model, (x, _) = build("soft-median", graph), tensors(graph)
    adjacency = SparseMatrix.from_scipy(graph.adjacency, CPU)
    weights = adjacency.values.clone().requires_grad_()
    relaxed = model(model.prepare(x, adjacency.with_values(weights)))
    assert_close(relaxed, logits(model, graph))
    assert torch.autograd.grad(relaxed.square().sum(), weights)[0].abs().min() > 0


def test_grands_penalty_is_the_distance_to_the_sharpened_mean():
    draws = torch.randn(4, 9, 3, generator=torch.Generator().manual_seed(0))
    shares = draws.softmax(2)
    squared = shares.mean(0) ** 2
    target = squared / squared.sum(1, keepdim=True)
    expected = sum((each - target).square().sum() for each in shares) / (4 * 9)
    assert_close(build("grand", GRAPHS[0]).disagreement(draws), expected)


def test_distances_on_the_edges_pass_gradcheck_and_agree_on_any_device():
    pattern = SparseMatrix.from_scipy(sparse.triu(GRAPHS[0].adjacency).tocsr(), CPU).pattern
    ends = torch.randn(2, 30, 2, dtype=torch.double, requires_grad=True)
    assert_close(squared_distances(pattern, *ends), gathered_distances(pattern, *ends))
    assert torch.autograd.gradcheck(lambda both: squared_distances(pattern, *both), ends)
