"""Three epochs of every model but ProGNN on 100,000 cSBM nodes, each as a whole command."""

import tempfile

from benchmarks.measure import duration, print_row, run_command
from graphrobust.models import MODELS

NAMED = 3


def main() -> None:
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        run_command("generate", "--nodes", 100_000, "--out", "graph.npz", cwd=folder)
        for name in sorted(MODELS.builtin.keys() - {"prognn", "adamic-adar"}):
            command = ("train", "graph.npz", "--model", name, "--set", "epochs=3")
            elapsed, peak, _ = run_command(*command, cwd=folder)
            costs.append((peak, elapsed, f"Three epochs of `{name}` on 100,000 nodes"))
    costs.sort(reverse=True)
    peaks, times, _ = zip(*costs[NAMED:], strict=True)
    others = max(peaks), max(times), "The same for any other model but ProGNN, at most"
    for peak, elapsed, work in [*costs[:NAMED], others]:
        print_row(work, duration(elapsed), f"{peak:.2f} GB")


if __name__ == "__main__":
    main()
