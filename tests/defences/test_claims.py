"""A certificate claims no more than holds, and is of the model that is deployed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import graphrobust
from graphrobust.defences.certificates import poisoning_obstacle
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.views import visible_nodes
from tests.helpers import random_graph

OWN_PARTS = {"parts": 3, "train_on": "own-part", "epochs": 1}


class Summing(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = torch.nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None, edge_attr=None):
        messages = self.linear(x - 0.5)[edge_index[0]] + edge_attr
        if edge_weight is not None:
            messages = messages * edge_weight[:, None]
        return x.new_zeros(len(x), 3).index_add(0, edge_index[1], messages)


@pytest.mark.parametrize(
    ("harden", "params"), [("vote", {"parts": 3}), ("smooth", {"noise_samples": 9})]
)
def test_the_module_reads_kept_arcs_as_the_certified_model_does(harden, params):
    simple = random_graph(40).to_pyg()
    generator = torch.Generator().manual_seed(0)
    arcs = simple.edge_index[:, torch.rand(simple.num_edges, generator=generator) < 0.5]
    edges = {
        "edge_index": arcs,
        "edge_weight": torch.rand(arcs.shape[1], generator=generator),
        "edge_attr": torch.randn(arcs.shape[1], 3, generator=generator),
    }
    nodes = {key: simple[key] for key in ("x", "y", "train_mask", "val_mask", "test_mask")}
    data = Data(**nodes, **edges)
    graph = graphrobust.Graph.from_pyg(data, keep="directions,weights,edge-features")
    trained = graphrobust.train(graph, Summing, harden=harden, params={"epochs": 1, **params})
    assert np.array_equal(trained.module(data.x, **edges), trained.scores(graph))


def test_an_inductive_split_has_no_certificate_under_poisoning():
    graph = random_graph(12, density=0.5)
    graph = replace(graph, split=replace(graph.split, inductive=True))
    trained = graphrobust.train(graph, "gcn", harden="vote", params=OWN_PARTS)
    node = graph.split.train[0]
    flips = [[node, other] for other in graph.adjacency[[node]].indices]
    cut_off = replace(graph, adjacency=toggle(graph.adjacency, np.sort(flips, axis=1)))
    assert len(visible_nodes(cut_off, "test")) < len(visible_nodes(graph, "test")) == 12
    assert "transductive" in poisoning_obstacle(trained, graph)


def spec_of(*models, **keys):
    return {"datasets": random_graph(30), "params": {"epochs": 1}, "models": [*models], **keys}


def voter(**keys):
    return {"model": "gcn", "harden": "vote", "params": OWN_PARTS, **keys}


def test_settings_that_another_seed_tuned_void_the_certificate_under_poisoning(without_figures):
    tuned = voter(tune={"lr": [0.01, 0.05]}, certify=0)
    result = graphrobust.run(spec_of(tuned, seeds=[1, 2], tune_on="first-seed"), out="results")
    assert [record["certificate"]["holds_for"] for record in result] == [["evasion"]] * 2


def test_a_gate_on_a_radius_misses_a_voting_model_that_was_not_certified(without_figures):
    models = voter(name="shown", certify=0), voter(name="forgotten")
    result = graphrobust.run(spec_of(*models, gates={"radius": 0, "min_accuracy": 0}), out="out")
    (missed,) = result.missed
    assert "forgotten" in missed and "certify" in missed


def test_folders_are_not_joined_if_a_name_has_two_kinds_of_certificate(without_figures):
    for seed, flips in enumerate(("both", "add")):
        model = voter(certify={"radius": 0, "flips": flips})
        graphrobust.run(spec_of(model, seeds=seed), out=flips)
    with pytest.raises(graphrobust.InputError, match="the model 'gcn' is not the same"):
        graphrobust.report(["both", "add"])
