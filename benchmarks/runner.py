"""`run` as whole commands: a grid, the same again, a large plan, and two jobs against one."""

import tempfile
from pathlib import Path

from benchmarks.measure import duration, print_ratio, print_row, run_command

GRID = """
datasets: [cora, citeseer]
attacks: [{{method: dice, ratio: [0.4, 0.8, 1.2, 1.6]}}]
models: [evennet, gprgnn, gcn, mlp]
seeds: {}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def timed(seeds: int, options: str) -> float:
            Path(folder, "spec.yaml").write_text(GRID.format(list(range(seeds))))
            elapsed, _, _ = run_command("run", "spec.yaml", *options.split(), cwd=folder)
            return elapsed

        grid = "Cora and Citeseer × DICE at four ratios × four models × five seeds"
        print_row(grid, duration(timed(5, "--out grid")), "", "", "")
        print_row("The same again", duration(timed(5, "--out grid")), "", "", "")
        print_row("Planning 10,000 cells", duration(timed(250, "--dry-run")), "", "", "")
        one = timed(40, "--out one --threads 1")
        two = timed(40, "--out two --jobs 2 --threads 2")
        print_ratio("1,600 small cells with `--jobs 2`", two, one, "One job on one thread")


if __name__ == "__main__":
    main()
