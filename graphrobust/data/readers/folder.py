"""A graph in a folder or a zip file, laid out as OGB, GRB, Geom-GCN, Pro-GNN or TU do theirs."""

import re
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.class_labels import classes_of
from graphrobust.data.edge_attributes import EDGE_FEATURES, Keep
from graphrobust.data.npz_archive import DAMAGE, open_npz
from graphrobust.data.raw_graph import RawGraph, as_indices, assemble
from graphrobust.data.readers.edges_and_nodes import GraphFiles, read_tables
from graphrobust.data.readers.npz import GRB_FILES, read_grb, stored_splits
from graphrobust.data.readers.tu import indicator_in, read_tu
from graphrobust.data.tables.column_options import Request
from graphrobust.data.tables.feature_columns import listing
from graphrobust.graphs.base import Names
from graphrobust.graphs.split import Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, check_ratio, existing_file

_GEOM_GCN = ("out1_graph_edges.txt", "out1_node_feature_label.txt")
_ROLES = {  # the last word of each file's name, and what it may be if there is no such file
    "edges": ("edges?|edgelist|edge_index", "adj|adjacency"),
    "node_table": ("nodes",),
    "feature_file": ("features?|feats?",),
    "label_file": ("labels?",),
}
_SUFFIXES = (r"(\.(txt|csv|tsv|npy|parquet))?(\.gz)?", r"\.(npz|json|mtx(\.gz)?)")

_READABLE = "Of OGB's datasets, ogbn-arxiv and ogbn-products can be read."


def read_zip(path: Path, request: Request) -> RawGraph:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, path.name)
        try:
            with zipfile.ZipFile(path) as archive:
                check_ratio(path, sum(member.file_size for member in archive.infolist()))
                folder.mkdir()
                archive.extractall(folder)  # which keeps every member inside the folder
        except InputError:
            raise
        except DAMAGE as error:
            raise InputError(f"{path} cannot be unpacked ({error}). Copy it again.") from error
        try:
            return read_folder(folder, request)
        except InputError as error:
            raise InputError(str(error).replace(str(folder), str(path))) from error


def read_folder(folder: Path, request: Request) -> RawGraph:
    if indicator := indicator_in(folder):
        return read_tu(indicator, request.columns)
    entries = _entries(folder)
    while len(entries) == 1 and entries[0].is_dir() and entries[0].name != "raw":
        folder = entries[0]
        entries = _entries(folder)
    if (folder / _GEOM_GCN[0]).exists():
        return _read_geom_gcn(folder, request)
    if all((folder / name).exists() for name in GRB_FILES[::2]):
        request.refuse_columns(str(folder))
        return read_grb(*(folder / name for name in GRB_FILES))
    if (folder / "raw").is_dir():
        request.refuse_columns(str(folder))
        return _read_ogb(folder, request.keep)
    files = GraphFiles(**{role: _file_named(folder, words) for role, words in _ROLES.items()})
    if files.node_table is None and files.label_file is None:  # as MUSAE calls it
        files = replace(files, node_table=_file_named(folder, ("target",)))
    if request.is_for_pairs and files.edges:
        return read_tables(replace(files, label_file=None), request)
    if files.edges is None or (files.node_table is None and files.label_file is None):
        raise InputError(
            f"{folder} has neither OGB's raw/edge.csv.gz, nor Geom-GCN's {_GEOM_GCN[0]}, nor "
            "GRB's adj.npz and labels.npz, nor TU's NAME_graph_indicator.txt, nor files like "
            "NAME.edge, NAME.feature and NAME.label. "
            "For other files use --edges with --node-table or --label-file."
        )
    return read_tables(files, request)


def _entries(folder: Path) -> list[Path]:
    """Without what an operating system adds."""
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))


def _file_named(folder: Path, words: tuple[str, ...]) -> Path | None:
    files = [each for each in _entries(folder) if each.is_file()]
    patterns = (rf"(?i)(.*[-_. ])?({word}){suffix}" for word in words for suffix in _SUFFIXES)
    matches = ([each for each in files if re.fullmatch(pattern, each.name)] for pattern in patterns)
    found = next(filter(None, matches), [])
    if len(found) > 1:
        raise InputError(
            f"{folder} has {listing([each.name for each in found])}. Say which to use, with "
            "--edges, --node-table, --feature-file and --label-file."
        )
    return found[0] if found else None


def _read_geom_gcn(folder: Path, request: Request) -> RawGraph:
    """Its files of masks, where they lie beside the tables, are the public splits."""
    raw = read_tables(GraphFiles(*(folder / name for name in _GEOM_GCN)), request)
    splits: list[Split] = []
    for path in sorted(folder.glob("*_split_*.npz"), key=lambda each: (len(each.name), each.name)):
        with open_npz(path) as arrays:
            splits += stored_splits(arrays, len(raw.y))
    return replace(raw, splits=tuple(splits))


def _read_ogb(folder: Path, keep: Keep) -> RawGraph:
    """A downloaded node dataset of the Open Graph Benchmark, in the raw layout of ogbn-arxiv."""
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
