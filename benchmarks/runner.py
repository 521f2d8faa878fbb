"""`run` as whole commands: a grid, the same again, a large plan, and two jobs against one."""

import tempfile
from pathlib import Path

from benchmarks.measure import print_ratio, run_command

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

        print(f"200 cells             {timed(5, '--out grid'):6.1f} s")
        print(f"the same again        {timed(5, '--out grid'):6.1f} s")
        print(f"planning 10,000 cells {timed(250, '--dry-run'):6.1f} s")
        one = timed(40, "--out one --threads 1")
        two = timed(40, "--out two --jobs 2 --threads 2")
        print_ratio("1,600 small cells with `--jobs 2`", two, one, "One job on one thread")


if __name__ == "__main__":
    main()
