"""The named dataset ACM."""

import zipfile
from pathlib import Path

import numpy as np

from graphrobust.data.raw import RawGraph, assemble


def read_acm(path: Path) -> RawGraph:
    """Pro-GNN's archive of three text files. Its checksum has passed."""
    with zipfile.ZipFile(path) as archive:
        edges, x, y = (
            np.loadtxt(archive.open(f"acm/acm.{part}"), np.float32)
            for part in ("edge", "feature", "label")
        )
    return assemble("acm", edges.T, x, y)
