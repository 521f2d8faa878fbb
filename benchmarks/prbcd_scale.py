"""Adaptive PRBCD at 0.05 on a cSBM graph of ogbn-arxiv's size.

It has 169,000 nodes, 1.2 million edges and 128 features.
"""

import json
import tempfile

from benchmarks.measure import duration, print_row, run_command

GRAPH = "--nodes 169000 --degree 14.2 --features 128 --feature-strength 10"
ATTACK = "--method prbcd --ratio 0.05 --set steps=125"
COMMANDS = (
    f"generate {GRAPH} --out clean.npz",
    "train clean.npz --model gcn --set epochs=30 --out gcn.safetensors",
    f"attack clean.npz {ATTACK} --victim gcn.safetensors --out attacked.npz",
    "evaluate gcn.safetensors --graph attacked.npz",
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        *_, attack, evaluation = [run_command(*each.split(), cwd=folder) for each in COMMANDS]
    elapsed, peak, _ = attack
    record = json.loads(evaluation[-1])
    flips = record["added"] + record["removed"]
    work = (
        f"125 steps of PRBCD at ogbn-arxiv's size. Its {flips:,} flips take a GCN "
        f"from {record['clean_accuracy']:.1%} to {record['accuracy']:.1%}"
    )
    print_row(work, duration(elapsed), f"{peak:.2f} GB")


if __name__ == "__main__":
    main()
