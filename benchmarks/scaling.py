"""Time and peak memory on cSBM graphs of mean degree 10 with 32 features.

Each stage is a whole command.
"""

import json
import statistics
import tempfile

from benchmarks.measure import duration, print_row, run_command

EPOCHS = 5
STAGES = {
    "generate": "generate --nodes {} --degree 10 --features 32 --out clean.npz",
    "dice": "attack clean.npz --method dice --ratio 0.8 --out dice.npz",
    "epoch": f"train clean.npz --model evennet --set epochs={EPOCHS} --out model.safetensors",
    "evaluate": "evaluate model.safetensors --graph dice.npz",
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        help_seconds = [run_command("--help", cwd=folder)[0] for _ in range(9)]
        print(f"--help {statistics.median(help_seconds):.2f} s")
        for nodes in (10_000, 100_000, 1_000_000):
            cells = []
            for stage, arguments in STAGES.items():
                elapsed, peak, output = run_command(*arguments.format(nodes).split(), cwd=folder)
                if stage == "epoch":
                    elapsed = json.loads(output)["train_seconds"] / EPOCHS
                cells.append(f"{duration(elapsed)}, {peak:.2f} GB")
            print_row(f"{nodes:,}", *cells)


if __name__ == "__main__":
    main()
