"""Whole pipelines with nothing compiled, beside a later run of each, by the clock."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measure import duration, print_row, seconds

ROUNDS = 3
PIPELINES = {
    "`generate`, `train` and a quick `audit` of a GCN": (
        "generate cora --seed 15",
        "train - --model gcn",
        "audit - --effort quick",
    ),
    "The README's pipeline": (
        "generate cora --seed 15",
        "attack - --method dice --ratio 0.4,0.8",
        "train - --model evennet,gcn",
        "evaluate - --min-accuracy 0.60",
    ),
}


def run(stages: tuple[str, ...], cache: str) -> None:
    """In an empty folder, so that no result is reused."""
    line = " | ".join(f'"$0" -m graphrobust {stage}' for stage in stages)
    command = ["bash", "-o", "pipefail", "-c", line, sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)


def first_and_later(stages: tuple[str, ...]) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        return [seconds(partial(run, stages, cache)) for _ in range(2)]


def main() -> None:
    for title, stages in PIPELINES.items():
        rounds = [first_and_later(stages) for _ in range(ROUNDS)]
        first, later = map(statistics.median, zip(*rounds, strict=True))
        print_row(title, duration(first), duration(later), f"**{first / later:.2f}×**")


if __name__ == "__main__":
    main()
