import json
from pathlib import Path
from textwrap import dedent

from graphrobust.runner.results import Results
from graphrobust.runner.store import Manifest
from graphrobust.verdicts.record_upgrade import upgraded
from graphrobust.verdicts.records import Record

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
        first, second = torch.nn.Linear(in_channels, HIDDEN), torch.nn.Linear(HIDDEN, out_channels)
        self.layers = torch.nn.Sequential(first, second)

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
    unsteady = ("attack_seconds", "train_seconds", "inference_seconds", "graph", "checkpoint")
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


def invented(scores, gates=(), metric="accuracy", outcome=None, **keys):
    """Results under DICE with each model's scores, by seed. A word in their place is a status.

    `outcome` has the keys in which the records differ from the cells that were planned.
    """
    shared = {
        "dataset_name": "d", "dataset": "d", "attack_name": "dice", "method": "dice",
        "threat": "evasion", "aim": "blind", "ratio": 0.4, "budget": 10, "added": 10, "removed": 0,
        "classes": 2, "clean_accuracy": 0.9, "clean_balanced_accuracy": 0.9, "roc_auc": None,
        "balanced_accuracy": 0.5, "homophily": [], "params": {}, "graph": "g", "checkpoint": "c",
    } | keys  # fmt: skip
    shared["metric"] = metric
    cells, records = [], []
    for model, own in scores.items():
        for seed, score in enumerate(own):
            named = ("dataset_name", "attack_name", "ratio", "flips_per_target")
            cell = repr([model, seed, *map(shared.get, named)])
            planned = shared | {"cell": cell, "model_name": model, "model": model, "seed": seed}
            result = {"status": "ok", "accuracy": score}
            if isinstance(score, str):
                result = {"status": score, "reason": "Invented.", "accuracy": None}
            cells.append(upgraded(Record.from_dict(planned)))
            record = Record.from_dict(planned | result | (outcome or {}))
            records.append(upgraded(record, cells[-1]))
    return Results(Manifest("n", "", metric, list(gates), "", {}, cells), records, Path())
