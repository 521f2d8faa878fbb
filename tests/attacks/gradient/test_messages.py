"""Gradients from messages, against real flips and against autograd on a dense adjacency."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import EdgeConv, GATConv, GINConv, SAGEConv, TransformerConv

import graphrobust
from graphrobust.attacks.gradient.messages import message_gradient
from tests.attacks.search.support import accuracy, csbm, fitted

LAYERS = {
    "sage": SAGEConv,
    "gin": lambda a, b: GINConv(nn.Linear(a, b)),
    "gat": GATConv,
    "transformer": TransformerConv,
    "edge": lambda a, b: EdgeConv(nn.Linear(2 * a, b), "mean"),
    "several": lambda a, b: SAGEConv(a, b, ["mean", "sum"]),
}


class Net(nn.Module):
    def __init__(self, in_channels, out_channels, layer="sage"):
        super().__init__()
        self.first, self.second = LAYERS[layer](in_channels, 8), LAYERS[layer](8, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("features", [16, 300], ids=["formed", "unformed"])
def test_for_sums_it_is_the_gradient_by_a_dense_adjacency(features):
    graph = graphrobust.generate(nodes=40, features=features, degree=4, seed=1)
    trained = fitted(graph, Net, layer="gin", epochs=2)
    task = graphrobust.AttackTask(graph, 1, "evasion", np.arange(40), 0, victim=trained)
    victim = task.model_under_attack(torch.device("cpu"))

    def loss_of(outputs):
        return outputs.tanh()[::2, 0].sum()

    found = message_gradient(victim.model, victim.prepared(victim.edges[:0]), loss_of)

    adjacency = torch.tensor(graph.adjacency.toarray(), requires_grad=True)
    x, module = graph.to_pyg().x, trained.module
    hidden = module.first.nn(x + adjacency @ x).relu()
    (expected,) = torch.autograd.grad(
        loss_of(module.second.nn(hidden + adjacency @ hidden)), adjacency
    )
    assert torch.allclose(found.left @ found.right.T, expected, atol=1e-4)
    assert (found.left.shape[1] < features) == (features == 300)


@pytest.mark.parametrize("layer", LAYERS)
def test_prbcd_reaches_a_model_that_takes_no_weights(layer):
    graph, trained = csbm(), fitted(csbm(), Net, layer=layer)
    options = {"ratio": 0.1, "params": {"steps": 10, "block_size": 4000, "true_labels": True}}
    aimed = graphrobust.attack(graph, "prbcd", victim=trained, **options)
    blind = graphrobust.attack(graph, "random", ratio=0.1, threat="evasion")
    clean = accuracy(trained, graph)
    assert aimed.perturbation.attack.aim == "adaptive"
    assert clean - accuracy(trained, aimed) > max(2 * (clean - accuracy(trained, blind)), 0.05)
