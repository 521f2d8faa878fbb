"""The gradients of aimed poisoning, against finite differences and dense autograd."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GCNConv

import graphrobust
from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.meta.linearised_victim import PENALTY, LinearVictim, Ridge
from graphrobust.attacks.meta.replica import PoisoningLoss, Replica
from graphrobust.attacks.meta.unrolled_training import _SOFTNESS, UnrolledTraining, _shares
from graphrobust.attacks.task import AttackTask
from graphrobust.compute.optim import Adam
from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.views import view
from graphrobust.models import model_entry
from graphrobust.models.base import tensors_of
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.trainer import Supervision
from tests.attacks.support import all_pairs
from tests.helpers import CPU, dense, normalized, random_graph

GRAPH = random_graph(nodes=15, density=0.25, features=8, zeros=0.6, seed=3)
SEEN = view(GRAPH, "train")
TRAINING, TESTING = (
    Supervision(NodeItems.of(SEEN), CPU),
    Supervision(NodeItems.of(view(GRAPH, "test")), CPU),
)


class Penalised(torch.nn.Module):
    """A user's model, with dropout and a loss of its own."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = GCNConv(in_channels, 4), GCNConv(4, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        hidden = self.first(x, edge_index, edge_weight).tanh()
        dropped = torch.nn.functional.dropout(hidden, 0.3, self.training)
        return self.second(dropped, edge_index, edge_weight), hidden.square().mean()


def built(model, **params):
    torch.manual_seed(0)
    entry = model_entry(model)
    made = entry.build(entry.resolve(params), GRAPH.num_features, GRAPH.num_classes).double()
    made.begin_training(*tensors_of(SEEN, CPU, torch.double))
    return made


@pytest.mark.parametrize(
    "name",
    [
        "gcn",
        "evennet",
        "gnnguard",
        Penalised,
        "evenreg",
        "gat",
        "robustgcn",
        "fagcn",
        "gcn-jaccard",
    ],
)
def test_the_meta_gradient_matches_finite_differences_in_float64(name):
    model = built(name) if name is Penalised else built(name, hidden=8)
    x, _ = tensors_of(SEEN, CPU, torch.double)
    pairs = all_pairs(GRAPH.num_nodes)[::2]
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.uniform(0.1, 1, len(pairs)))
    unrolled = UnrolledTraining(model, model.parameter_groups(0.05, 1e-2), TRAINING.loss, seed=1)

    def loss_on(prepared):
        return TESTING.loss(model.eval()(prepared))

    def trained_on(weights):
        """The sum of the losses after epochs 2 and 4."""
        prepared = model.prepare(x, SparseMatrix.from_pairs(pairs, weights, GRAPH.num_nodes))
        epochs = zip(range(4), unrolled.epochs(prepared, [1e-2] * 99), strict=False)
        return prepared, sum(loss_on(prepared).item() for _, epoch in epochs if epoch % 2 == 0)

    prepared, _ = trained_on(weights.requires_grad_())
    gradient = unrolled.gradient(
        prepared, weights, dict.fromkeys((2, 4), partial(loss_on, prepared))
    )
    for direction in torch.tensor(rng.standard_normal((3, len(pairs)))):
        above, below = (trained_on(weights + size * direction)[1] for size in (1e-6, -1e-6))
        assert float(gradient @ direction) == pytest.approx((above - below) / 2e-6, rel=1e-5)


def test_without_a_floor_the_unrolled_training_is_the_real_one():
    real, copy = (built("evenreg", dropout=0, propagation_dropout=0) for _ in range(2))
    prepared = real.prepare_view(SEEN, CPU, torch.double)
    optimizer = Adam(real.parameter_groups(0.05, 1e-2))
    unrolled = UnrolledTraining(copy, copy.parameter_groups(0.05, 1e-2), TRAINING.loss, seed=1)
    for _ in zip(range(5), unrolled.epochs(prepared, [1e-12] * 99), strict=False):
        real.train_epoch(prepared, TRAINING.loss, optimizer)
    torch.testing.assert_close(copy.state_dict(), real.state_dict(), atol=1e-4, rtol=0)


def test_the_shares_of_the_epochs_are_the_softmins_derivatives():
    scores = torch.tensor([[0.1, 1.0], [0.5, 0.9], [0.8, 1.1]], requires_grad=True)
    chances = (-scores[:, 1] / (_SOFTNESS * 0.9)).softmax(0)
    (chances @ scores[:, 0]).backward()
    shares = _shares(dict(zip((2, 4, 6), scores.tolist(), strict=True)))
    np.testing.assert_allclose(list(shares.values()), scores.grad, rtol=1e-4)


@pytest.mark.parametrize("features", [4, 30])
def test_the_ridge_fit_is_scikit_learns(features):
    rng = np.random.default_rng(0)
    h, y, shares = rng.standard_normal((20, features)), np.arange(20) % 3, rng.random(20)
    ours = Ridge(h, np.eye(3)[y], shares, 0.5, 100).weights
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-9).fit(h, y, shares).coef_
    np.testing.assert_allclose(ours, theirs.T, atol=2e-3)


def dense_propagation(name, model, a):
    if name == "evennet":
        powers = [normalized(a).matrix_power(2 * k) for k in range(len(model.coefficients))]
        return torch.stack(powers, -1) @ model.coefficients.double()
    if name == "gnnguard":
        own = 1 / ((a > 0).sum(1) + 1)
        return (a / a.sum(1, keepdim=True).clamp_min(0.1) + own.diag()).matrix_power(2)
    return normalized(a + torch.eye(len(a))).matrix_power(2)


@pytest.mark.parametrize("name", ["gcn", "gcn-jaccard", "gnnguard", "evennet"])
def test_the_linear_models_gradient_equals_dense_autograds_through_newtons_method(name):
    victim = graphrobust.train(GRAPH, name, params={"epochs": 2, "hidden": 4})
    nodes = GRAPH.num_nodes
    task = AttackTask(GRAPH, 1, "poisoning", np.arange(nodes), 0, "cpu", victim=victim)
    replica = Replica(task, CPU)
    goal = PoisoningLoss(task, replica, "cross-entropy")
    linear = LinearVictim(task, replica, goal)
    pairs = all_pairs(nodes)
    strengths = linear.strengths(pairs)
    strengths = np.ones(len(pairs)) if strengths is None else strengths
    ours = linear.gradient(tensors_of(SEEN, CPU)[1]).at(pairs) * strengths

    weights = torch.tensor(GRAPH.adjacency.toarray()[*pairs.T]).double().requires_grad_()
    upper = torch.zeros(nodes, nodes).double()
    upper[*pairs.T] = weights * torch.tensor(strengths)
    x = torch.tensor(dense(Scaling.of(GRAPH.x).apply(GRAPH.x))).double()
    h = dense_propagation(name, replica.trained, upper + upper.T) @ x
    unit = h[SEEN.targets].detach().square().sum(1).mean().sqrt()
    h = torch.cat([h, unit.expand(nodes, 1)], 1)

    def training_loss(w):
        logits = h[SEEN.targets] @ w.view(-1, 3)
        return cross_entropy(logits, TRAINING.labels) + PENALTY * unit**2 * w.square().sum() / 2

    w = torch.zeros(h.shape[1] * 3).double()
    for _ in range(12):
        w = w.detach().requires_grad_()
        (slope,) = torch.autograd.grad(training_loss(w), w, create_graph=True)
        hessian = torch.autograd.functional.hessian(training_loss, w, vectorize=True)
        w = w - torch.linalg.solve(hessian, slope)
    (expected,) = torch.autograd.grad(goal(h @ w.view(-1, 3)), weights)
    np.testing.assert_allclose(ours, expected, atol=0.01 * float(abs(expected).max()))
