"""Link prediction on Cora: the audit against PyG's PRBCD on one model, and `gcn`'s clean ROC AUC.

    python -m benchmarks.links [audit] [clean]

Times are of the CPU, on one thread.
"""

import sys
import tempfile
import time
import warnings
from statistics import fmean
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import GCNConv

import graphrobust
from benchmarks.measure import duration, print_row
from graphrobust import Graph, TrainedModel
from graphrobust.attacks.allowed_changes import budget_of

RATIO = 0.05
BLOCK_SIZE = 100_000  # as for nodes, in prbcd.py
SEEDS = (15, 26, 37, 48, 59)


class Net(torch.nn.Module):
    """The model of PyG's example for link prediction. PyG's PRBCD needs its `edge_weight`."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.conv1 = GCNConv(in_channels, 128)
        self.conv2 = GCNConv(128, 64)

    def encode(self, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
        return self.conv2(self.conv1(x, edge_index, edge_weight).relu(), edge_index, edge_weight)

    def decode(self, z: Any, edge_label_index: Any) -> Any:
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(-1)


class OnTestPairs(torch.nn.Module):
    """A score for each test pair. A scored pair gets the weight 0, so no flip is spent on one."""

    def __init__(self, net: Any, graph: Graph) -> None:
        super().__init__()
        assert graph.items
        self.net = net
        self.pairs = torch.tensor(graph.items.pairs[graph.split.test].T)
        self.is_free = torch.ones(graph.num_nodes, graph.num_nodes)
        for phase in ("val", "test"):
            first, second = graph.items.pairs[graph.split[phase]].T
            self.is_free[first, second] = self.is_free[second, first] = 0

    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
        weights = self.is_free[edge_index[0], edge_index[1]]
        weights = weights if edge_weight is None else weights * edge_weight
        return self.net.decode(self.net.encode(x, edge_index, weights), self.pairs)


def misordered(scores: Any, labels: Any, _: Any = None) -> Any:
    """One less a smoothed ROC AUC. PyG's own losses aim at accuracy."""
    leads = scores[labels == 1, None] - scores[labels == 0]
    return torch.sigmoid(-leads / (0.5 * scores.detach().std())).mean()


def by_pyg(trained: TrainedModel, graph: Graph) -> float:
    """PRBCD with its default 125 steps."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.contrib.nn import PRBCDAttack
    torch.manual_seed(0)
    model, data = OnTestPairs(trained.module.requires_grad_(False), graph), graph.to_pyg()
    labels = data.edge_label[data.test_mask]
    attacker = PRBCDAttack(model, BLOCK_SIZE, loss=misordered, log=False)
    edges, _ = attacker.attack(data.x, data.edge_index, labels, budget_of(RATIO, graph))
    return float(roc_auc_score(labels, model(data.x, edges)))


def by_audit(trained: TrainedModel, graph: Graph, effort: str = "standard") -> float:
    options: dict[str, Any] = {"ratio": RATIO, "metric": "roc_auc", "effort": effort, "threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        (worst,) = graphrobust.audit(trained, graph, out=folder, **options)
    return worst["roc_auc"]


def audit() -> None:
    small = graphrobust.generate(nodes=200, features=8, task="link")  # it loads the compiled code
    by_audit(graphrobust.train(small, Net, params={"epochs": 5}), small, "quick")
    graph = graphrobust.generate("cora", task="link")
    trained = graphrobust.train(graph, Net, threads=1)
    print_row("Clean", f"{graphrobust.evaluate(trained, graph).roc_auc:.3f}", "", "")
    attacks: dict[str, Any] = {
        "PyG's PRBCD": by_pyg,
        "The quick audit": lambda *given: by_audit(*given, "quick"),
        "The audit": by_audit,
    }
    peer = None
    for name, attack in attacks.items():
        started = time.process_time()
        left = attack(trained, graph)
        seconds = time.process_time() - started
        peer = peer or seconds
        print_row(name, f"{left:.3f}", duration(seconds), f"**{peer / seconds:.1f}×**")


def clean() -> None:
    graphs = [graphrobust.generate("cora", task="link", seed=seed) for seed in SEEDS]
    fits = (graphrobust.train(graph, "gcn", threads=1) for graph in graphs)
    scores = [graphrobust.evaluate(*each).roc_auc or 0 for each in zip(fits, graphs, strict=True)]
    print_row("`gcn`", f"{fmean(scores):.3f}", ", ".join(f"{each:.3f}" for each in scores))


def main() -> None:
    torch.set_num_threads(1)
    parts = {"audit": audit, "clean": clean}
    for part in sys.argv[1:] or parts:
        parts[part]()


if __name__ == "__main__":
    main()
