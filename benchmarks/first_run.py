"""Whole pipelines with nothing compiled, beside a later run of each and one of release 0.3."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measure import duration, print_row, released_code, seconds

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


def run(stages: tuple[str, ...], **variables: str) -> None:
    """In an empty folder, so that no result is reused."""
    line = " | ".join(f'"$0" -m graphrobust {stage}' for stage in stages)
    command = ["bash", "-o", "pipefail", "-c", line, sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables  # as if installed
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)


def first_later_and_released(stages: tuple[str, ...]) -> list[float]:
    """Seconds by the clock."""
    with tempfile.TemporaryDirectory() as cache:
        ours = [seconds(partial(run, stages, NUMBA_CACHE_DIR=cache)) for _ in range(2)]
    return [*ours, seconds(partial(run, stages, PYTHONPATH=str(released_code())))]


def main() -> None:
    for title, stages in PIPELINES.items():
        run(stages, PYTHONPATH=str(released_code()))  # which compiles the release's loops
        rounds = [first_later_and_released(stages) for _ in range(ROUNDS)]
        first, later, released = map(statistics.median, zip(*rounds, strict=True))
        ratio = f"**{first / later:.2f}×**"
        print_row(title, duration(first), duration(later), ratio, duration(released))


if __name__ == "__main__":
    main()
