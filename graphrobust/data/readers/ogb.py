"""A downloaded node dataset of the Open Graph Benchmark, in the raw layout of ogbn-arxiv."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.kept import Keep
from graphrobust.data.raw import RawGraph, as_indices, assemble
from graphrobust.graphs.graph import Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file


def read_ogb(folder: Path, keep: Keep) -> RawGraph:
    if not (folder / "raw").is_dir():
        raise InputError(
            f"{folder} is a folder without OGB's raw/edge.csv.gz. For tables use --edges and --node-table."
        )
    x = (
        _numbers(folder / "raw" / "node-feat", np.float32)
        if any(folder.glob("raw/node-feat.csv*"))
        else None
    )
    edges, y = (
        _numbers(folder / "raw" / "edge", np.int64),
        _numbers(folder / "raw" / "node-label", np.float64),
    )
    raw, splits = assemble(str(folder), edges.T, x, y), []
    for kind in sorted(path for path in folder.glob("split/*") if path.is_dir()):
        train, val, test = (
            as_indices(
                str(kind), f"the {name} indices", _numbers(kind / name, np.int64).ravel(), len(y)
            )
            for name in ("train", "valid", "test")
        )
        splits.append(Split(train, val, test))
    return replace(raw, splits=tuple(splits))


def _numbers(stem: Path, dtype: Any) -> np.ndarray:
    plain = stem.with_suffix(".csv")
    path = plain if plain.exists() else stem.with_suffix(".csv.gz")
    check_gzip(existing_file(path))
    try:
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(
            f"{path} is not one of OGB's tables of numbers: {error} Download it again."
        ) from error
