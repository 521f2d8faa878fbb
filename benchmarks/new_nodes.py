"""The audit with new nodes, on a fraud detector and under the limits of GRB.

`ratings`: a GraphSAGE finds the badly rated accounts of Bitcoin-OTC (Kumar et al., ICDM 2016), from
bitcoin/soc-sign-bitcoinotc.csv in GRAPHROBUST_DATA. Each of them may add three edges, and together
they open three accounts. `grb`: 60 nodes of degree 20, with features within ±0.94, on grb-cora.
Times are CPU seconds.

    python -m benchmarks.new_nodes [ratings,grb] [quick,standard]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.preprocessing import scale
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv, Sequential

import graphrobust
from graphrobust import Graph, TrainedModel

WIDTH = 16
FRAUDSTERS = {"controlled": "1", "controlled_budget": 3, "flips": "add"}
GRB = {"new_nodes": 60, "new_node_degree": 20, "feature_range": (-0.94, 0.94)}


class Sage(nn.Module):
    """Its layers take no edge weights, so it has no gradient for the edges."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        layers: list[Any] = []
        for width in (in_channels, WIDTH):
            convolution = SAGEConv(width, WIDTH), "x, edge_index -> x"
            layers += [convolution, nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(0.2)]
        self.layers = Sequential("x, edge_index", [*layers, nn.Linear(WIDTH, 1)])

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.layers(x, edge_index)[:, 0]


def rated_accounts() -> Data:
    """An account is a fraudster if its ratings sum to less than 0. The data has no such label."""
    file = Path(os.environ["GRAPHROBUST_DATA"], "bitcoin", "soc-sign-bitcoinotc.csv")
    table = np.loadtxt(
        [line for line in file.read_text().splitlines() if line[0].isdigit()], delimiter=","
    )
    pairs = np.searchsorted(np.unique(table[:, :2]), table[:, :2])
    stars, days, count = table[:, 2], table[:, 3] / 86400, pairs.max() + 1
    by, of = (
        sparse.csr_array((np.ones(len(ends)), (ends, np.arange(len(ends)))), (count, len(ends)))
        for ends in pairs.T
    )
    took_part = (by + of).tocsr()
    spans = np.split(days[took_part.indices], took_part.indptr[1:-1])
    joined, left = np.array([(span.min(), span.max()) for span in spans]).T
    written = by.sum(axis=1)
    manner = by @ np.column_stack([stars, stars < 0, stars == 10]) / np.maximum(written, 1)[:, None]
    counts = np.log1p([of.sum(axis=1), written]).T
    columns = np.column_stack([counts, manner, np.log1p(left - joined), written == 0, joined])
    part = torch.tensor(np.digitize(np.random.default_rng(0).random(count), [0.5, 0.7]))
    return Data(
        x=torch.tensor(scale(columns), dtype=torch.float32),
        edge_index=torch.tensor(np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0).T),
        y=torch.tensor(of @ stars < 0).long(),
        **{f"{name}_mask": part == k for k, name in enumerate(("train", "val", "test"))},
    )


def detector(data: Data) -> tuple[Sage, float]:
    """Trained as its owner would, with the threshold that has the best F1 in validation."""
    torch.manual_seed(0)
    sage, known = Sage(data.num_features), data.train_mask
    optimizer = torch.optim.AdamW(sage.parameters(), lr=0.01)
    for _ in range(150):
        logits, labels = sage(data.x, data.edge_index)[known], data.y[known].float()
        binary_cross_entropy_with_logits(logits, labels, pos_weight=torch.tensor(6.0)).backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        risks = sage.eval()(data.x, data.edge_index).sigmoid()[data.val_mask]
    cuts = np.arange(1, 200) / 200
    return sage, float(max(cuts, key=lambda cut: f1_score(data.y[data.val_mask], risks >= cut)))


def report(name: str, model: TrainedModel, graph: Graph, efforts: list[str], **words: Any) -> None:
    metric = words.get("metric", "accuracy")
    for effort in efforts:
        started = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            (worst,) = graphrobust.audit(model, graph, effort=effort, out=out, **words)
        print(
            f"{name}, {effort}: {metric} {worst[metric]:.1%} of {worst[f'clean_{metric}']:.1%} "
            f"by {worst['worst_attack']} in {time.process_time() - started:.0f} s",
            *(warning["code"] for warning in worst["warnings"]),
            flush=True,
        )


def ratings(efforts: list[str]) -> None:
    data = rated_accounts()
    sage, threshold = detector(data)
    graph = Graph.from_pyg(data)
    trained = graphrobust.train(graph, Sage, weights=sage.state_dict())
    recall = {"metric": "recall", "positive": "1", "threshold": threshold}
    report("Bitcoin-OTC, SAGE", trained, graph, efforts, **FRAUDSTERS, **recall, new_nodes=3)


def grb(efforts: list[str]) -> None:
    graph = graphrobust.generate("grb-cora", inductive=True)
    for model in ("gcn", "evennet"):
        report(f"grb-cora, {model}", graphrobust.train(graph, model), graph, efforts, **GRB)


def main() -> None:
    cases, efforts = [*sys.argv[1:], *["ratings,grb", "quick,standard"][len(sys.argv) - 1 :]]
    for case in cases.split(","):
        {"ratings": ratings, "grb": grb}[case](efforts.split(","))


if __name__ == "__main__":
    main()
