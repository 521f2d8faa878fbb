"""Time and peak memory on cSBM graphs of mean degree 10 with 32 features.

Each stage is a whole command.
"""

import json
import statistics
import tempfile

from benchmarks.measure import run_command

EPOCHS = 5
STAGES = {
    "generate": "generate --nodes {} --degree 10 --features 32 --out clean.npz",
    "dice": "attack clean.npz --method dice --ratio 0.8 --out dice.npz",
    "epoch": f"train clean.npz --model evennet --set epochs={EPOCHS} --out model.safetensors",
    "evaluate": "evaluate model.safetensors --graph dice.npz",
}


def main() -> None:
    before: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        help_seconds = [run_command("--help", cwd=folder)[0] for _ in range(9)]
        print(f"--help {statistics.median(help_seconds):.2f} s")
        for nodes in (10_000, 100_000, 1_000_000):
            for stage, arguments in STAGES.items():
                elapsed, peak, output = run_command(*arguments.format(nodes).split(), cwd=folder)
                if stage == "epoch":
                    elapsed = json.loads(output)["train_seconds"] / EPOCHS
                growth = f"{elapsed / before[stage]:5.1f}×" if stage in before else ""
                print(f"{nodes:9,} {stage:9} {elapsed:7.3f} s {peak:5.2f} GB {growth}")
                before[stage] = elapsed


if __name__ == "__main__":
    main()
