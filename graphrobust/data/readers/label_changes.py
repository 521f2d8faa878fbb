"""The labels of an attack that was made elsewhere, as changes to a graph's own."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphrobust.data.npz_archive import open_npz
from graphrobust.data.raw_graph import whole_numbers
from graphrobust.data.readers.file_contents import refuse_pickle
from graphrobust.data.readers.matrices import load_npy
from graphrobust.data.tables.column_options import ID_NAMES, LABEL_NAMES
from graphrobust.data.tables.messages import plain, shown
from graphrobust.data.tables.table import read_table
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError


def read_label_changes(path: Path, graph: BaseGraph) -> tuple[np.ndarray, np.ndarray]:
    """The nodes to which the file gives another class than the graph does, and those classes."""
    refuse_pickle(path)
    own = np.flatnonzero(graph.of_labelled_type)
    if path.suffix.lower() == ".npy":
        nodes, labels = own, whole_numbers(str(path), "the labels", load_npy(path))
        if labels.shape != nodes.shape:
            raise InputError(
                f"{path} has the shape {labels.shape}. Give a class number for each of the "
                f"{len(nodes):,} nodes, or a table with the columns id and label."
            )
    else:
        ids = graph.node_ids
        places, labels = _from_table(path, [ids[node] for node in own], graph.class_names)
        nodes = own[places]
    is_changed = (labels != graph.y[nodes]) & (labels != UNLABELLED)
    return nodes[is_changed], labels[is_changed]


def refuse_changed_labels(path: Path, graph: BaseGraph) -> None:
    """For a file of which only the edges are read. Equal test labels show that it is this graph."""
    labels = None
    if path.suffix.lower() == ".npz":
        with suppress(InputError), open_npz(path) as arrays:
            labels = arrays.get("labels")
    if labels is None or labels.shape != graph.y.shape:
        return
    differs, split = labels != graph.y, graph.split
    count = int(differs[np.r_[split.train, split.val]].sum())
    if count and not differs[split.test].any():
        raise InputError(
            f"{path} also changes {count:,} labels, which adopting its edges would drop. Save the "
            "labels as a .npy and adopt that with --label-budget, or take them out of the file."
        )


def _from_table(path: Path, ids: list[str], classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    def is_header(cells: Sequence[str]) -> bool:
        return any(plain(cell) in ID_NAMES for cell in cells)

    table = read_table(path, is_header, spaces=False)
    node, label = table.find("the ids", None, ID_NAMES), table.find("the labels", None, LABEL_NAMES)
    if node is None or label is None:
        raise InputError(
            f"With --label-budget, {path} must have labels. Give a table whose header has id and "
            "label, or a .npy with each node's class number."
        )
    table.drop_comments(table.names_nodes([node], ids))
    (nodes,), (labels,) = table.lookup([node], ids), table.lookup([label], [*classes, ""])
    for found, column, what in ((nodes, node, "node"), (labels, label, "class")):
        if (found < 0).any():
            row = int(found.argmin())
            raise table.error(row, f"the graph has no {what} {shown(table.cell(row, column))}.")
    if (counts := np.bincount(nodes, minlength=1)).max() > 1:
        raise InputError(f"{path} lists the node {shown(ids[counts.argmax()])} twice. Remove one.")
    return nodes, np.where(labels == len(classes), UNLABELLED, labels)
