"""The audit of models that read types, on HeCo's DBLP, against random flips at the same ratio.

    python -m benchmarks.typed_graphs [rgcn] [han] [to_hetero] [--ratio R] [--effort E]

Harm is the fall from the clean accuracy. The audit must do at least twice that of random flips.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn import SAGEConv, to_hetero

import graphrobust
from benchmarks.measure import print_row
from graphrobust import Graph


class Sage(torch.nn.Module):
    """As in PyG's tutorial on heterogeneous graphs."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.first = SAGEConv((-1, -1), 64)
        self.second = SAGEConv((-1, -1), out_channels)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


def users_model(metadata: Any, out_channels: int) -> torch.nn.Module:
    return to_hetero(Sage(out_channels), metadata)


MODELS = {"rgcn": "rgcn", "han": "han", "to_hetero": users_model}


def compare(name: str, graph: Graph, **options: Any) -> None:
    """Prints a row for each ratio."""
    trained = graphrobust.train(graph, MODELS[name], device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        worst_cases = graphrobust.audit(trained, graph, out=folder, device="cpu", **options)
        seconds = time.process_time() - started
        lines = Path(worst_cases[0]["results"], "results.jsonl").read_text().splitlines()
    scores = {(r["attack_name"], r["ratio"]): r["accuracy"] for r in map(json.loads, lines)}
    for worst in worst_cases:
        ratio, clean = worst["ratio"], worst["clean_accuracy"]
        random, transfer = scores["random", ratio], worst["transfer_score"]
        figures = [f"{100 * each:.1f}" for each in (clean, random, transfer, worst["accuracy"])]
        harms = clean - worst["accuracy"], clean - random
        times = f"{harms[0] / harms[1]:,.0f}×" if harms[1] > 0 else "random flips do none"
        print_row(f"`{name}`", ratio, *figures, times, f"{seconds:.0f} s")
        if harms[0] <= max(2 * harms[1], 0):
            raise SystemExit(f"The audit of {name} does not do twice the harm of random flips.")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*")
    parser.add_argument("--ratio", type=float, action="append")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--relations")
    given = parser.parse_args()
    graph = graphrobust.generate("heco-dblp")
    options = {"ratio": given.ratio or 0.01, "effort": given.effort, "relations": given.relations}
    for name in given.models or MODELS:
        compare(name, graph, **options)


if __name__ == "__main__":
    main()
