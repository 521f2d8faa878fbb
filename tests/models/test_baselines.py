"""The baselines and defences against PyG's layers, DeepRobust's classes and dense formulas."""

from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from torch.nn.functional import cross_entropy, elu, normalize
from torch.testing import assert_close
from torch_geometric.nn import FAConv, GATConv, GCN2Conv

import graphrobust
from graphrobust import NotApplicableError
from graphrobust.attacks.methods.deeprobust import deeprobust
from graphrobust.graphs.features import as_features
from graphrobust.graphs.views import view
from graphrobust.models import MODELS
from graphrobust.models.base import tensors_of
from graphrobust.training.trainer import Trainer
from tests.helpers import CPU, dense, graphs, normalized, random_graph
from tests.models.support import build, logits


def tensors(graph):
    return (
        torch.tensor(dense(graph.x)),
        torch.tensor(graph.adjacency.toarray()),
        torch.eye(graph.num_nodes),
    )


def two_convolutions(model, x, operator_for):
    hidden = (operator_for(x) @ x @ model.first.linear.weight + model.first.bias).relu()
    return operator_for(hidden) @ hidden @ model.second.linear.weight + model.second.bias


@given(graphs)
def test_gat_equals_pyg(graph):
    model = build("gat", graph)
    data = graph.to_pyg()
    first, second = GATConv(5, 8, heads=8), GATConv(64, graph.num_classes)
    for theirs, ours in ((first, model.first), (second, model.second)):
        own, other = ours.attention.transpose(1, 2)
        theirs.load_state_dict(
            {
                "lin.weight": ours.linear.weight.T,
                "att_dst": own,
                "att_src": other,
                "bias": ours.bias,
            }
        )
    assert_close(logits(model, graph), second(elu(first(data.x, data.edge_index)), data.edge_index))


@given(graphs)
def test_gcnii_equals_pyg(graph):
    model = build("gcnii", graph, layers=4)
    data = graph.to_pyg()
    hidden = start = model.first(data.x).relu()
    for number, weight in enumerate(model.weights, 1):
        layer = GCN2Conv(64, alpha=0.2, theta=0.5, layer=number)
        layer.load_state_dict({"weight1": weight})
        hidden = layer(hidden, start, data.edge_index).relu()
    assert_close(logits(model, graph), model.last(hidden))


@given(graphs)
def test_fagcn_equals_pyg(graph):
    model = build("fagcn", graph)
    data = graph.to_pyg()
    hidden = start = model.first(data.x).relu()
    for gate in model.gates:
        layer = FAConv(64, eps=0.3, add_self_loops=False)
        own, other = gate.weight.T.split(1)
        layer.load_state_dict({"att_r.weight": own, "att_l.weight": other})
        hidden = layer(hidden, start, data.edge_index)
    assert_close(logits(model, graph), model.last(hidden))


@given(graphs)
def test_h2gcn_equals_its_formula_over_shortest_paths(graph):
    model = build("h2gcn", graph)
    distances = torch.tensor(sparse.csgraph.shortest_path(graph.adjacency))
    operators = [normalized((distances == hops).float()) for hops in (1, 2)]
    rounds = [(tensors(graph)[0] @ model.first.weight).relu()]
    for _ in range(2):
        rounds.append(torch.cat([operator @ rounds[-1] for operator in operators], 1))
    assert_close(logits(model, graph), torch.cat(rounds, 1) @ model.last.weight)


@given(graphs)
def test_robustgcn_and_its_penalty_equal_deeprobusts(graph):
    model = build("robustgcn", graph)
    x, a, _ = tensors(graph)
    theirs = deeprobust("defense").RGCN(graph.num_nodes, 5, 64, graph.num_classes).eval()
    for layer, ours in ((theirs.gc1, model.first), (theirs.gc2, model.second)):
        weights = {"weight_miu": ours.mean.weight, "weight_sigma": ours.variance.weight}
        layer.load_state_dict(weights)
    operators = theirs._normalize_adj(a, -0.5), theirs._normalize_adj(a, -1)
    assert_close(logits(model, graph), theirs.gc2(*theirs.gc1(x, *operators), *operators)[0])
    their_penalty = theirs._loss(torch.zeros(1, 1), torch.tensor([0]))
    assert_close(model.penalty(*model.first(x, x, 1)), their_penalty)


@pytest.mark.parametrize("rank", [3, 15, 29, 50])
def test_gcn_svd_equals_a_gcn_on_the_truncated_svd(rank):
    graph = random_graph(nodes=30)
    model = build("gcn-svd", graph, rank=rank)
    x, a, eye = tensors(graph)
    u, s, vt = torch.linalg.svd(a.double())
    operator = normalized(((u[:, :rank] * s[:rank]) @ vt[:rank]).float() + eye)
    expected = two_convolutions(model, x, lambda _: operator)
    assert_close(logits(model, graph), expected, atol=1e-4, rtol=1e-4)


@given(graphs, st.booleans())
def test_gcn_jaccard_equals_a_gcn_on_the_edges_that_scipy_finds_alike(graph, binary):
    graph = replace(graph, x=as_features(dense(graph.x) > 0.4)) if binary else graph
    model = build("gcn-jaccard", graph, threshold=0.37)
    x, a, eye = tensors(graph)
    with suppress(NotApplicableError):  # a tiny graph's features may happen to be like ids
        model.begin_training(*tensors_of(view(graph, "train"), CPU))
    alike = torch.tensor(1 - cdist(x, x, "jaccard" if binary else "cosine") >= 0.37) & x.any(1)
    expected = two_convolutions(model, x, lambda _: normalized(a * alike + eye))
    assert_close(logits(model, graph), expected)


@given(graphs, st.booleans())
def test_gnnguard_equals_its_dense_formula(graph, carry_cuts):
    model = build("gnnguard", graph, **({} if carry_cuts else {"carry_cuts": False}))
    x, a, _ = tensors(graph)

    def guarded(inputs):
        similarity = a * (normalize(inputs) @ normalize(inputs).T)
        kept = similarity >= 0.1
        if carry_cuts:
            a.mul_(kept)
        return normalize(similarity * kept, p=1) + torch.diag(1 / (kept.sum(1) + 1))

    assert_close(logits(model, graph), two_convolutions(model, x, guarded))


@pytest.mark.filterwarnings("ignore")
def test_prognns_structure_and_output_follow_deeprobusts():
    graph = random_graph(nodes=20)
    x, a, _ = tensors(graph)
    y = torch.tensor(graph.y)
    train = graph.split.train
    model = build("prognn", graph)
    gcn = deeprobust("defense").GCN(5, 16, 3, dropout=0, device="cpu")
    for layer, ours in ((gcn.gc1, model.first), (gcn.gc2, model.second)):
        layer.load_state_dict({"weight": ours.linear.weight, "bias": ours.bias})
    settings = {
        "alpha": 5e-4,
        "beta": 1.5,
        "gamma": 1,
        "lambda_": 1e-3,
        "phi": 0,
        "lr_adj": 0.01,
        "symmetric": True,
    }
    plan = {
        "epochs": 4,
        "outer_steps": 1,
        "inner_steps": 0,
        "lr": 0.01,
        "weight_decay": 0,
        "only_gcn": False,
    }
    options = SimpleNamespace(**settings, **plan, debug=False)
    theirs = deeprobust("defense").ProGNN(gcn, options, "cpu")
    theirs.fit(x, a, y, train, graph.split.val)

    observed = model.prepare_training(view(graph, "train"), CPU)
    for _ in range(4):
        model._update_structure(observed, lambda z: cross_entropy(z[train], y[train]))
    assert_close(model.structure, theirs.estimator.estimated_adj.data, atol=2e-5, rtol=0)
    expected = gcn(x, theirs.estimator.normalize())
    assert_close(logits(model, graph).log_softmax(1), expected, atol=1e-4, rtol=0)


def test_what_does_not_apply_is_refused_with_the_reason(small, monkeypatch):
    evasion = graphrobust.attack(small, "dice", ratio=0.1)
    with pytest.raises(NotApplicableError, match="belongs to its training graph"):
        graphrobust.train(evasion, "prognn")
    with pytest.raises(NotApplicableError, match="belongs to its training graph"):
        graphrobust.evaluate(graphrobust.train(small, "prognn", params={"epochs": 1}), evasion)
    with pytest.raises(NotApplicableError, match="drop every edge"):
        graphrobust.train(replace(small, x=as_features(np.empty((200, 0)))), "gcn-jaccard")
    monkeypatch.setattr("graphrobust.support.memory.available_bytes", lambda device: 1000)
    for name in ("h2gcn", "prognn"):
        with pytest.raises(NotApplicableError, match="needs about"):
            graphrobust.train(small, name)


def test_prognn_keeps_a_late_best_accuracy_despite_a_rising_loss(small, monkeypatch):
    losses = iter([1.0, 2.0, 3.0, 4.0])
    accuracies = iter([0.5, 0.4, 0.7, 0.6])
    params = MODELS["prognn"].resolve({"epochs": 4})
    trainer = Trainer(MODELS["prognn"].build(params, small.num_features, 2), small, params, CPU)
    bias = trainer.model.second.bias.data
    monkeypatch.setattr(trainer, "epoch", lambda: bias.fill_(next(losses))[0])
    monkeypatch.setattr(trainer.validation, "accuracy", lambda logits: next(accuracies))
    monkeypatch.setattr(trainer.validation, "loss", lambda logits: logits)
    trainer.fit("")
    assert trainer.model.second.bias[0] == 3
