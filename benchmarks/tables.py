"""Loading a graph with text ids from two CSV files, as a whole command."""

import tempfile
from pathlib import Path

import duckdb

from benchmarks.measure import run_command


def write_tables(folder: Path, edges: int) -> None:
    nodes = edges // 5
    features = ", ".join(f"round(random(), 4) AS f{k}" for k in range(8))
    ends = f"'user-' || hash(i) % {nodes} AS source, 'user-' || hash(i, 1) % {nodes} AS target"
    duckdb.sql(f"SELECT {ends} FROM range({edges}) t(i)").write_csv(str(folder / "edges.csv"))
    duckdb.sql(
        f"SELECT 'user-' || i AS id, 'class ' || i % 5 AS label, {features} FROM range({nodes}) t(i)"
    ).write_csv(str(folder / "nodes.csv"))


def main() -> None:
    for edges in (1_000, 500_000, 5_000_000):  # the first shows the cost of starting
        with tempfile.TemporaryDirectory() as folder:
            write_tables(Path(folder), edges)
            elapsed, peak, _ = run_command(
                "generate", "--edges", "edges.csv", "--node-table", "nodes.csv", cwd=folder
            )
            print(
                f"{edges:9,} edges, {edges // 5:9,} nodes, 8 features: {elapsed:5.1f} s, peak {peak:.2f} GB"
            )


if __name__ == "__main__":
    main()
