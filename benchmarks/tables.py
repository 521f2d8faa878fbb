"""Reading a graph with text ids and mixed columns from two CSV files, as a whole command.

`python -m benchmarks.tables 100000` sets the largest number of nodes.
"""

import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.measure import duration, print_row, run_command

EDGES_PER_NODE = 3
OPTIONS = "--label-column is_fraud --standardize --keep directions,weights"

NODES = """
SELECT 'user-' || i AS account_id,
    CASE WHEN hash(i, 1) % 20 > 0 THEN hash(i, 2) % 10000000 / 100 END AS balance,
    format('{:,.2f}', hash(i, 3) % 1000000 / 100) AS spent,
    hash(i, 4) % 500 AS logins,
    hash(i, 5) % 10000 / 10000 AS score,
    'country ' || hash(i, 6) % 12 AS country,
    ['free', 'pro', 'team', NULL][(hash(i, 7) % 4 + 1)::INT] AS plan,
    CASE WHEN hash(i, 8) % 3 > 0 THEN 'yes' ELSE 'no' END AS verified,
    strftime(DATE '2015-01-01' + (hash(i, 9) % 3650)::INT, '%d/%m/%Y') AS opened,
    (hash(i, 10) % 100 < 3)::INT AS is_fraud
FROM range($nodes) t(i)"""
EDGES = """
SELECT 'user-' || hash(i, 11) % $nodes AS source, 'user-' || hash(i, 12) % $nodes AS target,
    hash(i, 13) % 100000 / 100 AS amount
FROM range($nodes * $per_node) t(i)"""


def measure(nodes: int) -> tuple[float, float, float]:
    """The command's seconds and peak GB, and the two files' MB."""
    with tempfile.TemporaryDirectory() as folder:
        node_file = Path(folder, "nodes.csv")
        edge_file = Path(folder, "edges.csv")
        with duckdb.connect() as database:
            database.sql(NODES, params={"nodes": nodes}).write_csv(str(node_file))
            sizes = {"nodes": nodes, "per_node": EDGES_PER_NODE}
            database.sql(EDGES, params=sizes).write_csv(str(edge_file))
        arguments = ["--edges", edge_file.name, "--node-table", node_file.name, *OPTIONS.split()]
        elapsed, peak, _ = run_command("generate", *arguments, cwd=folder)
        return elapsed, peak, (node_file.stat().st_size + edge_file.stat().st_size) / 1e6


def main(largest: int = 1_000_000) -> None:
    for nodes in (2_000, largest // 4, largest // 2, largest):
        elapsed, peak, megabytes = measure(nodes)
        work = f"Reading {nodes:,} nodes from {megabytes:.1f} MB of CSV"
        print_row(work, duration(elapsed), f"{peak:.2f} GB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
