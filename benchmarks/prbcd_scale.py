"""Adaptive PRBCD at 0.05 on a cSBM graph of ogbn-arxiv's size: 169,000 nodes, 1.2 million edges, 128 features."""

import json
import tempfile

from benchmarks.measure import run_command


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for arguments in (
            "generate --nodes 169000 --degree 14.2 --features 128 --feature-strength 10 --out clean.npz",
            "train clean.npz --model gcn --set epochs=30 --out gcn.safetensors",
            "attack clean.npz --method prbcd --ratio 0.05 --set steps=125 --victim gcn.safetensors --out attacked.npz",
            "evaluate gcn.safetensors --graph attacked.npz",
        ):
            elapsed, peak, output = run_command(*arguments.split(), cwd=folder)
            print(f"{arguments.split()[0]:9} {elapsed:6.1f} s, peak {peak:.2f} GB")
    record = json.loads(output)
    print(
        f"{record['added'] + record['removed']:,} flips: {record['clean_accuracy']:.1%} to {record['accuracy']:.1%}"
    )


if __name__ == "__main__":
    main()
