"""Three epochs of every model but ProGNN on 100,000 cSBM nodes, each as a whole command."""

import json
import tempfile

from benchmarks.measure import run_command
from graphrobust.models import MODELS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_command("generate", "--nodes", 100_000, "--out", "graph.npz", cwd=folder)
        for name in MODELS.builtin:
            if name == "prognn":
                continue
            command = ("train", "graph.npz", "--model", name, "--set", "epochs=3")
            _, peak, record = run_command(*command, cwd=folder)
            seconds = json.loads(record)["train_seconds"]
            print(f"{name:12} {seconds:5.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
