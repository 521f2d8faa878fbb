"""Work that has no peer, beside another revision of graphrobust: `revision COMMIT [WORK…]`.

Each side runs in a process of its own, with this environment's libraries.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_ratio
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parent.parent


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("work", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    arguments = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", arguments.commit, "graphrobust"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["tar", "x"], input=archive, cwd=other, check=True)
        for name in arguments.work:
            ours, our_peak = measured(name, ROOT)
            theirs, their_peak = measured(name, Path(other))
            work = f"{WORKLOADS[name][0]} ({our_peak:.2f} GB)"
            print_ratio(work, ours, theirs, f"{arguments.commit} ({their_peak:.2f} GB)")


if __name__ == "__main__":
    main()
