"""A downloaded node dataset of the Open Graph Benchmark, in the raw layout of ogbn-arxiv."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.classes import classes_of
from graphrobust.data.kept import EDGE_FEATURES, Keep
from graphrobust.data.raw import RawGraph, as_indices, assemble
from graphrobust.graphs.graph import Names, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file

_READABLE = "Of OGB's datasets, ogbn-arxiv and ogbn-products can be read."


def read_ogb(folder: Path, keep: Keep) -> RawGraph:
    _require_readable(folder)
    y = _numbers(folder, "raw/node-label", np.float64)
    if y.shape[1] > 1:
        raise InputError(
            f"{folder} is multi-label data: it has {y.shape[1]} labels for each node. {_READABLE}"
        )
    x = _numbers(folder, "raw/node-feat", np.float32) if _has(folder, "raw/node-feat") else None
    edges = _numbers(folder, "raw/edge", np.int64)
    more: dict[str, Any] = {}
    if _has(folder, "raw/edge-feat") and EDGE_FEATURES in keep:
        more["features"] = _numbers(folder, "raw/edge-feat", np.float32)
    elif _has(folder, "raw/edge-feat"):
        more["unread"] = "raw/edge-feat"
    y, classes = classes_of(str(folder), y)
    raw = replace(assemble(str(folder), edges.T, x, y, **more), names=Names(classes=classes))
    kinds = sorted(path for path in folder.glob("split/*") if path.is_dir())
    return replace(raw, splits=tuple(_split(kind, len(y)) for kind in kinds))


def _require_readable(folder: Path) -> None:
    if (folder / "raw" / "relations").is_dir():
        raise InputError(f"{folder} has several types of nodes and edges. {_READABLE}")
    if (folder / "raw" / "data.npz").exists():
        raise InputError(f"{folder} is in OGB's binary layout. {_READABLE}")
    if _has(folder, "raw/edge") and not _has(folder, "raw/node-label"):
        raise InputError(f"{folder} has no labels for its nodes. {_READABLE}")


def _split(folder: Path, nodes: int) -> Split:
    def members(name: str) -> np.ndarray:
        listed = _numbers(folder, name, np.int64).ravel()
        return as_indices(str(folder), f"the {name} indices", listed, nodes)

    return Split(members("train"), members("valid"), members("test"))


def _has(folder: Path, stem: str) -> bool:
    return any(folder.glob(f"{stem}.csv*"))


def _numbers(folder: Path, stem: str, dtype: Any) -> np.ndarray:
    plain = folder / f"{stem}.csv"
    path = plain if plain.exists() else folder / f"{stem}.csv.gz"
    check_gzip(existing_file(path))
    try:
        return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise InputError(
            f"{path} is not one of OGB's tables of numbers: {error} Download it again."
        ) from error
