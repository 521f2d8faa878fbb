"""Traced layers and local updates, against the modules' own forward passes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GATv2Conv, GCN2Conv, GCNConv, GINConv, SAGEConv, SGConv
from torch_geometric.nn.models import GIN, GraphSAGE

import graphrobust
from graphrobust.attacks.search.local_annealing import LocalAnnealer
from graphrobust.attacks.search.local_moves import Ledger, try_flips
from graphrobust.attacks.search.local_updates import EXACT, LocalState
from graphrobust.attacks.search.many_nodes import evaluator_for
from graphrobust.attacks.search.objective import node_losses
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.tracing import traced_layers
from tests.attacks.search.support import accuracy, csbm, fitted, searched

NODES, FEATURES = 30, 5


class Stack(nn.Module):
    def __init__(self, first, second, between, last=lambda scores: scores):
        super().__init__()
        self.first, self.second, self.between, self.last = first, second, between, last

    def forward(self, x, edge_index):
        return self.last(self.second(self.between(self.first(x, edge_index)), edge_index))


class Residual(nn.Module):
    """With a part that reads only the features, and an aggregate that is used twice."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(FEATURES, 9), nn.LayerNorm(9), nn.ReLU())
        self.first, self.second, self.head = GCN2Conv(9, 0.2), SAGEConv(9, 9), nn.Linear(18, 3)

    def forward(self, x, edge_index):
        start = self.encoder(x)
        hidden = self.first(start, start, edge_index)
        return self.head(torch.cat([hidden, self.second(hidden.relu(), edge_index).tanh()], 1))


def normalised():
    norm = nn.BatchNorm1d(7)
    norm.running_mean.normal_()
    return nn.Sequential(norm, nn.ReLU(inplace=True), nn.Dropout())


TRACEABLE = {
    "gcn": lambda: Stack(GCNConv(5, 7), GCNConv(7, 3, cached=True), nn.ReLU(), nn.LogSoftmax(1)),
    "sage": lambda: Stack(SAGEConv(5, 7), SAGEConv(7, 3, "sum"), normalised()),
    "elu": lambda: Stack(GCNConv(5, 7), SAGEConv(7, 3), nn.ELU(), nn.Softmax(1)),
    "leaky": lambda: Stack(SGConv(5, 7, K=2), GINConv(nn.Linear(7, 3)), nn.LeakyReLU(0.2)),
    "gin": lambda: GIN(5, 20, 2, 3),
    "three layers": lambda: GraphSAGE(5, 8, 3, 3, jk="cat"),
    "residual": Residual,
    "gat": lambda: Stack(GATConv(5, 3, 2), GATConv(6, 3, 2, False, add_self_loops=False), nn.ELU()),
}
OTHERS = {
    "maxima": lambda: Stack(SAGEConv(5, 7, "max"), SAGEConv(7, 3), nn.ReLU()),
    "other attention": lambda: Stack(GATv2Conv(5, 7), GATv2Conv(7, 3), nn.ReLU()),
    "layer norm": lambda: Stack(GCNConv(5, 7), GCNConv(7, 3), nn.LayerNorm(7)),
}


def evaluator_of(make, directed, seed=0):
    torch.manual_seed(seed)
    order = torch.randperm(NODES)
    data = Data(
        x=2 * torch.randn(NODES, FEATURES),
        edge_index=((torch.rand(NODES, NODES) < 0.06) & ~torch.eye(NODES, dtype=bool)).nonzero().T,
        y=torch.arange(NODES) % 3,
        **{f"{name}_mask": order % 5 == k for k, name in enumerate(["train", "val"])},
        test_mask=order % 5 > 1,
    )
    graph = graphrobust.generate(data, keep="directions" if directed else ())
    trained = graphrobust.train(graph, make(), weights=make().state_dict(), trained_on_split=True)
    task = graphrobust.AttackTask(graph, 40, "evasion", np.arange(NODES), seed, victim=trained)
    probed = ProbedVictim(task, torch.device("cpu"), 10)
    return evaluator_for(task, probed, task.goal_positions())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", TRACEABLE)
def test_each_flip_changes_the_loss_as_it_does_in_the_module(name, directed):
    evaluator = evaluator_of(TRACEABLE[name], directed)
    space, clean = evaluator.space, evaluator.clean_logits
    layers, loss = traced_layers(space.victim), evaluator.objective.loss(clean, 1.0)
    candidates = np.unique(space.graph.keys(np.argwhere(~np.eye(NODES, dtype=bool))))

    @settings(max_examples=3)
    @given(st.integers(0, 999))
    def check(seed):
        rng = np.random.default_rng(seed)
        chosen = [*rng.choice(space.victim.edges, 3), *rng.choice(candidates[:90], 4)]
        keys = rng.permutation(np.unique(chosen))
        state, rises = LocalState.of(layers, space.graph, clean, 40), np.zeros(len(keys), "f")
        state.set_losses(node_losses(loss, clean))
        pairs = space.graph.pairs(keys)
        try_flips(state, loss, Ledger.of(space.rules, 40), pairs, np.inf, EXACT, rises)
        real = (evaluator.logits(np.sort(keys[:count])) for count in range(len(keys) + 1))
        totals = [node_losses(loss, logits).sum() for logits in real]
        assert rises == pytest.approx(np.diff(totals), abs=5e-3)

    check()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", ["gcn", "residual", "gat"])
def test_after_many_moves_the_module_still_agrees(name, directed):
    evaluator = evaluator_of(TRACEABLE[name], directed)
    clean = evaluator.best_value
    assert LocalAnnealer.of(evaluator, np.random.default_rng(0)).run(10)
    assert evaluator.best_value < clean


@pytest.mark.parametrize("name", OTHERS)
def test_a_model_of_another_form_is_left_to_forward_passes(name):
    assert LocalAnnealer.of(evaluator_of(OTHERS[name], False), np.random.default_rng(0)) is None


class Wary(nn.Module):
    """It is a plain GCN on the clean graph, and drops the edges of unlike nodes on any other."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = GCNConv(in_channels, 8), GCNConv(8, out_channels)

    def forward(self, x, edge_index):
        if edge_index.shape[1] > 2 * csbm().num_edges:
            edge_index = edge_index[:, (x[edge_index[0], 0] > 0) == (x[edge_index[1], 0] > 0)]
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_a_model_that_departs_from_its_traced_layers_is_searched_without_them(monkeypatch):
    graph, trained = csbm(), fitted(csbm(), Wary)
    attacked = searched(graph, trained, 25, passes=100)
    monkeypatch.setattr(LocalAnnealer, "of", lambda *_: None)
    by_passes = searched(graph, trained, 25, passes=100)
    assert accuracy(trained, attacked) < accuracy(trained, by_passes) + 0.03
    assert accuracy(trained, attacked) < accuracy(trained, graph) - 0.1


class Deaf(Wary):
    """On the whole graph it hears only the clean edges, which few nodes of so many can show."""

    def forward(self, x, edge_index):
        if len(x) == 3000:
            edge_index = csbm(3000).to_pyg().edge_index
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_a_departure_at_a_few_nodes_of_many_is_noticed():
    graph, weights = csbm(3000), fitted(csbm(), Wary).module.state_dict()
    trained = graphrobust.train(graph, Deaf, weights=weights, trained_on_split=True)
    task = graphrobust.AttackTask(graph, 1, "evasion", np.arange(3000), 0, victim=trained)
    evaluator = evaluator_for(task, ProbedVictim(task, torch.device("cpu"), 10), graph.split.test)
    assert not LocalAnnealer.of(evaluator, np.random.default_rng(0)).run(10)
