"""Tables for tests."""

import csv
from pathlib import Path

import numpy as np

import graphrobust

SETS = ["train"] * 4 + ["val", "test"]


def write_rows(path, rows, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_columns(delimiter=",", **columns):
    """Six nodes on a path, of which the first four are for training."""
    table = {"id": "abcdef", "label": "uvuvuv", "split": SETS, **columns}
    write_rows("nodes.csv", [table, *zip(*table.values(), strict=True)], delimiter=delimiter)
    write_rows("edges.csv", [["source", "target"], *zip("abcde", "bcdef", strict=True)])


def from_tables(**options):
    return graphrobust.generate(**{"edges": "edges.csv", "node_table": "nodes.csv", **options})


def features(graph):
    """Each feature's values, by its name."""
    x = graph.x.toarray() if hasattr(graph.x, "toarray") else graph.x
    return dict(zip(graph.names.features, np.asarray(x, float).T.tolist(), strict=True))
