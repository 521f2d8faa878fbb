"""Features that are not formed give what the dense ones give, whatever a module does to them."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.nn import GINConv, GraphConv, SAGEConv
from torch_geometric.utils import scatter

from graphrobust.graphs.arcs import ArcForm, Arcs
from graphrobust.graphs.views import view
from graphrobust.models.base import as_dense, node_features
from graphrobust.models.user import UserModel, fused_layers
from graphrobust.models.user.inputs import Features, Inputs
from graphrobust.models.user.lazy_features import Formation, LazyFeatures
from tests.helpers import CPU, random_graph

GRAPH = random_graph(nodes=12, features=9, zeros=0.85)
X = node_features(GRAPH.x, CPU)
ORDER = torch.tensor([3, 3, 0, 1, 7, 2, 11, 5, 5, 9, 8, 4])


class Squash(torch.autograd.Function):
    """Autograd sees nothing of what happens in here."""

    @staticmethod
    def forward(ctx, x):
        return x * 0.5

    @staticmethod
    def backward(ctx, upstream):
        return upstream * 0.5


def changed_through_a_view(x, column):
    x = x.clone()
    doubled = x + x
    x[2].add_(1)
    return x + doubled


KEEPING = {
    "gather": lambda x, column: x.index_select(0, ORDER),
    "subscript": lambda x, column: x[ORDER],
    "mean": lambda x, column: scatter(x, ORDER, dim_size=12, reduce="mean"),
    "scale": lambda x, column: column * x,
    "divide": lambda x, column: x / column / 2,
    "add": lambda x, column: x + x[ORDER] * column[0],
    "subtract": lambda x, column: 2.0 * x - x[ORDER],
    "add in place": lambda x, column: x.clone().add_(x[ORDER]),
    "convert": lambda x, column: x.float().to(CPU).contiguous(),
    "no dropout": lambda x, column: functional.dropout(x, 0.5, training=False),
}
FORMING = {
    "shift": lambda x, column: x + 1,
    "alpha": lambda x, column: torch.add(x, x[ORDER], alpha=2),
    "by column": lambda x, column: x * column[:9, 0],
    "columns": lambda x, column: x.index_select(1, torch.arange(9).flip(0)),
    "max": lambda x, column: scatter(x, ORDER, dim_size=12, reduce="max"),
    "normalize": lambda x, column: functional.normalize(x + 1),
    "cat": lambda x, column: torch.cat([x, x], 1)[:, 4:13],
    "view changed": changed_through_a_view,
    "own function": lambda x, column: Squash.apply(x * column),
    "numpy": lambda x, column: torch.tensor(np.asarray(x.detach().numpy())),
    "copied": lambda x, column: pickle.loads(pickle.dumps(copy.deepcopy(x.detach()))),
    "sparse": lambda x, column: x.detach().to_sparse().to_dense(),
}
STEPS = KEEPING | FORMING


def output_and_gradients(x, names):
    torch.manual_seed(0)
    column = (torch.rand(12, 1) + 0.5).requires_grad_()
    weight = torch.randn(4, 9, requires_grad=True)
    for name in names:
        x = STEPS[name](x, column)
    output = functional.linear(x, weight)
    operands = [column, weight]
    options = {"allow_unused": True, "materialize_grads": True}
    first = torch.autograd.grad(output.sin().sum(), operands, create_graph=True, **options)
    return output, first, torch.autograd.grad(first[1].square().sum(), operands, **options)


@settings(max_examples=80, phases=[Phase.generate])
@given(st.lists(st.sampled_from(list(STEPS)), max_size=4), st.booleans())
def test_any_chain_of_steps_gives_the_dense_values_and_gradients(names, repeats):
    outcome = Formation(repeats)
    ours = output_and_gradients(LazyFeatures.of(X, outcome), names)
    if repeats:
        assert outcome.formed == bool(FORMING.keys() & names)
    if not (repeats and outcome.formed):
        assert_close(ours, output_and_gradients(as_dense(X), names), atol=1e-2, rtol=1e-3)


def test_an_operand_that_is_changed_afterwards_counts_as_it_was():
    factor = torch.full((12, 1), 2.0)
    scaled = LazyFeatures.of(X, Formation()) * factor
    factor.zero_()
    assert_close(scaled @ torch.eye(9), 2 * as_dense(X))


def test_dropout_drops_its_share_and_keeps_the_mean():
    graph = random_graph(nodes=200, features=200, zeros=0.85)
    x = node_features(graph.x, CPU)
    dropped = functional.dropout(LazyFeatures.of(x, Formation()), 0.3) @ torch.eye(200)
    factors = (dropped / as_dense(x))[as_dense(x) > 0]
    assert (factors == 0).float().mean() == pytest.approx(0.3, abs=0.03)
    assert_close(factors[factors > 0], torch.tensor(1 / 0.7).expand(int((factors > 0).sum())))


class Editing(pyg.GCNConv):
    def forward(self, x, edge_index):
        x += 1
        return super().forward(x, edge_index)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: pyg.SAGEConv(9, 3), "fast"),
        (lambda: pyg.GraphConv(9, 3), "fast"),
        (lambda: pyg.GINConv(torch.nn.Linear(9, 3), train_eps=True), "fast"),
        (lambda: pyg.ChebConv(9, 3, 3), "fast"),
        (lambda: pyg.SGConv(9, 3, K=2, cached=True), "fast"),
        (lambda: pyg.TAGConv(9, 3), "fast"),
        (lambda: pyg.GATv2Conv(9, 3), "fast"),
        (lambda: pyg.SAGEConv(9, 3, aggr="max"), "dense"),
        (lambda: pyg.EdgeConv(torch.nn.Linear(18, 3)), "dense"),
        (lambda: Editing(9, 3), "dense"),
    ],
)
def test_a_layer_gives_what_it_does_on_dense_features_at_every_call(make, path):
    layer = make().eval()
    data = GRAPH.to_pyg()
    expected = copy.deepcopy(layer)(data.x, data.edge_index)
    model = UserModel("layer", layer, 3).eval()
    prepared = model.prepare_view(view(GRAPH, "test"), CPU)
    for _ in range(3):
        assert_close(model(prepared), expected)
    assert model.path == path


class Around(torch.nn.Module):
    """A GCNConv of exactly that class, whose edges go through `edit` first."""

    def __init__(self, edit, **options):
        super().__init__()
        self.edit = edit
        self.conv = pyg.GCNConv(9, 3, **options)
        torch.nn.init.normal_(self.conv.bias)

    def forward(self, x, edge_index, edge_weight=None):
        return self.conv(x, *self.edit(edge_index, edge_weight))


EDITS = [
    lambda index, weights: (index, weights),
    lambda index, weights: (index, None),
    lambda index, weights: (index, weights + 1),
    lambda index, weights: (index[:, ::2], weights[::2]),
]
OPTIONS = [
    {},
    {"improved": True},
    {"cached": True},
    {"add_self_loops": False},
    {"normalize": False},
    {"aggr": "max"},
    {"flow": "target_to_source"},
]


@settings(max_examples=60, phases=[Phase.generate])
@given(st.sampled_from(EDITS), st.sampled_from(OPTIONS), st.booleans(), st.integers(0, 99))
def test_a_fused_gcnconv_gives_pygs_values_and_gradients(edit, options, hooked, seed):
    rng = np.random.default_rng(seed)
    arcs = Arcs.of(rng.integers(12, size=(2, 40)), rng.random(40), None, ArcForm(directed=True))
    graph = replace(GRAPH, adjacency=arcs.simple(12), arcs=arcs)
    ours = Around(edit, **options)
    if hooked:
        ours.conv.register_message_forward_hook(lambda layer, inputs, messages: messages.tanh())
    theirs = copy.deepcopy(ours)
    data = graph.to_pyg()
    model = UserModel("layer", ours, 3)
    outputs = [
        model(model.prepare_view(view(graph, "test"), CPU)),
        theirs(data.x, data.edge_index, data.edge_weight),
    ]
    for output in outputs:
        output.sin().sum().backward()
    assert_close(*outputs)
    assert_close(ours.conv.lin.weight.grad, theirs.conv.lin.weight.grad)
    assert "forward" not in vars(ours.conv)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("layer", ["mean", "sum", "max", "gin", "graph"])
def test_fused_sums_give_pygs_values_and_gradients(layer, is_sorted, monkeypatch):
    monkeypatch.setattr(fused_layers, "_MANY_EDGES", 0)
    torch.manual_seed(0)
    others = {"gin": GINConv(torch.nn.Linear(4, 3)), "graph": GraphConv(4, 3)}
    module = others.get(layer) or SAGEConv(4, 3, layer)
    x, edges = torch.randn(20, 4, requires_grad=True), torch.randint(18, (2, 50))
    edges = edges[:, edges[1].argsort()] if is_sorted else edges
    fused = fused_layers.FusedConvolutions(module)
    with fused.on(Inputs(Features(x), edges)):
        fast = module(x, edges)
    plain = module(x, edges)
    assert (fused._heard is None) == (layer == "max")
    torch.testing.assert_close(fast, plain)
    slopes = (torch.autograd.grad(each.square().sum(), x) for each in (fast, plain))
    torch.testing.assert_close(*slopes)
