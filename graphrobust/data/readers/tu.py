"""A collection of graphs in the text files of the TU Dortmund datasets (Morris et al., 2020).

The graphs are those of PyG's `TUDataset`, so that a model which was trained there fits here.
"""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.collection import assemble_collection
from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.tables.column_options import Columns, refuse_unused
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import existing_file
from graphrobust.support.memory import require_memory

log = logging.getLogger(__name__)

_INDICATOR = "_graph_indicator.txt"
_PARTS = ("attributes", "labels")  # in the order of their columns
_CHOICES = {"node": "feature_columns", "edge": "edge_columns"}


def is_indicator(name: str) -> bool:
    """Whether a file's name marks a TU dataset. An operating system's copies do not."""
    return name.endswith(_INDICATOR) and not Path(name).name.startswith(".")


def indicator_in(folder: Path) -> Path | None:
    """The file that marks a TU dataset, there or as far down as PyG keeps it."""
    for depth in range(3):
        found = sorted(
            each for each in folder.glob("*/" * depth + "*.txt") if is_indicator(each.name)
        )
        if len(found) > 1:
            names = ", ".join(each.name.removesuffix(_INDICATOR) for each in found[:6])
            raise InputError(f"{folder} has several TU datasets: {names}. Give a folder with one.")
        if found:
            return found[0]
    return None


def read_tu(indicator: Path, columns: Columns) -> RawGraph:
    """`columns` may choose the nodes' and the edges' 'labels' and 'attributes' as features."""
    files = _TuFiles(indicator)
    others = {name: value for name, value in vars(columns).items() if name not in _CHOICES.values()}
    refuse_unused(others, files.source, "tables")
    if not files.has("graph_labels"):
        raise InputError(
            f"{files.source} has no {files.path('graph_labels').name}. Give a dataset whose graphs "
            "have classes."
        )
    labels = files.numbers("graph_labels", np.int64, width=1)[:, 0]
    owners = files.numbers("graph_indicator", np.int64, width=1)[:, 0] - 1
    if (
        not len(owners)
        or (np.diff(owners) < 0).any()
        or (owners[0], owners[-1]) != (0, len(labels) - 1)
    ):
        raise InputError(
            f"{indicator} must list the nodes graph after graph, from graph 1 to graph "
            f"{len(labels):,}, the last that has a label. Check that the files are whole."
        )
    edges = files.numbers("A", np.int64, width=2).T - 1
    if len(outside := edges[(edges < 0) | (edges >= len(owners))]):
        raise InputError(
            f"{files.path('A')} names node {outside[0] + 1}, but the nodes are numbered from 1 to "
            f"{len(owners):,}. Correct it."
        )
    x = files.features("node", len(owners), columns.feature_columns)
    features = files.features("edge", edges.shape[1], columns.edge_columns)
    edges, features = _coalesced(edges, features, len(owners))
    sizes = np.bincount(owners, minlength=len(labels))
    return assemble_collection(files.source, sizes, edges, x, labels, features=features)


class _TuFiles:
    """The files that share a dataset's name."""

    def __init__(self, indicator: Path) -> None:
        self._start = str(indicator).removesuffix(_INDICATOR)
        self.source = Path(self._start).name

    def path(self, part: str) -> Path:
        return Path(f"{self._start}_{part}.txt")

    def has(self, part: str) -> bool:
        return self.path(part).exists()

    def numbers(self, part: str, dtype: Any, width: int | None = None) -> np.ndarray:
        path = existing_file(self.path(part))
        try:
            text = path.read_text("utf-8-sig")
            lines, delimiter = filter(str.strip, text.splitlines()), "," if "," in text else None
            with warnings.catch_warnings(action="ignore"):  # of an empty file
                table = np.loadtxt([*lines], dtype, None, delimiter, ndmin=2, quotechar='"')
        except ValueError as error:
            cause = str(error).partition("; use")[0].rstrip(".")
            raise InputError(
                f"{path} is not a table of numbers with commas between them: {cause}. Correct it."
            ) from error
        if width and table.size and table.shape[1] != width:
            raise InputError(f"{path} has {table.shape[1]} numbers in a row. Give {width}.")
        return table.reshape(-1, width) if width else table

    def features(self, of: str, count: int, chosen: Sequence[str] | None) -> np.ndarray | None:
        """By default the one-hot labels, and only for want of them the attributes."""
        flag = "--" + _CHOICES[of].replace("_", "-")
        present = [part for part in _PARTS if self.has(f"{of}_{part}")]
        wanted = present[-1:]
        if chosen is not None:
            texts = [chosen] if isinstance(chosen, str) else chosen
            words = (word.strip() for text in texts for word in text.split(","))
            wanted = [choose(f"value for {flag} of {self.source}", word, present) for word in words]
        elif len(present) > 1:
            notice = "%s: the %ss' attributes are not used. For them, add %s attributes,labels."
            log.info(notice, self.source, of, flag)
        blocks = []
        for part in (part for part in present if part in wanted):
            path = self.path(f"{of}_{part}")
            table = self.numbers(f"{of}_{part}", np.int64 if part == "labels" else np.float32)
            if len(table) != count:
                raise InputError(
                    f"{path} has {len(table):,} rows for {count:,} {of}s. Give one for each."
                )
            blocks += [_one_hot(path, each) for each in table.T] if part == "labels" else [table]
        return np.hstack(blocks) if blocks and count else None


def _one_hot(path: Path, labels: np.ndarray) -> np.ndarray:
    places = labels - labels.min(initial=np.iinfo(np.int64).max)
    width = int(places.max(initial=0)) + 1
    require_memory(16.0 * len(labels) * width, f"Encoding {path}", "Number its labels from 0.")
    return (places[:, None] == np.arange(width)).astype(np.float32)


def _coalesced(edges: np.ndarray, features: Any, nodes: int) -> tuple[np.ndarray, Any]:
    """Without loops, and with each arc once. PyG adds up the features of repeats."""
    rows = np.flatnonzero(edges[0] != edges[1])
    keys, arc_of_row = np.unique(edges[0, rows] * nodes + edges[1, rows], return_inverse=True)
    if features is not None:
        listed, features = features[rows], np.zeros((len(keys), features.shape[1]), np.float32)
        np.add.at(features, arc_of_row, listed)
    return np.stack(np.divmod(keys, nodes)), features
