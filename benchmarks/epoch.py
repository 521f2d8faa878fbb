"""One EvenNet epoch on Cora, with validation, beside a plain PyG EvenNet.

The second figure is for a list of seeds that `run` spreads over the cores. It is the time that
longer trainings add to the whole command, divided by the added epochs.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.gcn_conv import gcn_norm

import graphrobust
from benchmarks.measure import interleaved, print_ratio, run_command
from graphrobust.models import MODELS
from graphrobust.training.trainer import Trainer

SEEDS = 20
SPEC = """
datasets: [cora]
models: [evennet]
params: {{epochs: {epochs}, patience: {epochs}}}
seeds: {seeds}
"""


class PlainEvenNet(MessagePassing):
    """As one would write it in PyG: dense features, and the graph normalised at each call."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(aggr="add")
        self.first = nn.Linear(features, 64)
        self.second = nn.Linear(64, classes)
        self.coefficients = nn.Parameter(0.1 * 0.9 ** torch.arange(0.0, 11, 2))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.first(dropout(x, 0.5, self.training)).relu()
        x = dropout(self.second(dropout(x, 0.5, self.training)), 0.5, self.training)
        edge_index, weight = gcn_norm(edge_index, num_nodes=len(x), add_self_loops=False)
        total = self.coefficients[0] * x
        for coefficient in self.coefficients[1:]:
            one_hop = self.propagate(edge_index, x=x, weight=weight)
            x = self.propagate(edge_index, x=one_hop, weight=weight)
            total = total + coefficient * x
        return total

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * x_j


def seeds_seconds(epochs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(SPEC.format(epochs=epochs, seeds=list(range(SEEDS))))
        return run_command("run", "spec.yaml", "--jobs", torch.get_num_threads(), cwd=folder)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    graph = graphrobust.generate("cora")
    data = graph.to_pyg().to(device)

    plain = PlainEvenNet(graph.num_features, graph.num_classes).to(device)
    optimizer = torch.optim.Adam(plain.parameters(), lr=0.01, weight_decay=5e-4)

    def plain_epoch() -> float:
        optimizer.zero_grad()
        logits = plain.train()(data.x, data.edge_index)
        cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = plain.eval()(data.x, data.edge_index)
            return float(cross_entropy(logits[data.val_mask], data.y[data.val_mask]))

    params = MODELS["evennet"].resolve()
    model = MODELS["evennet"].build(params, graph.num_features, graph.num_classes)
    trainer = Trainer(model, graph, params, device)

    def our_epoch() -> float:
        return float(trainer.validation.loss(trainer.epoch()))

    theirs, ours = interleaved(9, (plain_epoch, 10), (our_epoch, 50))
    print_ratio("EvenNet, an epoch with validation", ours, theirs, "Plain PyG")
    if device.type == "cpu":
        each = (seeds_seconds(1100) - seeds_seconds(100)) / (1000 * SEEDS)
        work = f"EvenNet, an epoch of each of {SEEDS} seeds with a job for each core"
        print_ratio(work, each, theirs, "Plain PyG")


if __name__ == "__main__":
    main()
