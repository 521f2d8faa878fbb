"""The search on random models, on a part of a large graph, and under a deadline."""

import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import SAGEConv

import graphrobust
from graphrobust.attacks.search import neighbourhoods
from graphrobust.attacks.search.random_models import _EdgeOrder
from graphrobust.support.deadline import until
from tests.attacks.search.support import PlainGCN, SumsByHand, accuracy, csbm, fitted, searched


class Noisy(PlainGCN):
    def __init__(self, in_channels, out_channels, source="seeded"):
        super().__init__(in_channels, out_channels)
        self.source = source

    def forward(self, x, edge_index):
        count = edge_index.shape[1]
        draws = {
            "seeded": lambda: torch.rand(count, generator=torch.Generator().manual_seed(0)),
            "unseeded": lambda: torch.rand(count),
            "numpy": lambda: torch.as_tensor(np.random.default_rng(0).random(count)),
        }[self.source]()
        return super().forward(x, edge_index[:, draws > 0.1])


def over_draws(twin, graph):
    """The mean accuracy when a tenth of the arcs are dropped."""
    data, module, test = graph.to_pyg(), twin.module, graph.split.test
    kept = np.random.default_rng(1).random((30, data.num_edges)) > 0.1
    right = [module(data.x, data.edge_index[:, each]).argmax(1) == data.y for each in kept]
    return float(torch.stack(right)[:, test].float().mean())


@pytest.mark.parametrize("source", ["seeded", "unseeded", "numpy"])
def test_noise_gains_a_model_nothing_over_the_flips_of_its_twin(source):
    graph, twin = csbm(), fitted(csbm(), PlainGCN)
    weights = {"weights": twin.module.state_dict(), "trained_on_split": True}
    noisy = graphrobust.train(graph, Noisy, params={"source": source}, **weights)
    replayed = over_draws(twin, searched(graph, twin, 25, passes=120))
    assert over_draws(twin, searched(graph, noisy, 25, passes=120)) < replayed + 0.03
    assert replayed < over_draws(twin, graph) - 0.1


@given(st.integers(0, 999))
def test_an_edge_keeps_its_place_in_a_draw(seed):
    first, second = (
        np.flatnonzero(row) for row in np.random.default_rng(seed).random((2, 40)) < 0.8
    )
    order = _EdgeOrder(seed)
    before, after = first[order.of(first)], second[order.of(second)]
    assert sorted(after) == second.tolist()
    shared = min(len(before), len(after))
    stays = np.isin(before[:shared], second)
    assert (after[:shared][stays] == before[:shared][stays]).all()


SIZES = []


class Maxima(torch.nn.Module):
    """Its layers cannot be traced. With `pools`, every node also hears the whole graph."""

    def __init__(self, in_channels, out_channels, pools=False):
        super().__init__()
        self.first, self.second = SAGEConv(in_channels, 8, "max"), SAGEConv(8, out_channels)
        self.pools = pools

    def forward(self, x, edge_index):
        SIZES.append(len(x))
        hidden = self.first(x, edge_index).relu()
        return self.second(hidden + self.pools * hidden.mean(0).sum() * len(x) / 3000, edge_index)


@pytest.mark.parametrize("pools", [False, True])
def test_few_controlled_nodes_are_searched_on_their_neighbourhood(pools, monkeypatch):
    graph = graphrobust.generate(nodes=3000, features=8, degree=4, feature_strength=1, seed=1)
    trained = fitted(graph, Maxima, pools=pools)
    params = {"passes": 60, "true_labels": True}
    words = {"controlled": graph.split.test[:10], "controlled_budget": 2, "params": params}
    on_the_whole = graphrobust.attack(graph, "search", victim=trained, **words)
    monkeypatch.setattr(neighbourhoods, "LARGE", 1000)
    monkeypatch.setattr(neighbourhoods, "_INFLUENTIAL", 10)
    SIZES.clear()
    on_a_part = graphrobust.attack(graph, "search", victim=trained, **words)
    assert (SIZES.count(3000) < 10) != pools
    clean = accuracy(trained, graph)
    assert (
        clean - accuracy(trained, on_a_part) > 0.7 * (clean - accuracy(trained, on_the_whole)) > 0
    )


@pytest.mark.parametrize("model", ["gcn", "evennet"])
def test_past_its_deadline_it_returns_its_best_start(model):
    graph, trained = csbm(), fitted(csbm(), model)
    start = searched(graph, trained, 20)
    with until(time.time() + 0.2):
        late = searched(graph, trained, 20, passes=10**5, start=start)
    assert late.perturbation.attack.params["cut_short"]
    assert accuracy(trained, late) <= accuracy(trained, start)


def test_a_score_of_0_is_exact_only_on_the_model_itself():
    graph, trained = csbm(), fitted(csbm(), "gcn")
    words = {"target_nodes": graph.split.test[:3], "ratio": 0.2, "params": {"passes": 20}}
    aimed = graphrobust.attack(graph, "search", victim=trained, **words)
    transferred = graphrobust.attack(graph, "search", **words)
    assert aimed.perturbation.attack.levelled_off
    assert not transferred.perturbation.attack.levelled_off


def test_an_audit_says_that_it_has_no_gradient_to_follow(tmp_path):
    trained = fitted(csbm(), SumsByHand)
    (worst,) = graphrobust.audit(trained, csbm(), ratio=0.01, effort="quick", out=tmp_path)
    assert worst["left_out"] == ["prbcd (adaptive) gets no gradient for the edges from this model"]
