"""An audit of recall on directed, weighted transfers, against what a fraudster would try."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv

import graphrobust

RECALL = {"metric": "recall", "positive": 1}


class FraudNet(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = GraphConv(in_channels, 8, aggr="mean")
        self.second = GraphConv(8, out_channels, aggr="mean")

    def forward(self, x, edge_index, edge_weight):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


def accounts(seed, count=600):
    rng = np.random.default_rng(seed)
    fraud = np.arange(count) % 25 == 0
    targets = np.repeat(np.arange(count), 4)
    sources = [rng.choice(np.flatnonzero(fraud == fraud[target])) for target in targets]
    data = Data(
        x=torch.tensor(rng.normal(fraud[:, None], size=(count, 4)), dtype=torch.float32),
        y=torch.tensor(fraud, dtype=torch.long),
        edge_index=torch.tensor(np.stack([sources, targets])),
        edge_weight=torch.tensor(rng.uniform(0.5, 1.5, len(targets)), dtype=torch.float32),
    )
    return graphrobust.generate(data, keep="directions,weights", split="30/20/50", seed=seed)


@pytest.mark.parametrize("seed", [1, 2])
def test_it_hides_as_many_as_linking_each_fraudster_to_the_most_legitimate_accounts(seed):
    graph = accounts(seed)
    trained = graphrobust.train(graph, FraudNet, params={"class_weights": "balanced", "epochs": 60})
    fraudsters = graph.split.test[graph.y[graph.split.test] == 1]
    scores = trained.scores(graph)
    most_legitimate = np.argsort(scores[:, 1] - scores[:, 0])[:3]
    new_arcs = np.array([(other, own) for own in fraudsters for other in most_legitimate]).T

    data = graph.to_pyg()
    edge_index = torch.cat([data.edge_index, torch.tensor(new_arcs)], dim=1)
    weights = torch.cat([data.edge_weight, data.edge_weight.median().repeat(new_arcs.shape[1])])
    linked = trained.module(data.x, edge_index, weights).argmax(1)[fraudsters].double().mean()

    ratio = (new_arcs.shape[1] + 0.5) / data.num_edges
    (worst,) = graphrobust.audit(trained, graph, ratio=ratio, effort="quick", **RECALL)
    assert worst["budget"] <= new_arcs.shape[1]
    assert worst["recall"] <= linked and worst["recall"] < worst["clean_recall"] - 0.2
    assert worst["edgeless_score"] == worst["edgeless_scores"]["recall"]
    assert worst["mlp_score"] != worst["mlp_accuracy"]
