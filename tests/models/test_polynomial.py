"""The filters, GCN and MLP against dense formulas and PyG's layers."""

import pytest
import torch
from hypothesis import given
from torch_geometric.nn import GCNConv

from graphrobust.graphs.views import view
from graphrobust.models.layers import Dropout
from tests.helpers import CPU, dense, graphs, normalized, random_graph
from tests.models.support import build, logits


def perceptron(mlp, graph):
    hidden = (torch.tensor(dense(graph.x)) @ mlp.first.weight + mlp.first.bias).relu()
    return hidden @ mlp.second.weight + mlp.second.bias


@pytest.mark.parametrize(
    ("name", "loops", "powers"),
    [("evennet", 0, [0, 2, 4]), ("evenreg", 0, range(6)), ("gprgnn", 1, range(6))],
)
@given(graph=graphs)
def test_filter_equals_its_dense_polynomial(name, loops, powers, graph):
    model = build(name, graph, order=5)
    torch.nn.init.normal_(model.coefficients)
    adjacency = torch.tensor(graph.adjacency.toarray())
    operator = normalized(adjacency + loops * torch.eye(graph.num_nodes))
    terms = zip(model.coefficients, powers, strict=True)
    polynomial = sum(weight * operator.matrix_power(power) for weight, power in terms)
    torch.testing.assert_close(logits(model, graph), polynomial @ perceptron(model.mlp, graph))


def test_initial_coefficients():
    graph = random_graph()
    even = build("evennet", graph, order=4, alpha=0.5)
    assert even.coefficients.tolist() == [0.5, 0.125, 0.03125]
    assert build("gprgnn", graph, order=2, alpha=0.5).coefficients.tolist() == [0.5, 0.25, 0.25]


@given(graphs)
def test_mlp_equals_its_formula(graph):
    model = build("mlp", graph)
    torch.testing.assert_close(logits(model, graph), perceptron(model, graph))


@given(graphs)
def test_gcn_equals_pyg(graph):
    model = build("gcn", graph)
    data = graph.to_pyg()
    first, second = GCNConv(5, 64), GCNConv(64, graph.num_classes)
    for theirs, ours in ((first, model.first), (second, model.second)):
        torch.nn.init.normal_(ours.bias)
        theirs.load_state_dict({"lin.weight": ours.linear.weight.T, "bias": ours.bias})
    expected = second(first(data.x, data.edge_index).relu(), data.edge_index)
    torch.testing.assert_close(logits(model, graph), expected)


@pytest.mark.parametrize("name", ["evennet", "gprgnn", "gcn", "mlp"])
@pytest.mark.parametrize("zeros", [0.0, 0.9])
def test_training_gradients_pass_gradcheck_with_dropout_on(name, zeros):
    graph = random_graph(zeros=zeros, features=8)
    model = build(name, graph, hidden=4).double().train()
    prepared = model.prepare_view(view(graph, "train"), CPU, torch.double)
    names, weights = zip(*model.named_parameters(), strict=True)

    def forward(*values):
        torch.manual_seed(0)
        return torch.func.functional_call(model, dict(zip(names, values, strict=True)), (prepared,))

    values = [torch.randn_like(weight).requires_grad_() for weight in weights]
    assert torch.autograd.gradcheck(forward, values)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.7])
def test_every_form_of_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropout = Dropout(rate)
    ones = torch.ones(400, 250)
    unscaled = dropout.unscaled(ones), dropout.relu_unscaled_(ones.clone())
    for dropped in (dropout(ones), *(each * dropout.scale for each in unscaled)):
        assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.01)
        assert dropped.mean() == pytest.approx(1, abs=0.02)
