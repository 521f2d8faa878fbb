"""Adaptive PRBCD at 0.05 on a cSBM graph of ogbn-arxiv's size.

It has 169,000 nodes, 1.2 million edges and 128 features.
"""

import json
import tempfile

from benchmarks.measure import run_command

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
        for command in map(str.split, COMMANDS):
            elapsed, peak, output = run_command(*command, cwd=folder)
            print(f"{command[0]:9} {elapsed:6.1f} s, peak {peak:.2f} GB")
    record = json.loads(output)
    flips = record["added"] + record["removed"]
    print(f"{flips:,} flips: {record['clean_accuracy']:.1%} to {record['accuracy']:.1%}")


if __name__ == "__main__":
    main()
