"""Work that has no peer, beside another revision of graphrobust: `revision COMMIT [WORK…]`.

Each side runs in a process of its own, with this environment's libraries. Short work is repeated,
the sides taking turns, and gives its median.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import print_ratio
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent
MOST_ROUNDS = 5
SECONDS_TO_START_ROUNDS = 60


def measured(name: str, source: Path) -> tuple[float, float]:
    """The seconds and peak GB of a workload, with the package in `source`."""
    search_path = os.pathsep.join([str(source), str(ROOT)])
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.workloads", name],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": search_path},
        )
    seconds, peak = map(float, output.split())
    return seconds, peak


def medians(name: str, *sources: Path) -> np.ndarray:
    rounds: list[list[tuple[float, float]]] = []
    deadline = time.monotonic() + SECONDS_TO_START_ROUNDS
    while len(rounds) < MOST_ROUNDS and time.monotonic() < deadline:
        rounds.append([measured(name, source) for source in sources])
    return np.median(rounds, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("work", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", arguments.commit, "graphrobust"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["tar", "x"], input=archive, cwd=other, check=True)
        for name in arguments.work:
            (ours, our_peak), (theirs, their_peak) = medians(name, ROOT, Path(other))
            work = f"{WORKLOADS[name][0]} ({our_peak:.2f} GB)"
            print_ratio(work, ours, theirs, f"{arguments.commit} ({their_peak:.2f} GB)")


if __name__ == "__main__":
    main()
