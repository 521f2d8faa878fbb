"""Graph classification beside plain PyG: the audit against PyG's PRBCD, and `gin` against its GIN.

    python -m benchmarks.whole_graphs [exact] [audit] [gin]

Times are of the CPU, on one thread.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from itertools import combinations, pairwise
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, GINConv, GraphConv, global_add_pool

import graphrobust
from benchmarks.measure import duration, print_row
from graphrobust import Graph, TrainedModel

BUDGETS = {"proteins": (2,), "nci1": (2,)}
BLOCK_SIZE = 2000  # for each graph
GIN_SEEDS = (15, 26, 37)
GIN_EPOCHS = 100


class WeightedNet(torch.nn.Module):
    """Three `GraphConv` layers, as in PyG's tutorial. PyG's PRBCD needs its `edge_weight`."""

    def __init__(self, in_channels: int, out_channels: int, hidden: int = 32) -> None:
        super().__init__()
        widths = pairwise([in_channels, hidden, hidden, hidden])
        self.convs = torch.nn.ModuleList(GraphConv(*each) for each in widths)
        self.head = MLP([hidden, hidden, out_channels], norm=None, dropout=0.5)

    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None, batch: Any = None) -> Any:
        for conv in self.convs:
            x = conv(x, edge_index, edge_weight).relu()
        return self.head(global_add_pool(x, batch) / 30)


class PlainGIN(torch.nn.Module):
    """The model of PyG's example for MUTAG, whose sizes `gin` has too."""

    def __init__(self, in_channels: int, out_channels: int, hidden: int = 32) -> None:
        super().__init__()
        inputs = [in_channels, *[hidden] * 4]
        self.convs = torch.nn.ModuleList(GINConv(MLP([each, hidden, hidden])) for each in inputs)
        self.head = MLP([hidden, hidden, out_channels], norm=None, dropout=0.5)

    def forward(self, x: Any, edge_index: Any, batch: Any) -> Any:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.head(global_add_pool(x, batch))


def timed(work: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    started = time.process_time()
    return work(*arguments), time.process_time() - started


def by_audit(trained: TrainedModel, graph: Graph, flips: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (worst,) = graphrobust.audit(trained, graph, flips_per_target=flips, out=folder, threads=1)
    return worst["accuracy"]


def by_pyg(trained: TrainedModel, graph: Graph, flips: int) -> float:
    """PRBCD with its defaults, on each test graph that is right."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.contrib.nn import PRBCDAttack
    model, right = trained.module.requires_grad_(False), 0
    torch.manual_seed(0)
    for data in graph.to_pyg()[graph.split["test"]]:
        if model(data.x, data.edge_index).argmax() == data.y:
            attacker = PRBCDAttack(model, min(BLOCK_SIZE, data.num_nodes**2), log=False)
            edges, _ = attacker.attack(data.x, data.edge_index, data.y, flips)
            right += int(model(data.x, edges).argmax() == data.y)
    return right / len(graph.split.test)


def audit() -> None:
    for name, budgets in BUDGETS.items():
        graph = graphrobust.generate(name)
        trained = graphrobust.train(graph, WeightedNet, params={"epochs": 40}, threads=1)
        clean = graphrobust.evaluate(trained, graph).accuracy
        for flips in budgets:
            (ours, seconds), (theirs, peer) = (
                timed(attack, trained, graph, flips) for attack in (by_audit, by_pyg)
            )
            scores = (f"{each:.1%}" for each in (clean, ours, theirs))
            times = duration(seconds), duration(peer), f"**{peer / seconds:.1f}×**"
            print_row(name.upper(), flips, *scores, *times)


@torch.no_grad()
def holds(model: Any, data: Any, flips: int) -> bool:
    """Whether the model is right after every set of so many flips, by direct calls."""
    nodes = data.num_nodes
    dense = torch.zeros(nodes, nodes, dtype=torch.bool).index_put_(
        tuple(data.edge_index), torch.tensor(True)
    )
    sets = torch.tensor([*combinations(combinations(range(nodes), 2), flips)]).long()
    for part in sets.reshape(len(sets), flips, 2).split(400):
        copies, rows = dense.repeat(len(part), 1, 1), torch.arange(len(part))[:, None]
        copies[rows, part[..., 0], part[..., 1]] ^= True
        copies[rows, part[..., 1], part[..., 0]] ^= True
        copy, *ends = copies.nonzero().T
        batch = rows.repeat_interleave(nodes)
        scores = model(data.x.repeat(len(part), 1), torch.stack(ends) + nodes * copy, batch=batch)
        if (scores.argmax(1) != data.y).any():
            return False
    return True


def exact() -> None:
    """The audit on MUTAG beside trying every set: the accuracy, and each graph's fewest flips."""
    graph = graphrobust.generate("mutag")
    trained = graphrobust.train(graph, WeightedNet, threads=1)
    with tempfile.TemporaryDirectory() as folder:
        records = [
            *graphrobust.audit(trained, graph, flips_per_target=[1, 2], out=folder, threads=1)
        ]
    fewest = [
        next((flips for flips in range(3) if not holds(trained.module, data, flips)), None)
        for data in graph.to_pyg()[graph.split["test"]]
    ]
    for most, record in enumerate(records, 1):
        held = fmean(count is None or count > most for count in fewest)
        are_equal = [each["flips"] for each in record["fewest_flips"]] == fewest
        print_row(
            "MUTAG", most, f"{record['accuracy']:.1%}", f"{held:.1%}", record["exact"], are_equal
        )


def our_gin(graph: Graph) -> float:
    """Without early stopping, so that both run the same epochs."""
    params = {"epochs": GIN_EPOCHS, "patience": GIN_EPOCHS}
    trained = graphrobust.train(graph, "gin", params=params, threads=1)
    return graphrobust.evaluate(trained, graph).accuracy or 0


def plain_gin(graph: Graph) -> float:
    """PyG's usual loop, which keeps the epoch with the best validation accuracy."""
    torch.manual_seed(graph.seed)
    graphs = graph.to_pyg()
    train, val, test = (graphs[graph.split[phase]] for phase in ("train", "val", "test"))
    model = PlainGIN(graph.num_features, graph.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    @torch.no_grad()
    def accuracy(part: list[Any]) -> float:
        (batch,) = DataLoader(part, len(part))
        scores = model.eval()(batch.x, batch.edge_index, batch.batch)
        return float((scores.argmax(1) == batch.y).float().mean())

    best, weights = -1.0, model.state_dict()
    for _ in range(GIN_EPOCHS):
        model.train()
        for batch in DataLoader(train, 128, shuffle=True):
            optimizer.zero_grad()
            cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y).backward()
            optimizer.step()
        if (score := accuracy(val)) > best:
            best, weights = score, deepcopy(model.state_dict())
    model.load_state_dict(weights)
    return accuracy(test)


def gin() -> None:
    graphs = [graphrobust.generate("nci1", seed=seed) for seed in GIN_SEEDS]
    for name, fit in (("`gin`", our_gin), ("Plain PyG", plain_gin)):
        scores, seconds = zip(*(timed(fit, graph) for graph in graphs), strict=True)
        each = ", ".join(f"{score:.1%}" for score in scores)
        print_row(name, f"{fmean(scores):.1%}", each, duration(fmean(seconds)))


def main() -> None:
    torch.set_num_threads(1)
    small = graphrobust.generate("mutag")  # it loads the compiled code
    by_audit(graphrobust.train(small, "gin", params={"epochs": 5}), small, 1)
    parts = {"exact": exact, "audit": audit, "gin": gin}
    for part in sys.argv[1:] or parts:
        parts[part]()


if __name__ == "__main__":
    main()
