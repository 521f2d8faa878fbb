import json
from pathlib import Path
from textwrap import dedent

SMALL = "{dataset: csbm, nodes: 120, features: 8, degree: 6}"

OWN_MODEL = """
import os, pathlib, signal, torch
from neighbour import HIDDEN

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels, fault=None):
        super().__init__()
        print("noise on standard output")
        marker = pathlib.Path(os.environ.get("MARKERS", "."), "happened")
        if fault and not marker.exists():
            marker.touch()
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("a passing fault")
        self.layers = torch.nn.Sequential(torch.nn.Linear(in_channels, HIDDEN), torch.nn.Linear(HIDDEN, out_channels))

    def forward(self, x, edge_index):
        return self.layers(x.index_add(0, edge_index[1], x[edge_index[0]]))
"""


def write_spec(path="spec.yaml", **changes):
    """A small spec. Each keyword is a line of YAML, or None to leave the key out."""
    parts = {
        "datasets": f"[{SMALL}]",
        "attacks": "[{method: dice, ratio: [0.2, 0.4]}]",
        "models": "[gcn, mlp]",
        "seeds": "[1, 2]",
        "params": "{epochs: 8}",
    } | changes
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        "".join(f"{key}: {dedent(text)}\n" for key, text in parts.items() if text is not None)
    )
    return path


def write_own_model(folder="."):
    Path(folder, "net.py").write_text(OWN_MODEL)
    Path(folder, "neighbour.py").write_text("HIDDEN = 4\n")


def stored(folder):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]


def measured(folder):
    """The records without what may differ between equal runs: times, and the folder's name."""
    unsteady = ("attack_seconds", "train_seconds", "graph", "checkpoint")
    return [
        {key: value for key, value in record.items() if key not in unsteady}
        for record in stored(folder)
    ]


def written(folder, *kinds):
    """When each piece of work was written."""
    kinds = kinds or ("graphs", "checkpoints", "cells")
    return {
        path: path.stat().st_mtime_ns for kind in kinds for path in Path(folder, kind).glob("[!.]*")
    }
