"""Three epochs of every model but ProGNN on a cSBM graph of 100,000 nodes, each as a whole command."""

import json
import tempfile

from benchmarks.measure import run_command
from graphrobust.models import MODELS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_command("generate", "--nodes", 100_000, "--out", "graph.npz", cwd=folder)
        for name in MODELS.builtin:
            if name != "prognn":
                _, peak, record = run_command(
                    "train", "graph.npz", "--model", name, "--set", "epochs=3", cwd=folder
                )
                print(f"{name:12} {json.loads(record)['train_seconds']:5.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
