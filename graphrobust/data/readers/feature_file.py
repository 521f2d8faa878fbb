"""A file that holds only the nodes' features: as text, as a matrix or as JSON."""

from pathlib import Path

import numpy as np

from graphrobust.data.feature_encoding import Column
from graphrobust.data.raw_graph import checked_features
from graphrobust.data.readers import node_table
from graphrobust.data.readers.file_contents import suffix_of
from graphrobust.data.readers.matrices import (
    as_dense_features,
    is_matrix_file,
    load_feature_lists,
    load_matrix,
)
from graphrobust.data.readers.node_numbering import ids_as_numbers
from graphrobust.data.tables.column_kinds import is_gap
from graphrobust.data.tables.column_options import ID_NAMES, Request
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.numbers_and_dates import is_number
from graphrobust.data.tables.table import Table, read_table
from graphrobust.data.tables.text_layout import WHITESPACE
from graphrobust.support.errors import InputError

ARRAY_COLUMN = "features"


def array_column(source: str, x: np.ndarray, nodes: int) -> Column:
    """A matrix of features as one column of lists. NaN is a gap."""
    checked_features(source, np.where(np.isnan(x), 0, x) if x.dtype.kind == "f" else x, nodes)
    return Column(ARRAY_COLUMN, "list", np.asarray(x, np.float32))


class FeatureFile:
    """The features in a file of their own.

    A row for each node: in the nodes' order, unless a column of ids says whose it is.
    """

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self.request = request
        chosen = plain(request.columns.id_column or "id")
        self.id_names = (chosen, *request.usual("id_column", ID_NAMES))
        self.keys: list[str] | None = None  # whose rows a matrix has, if its file says
        self.content = (
            self._matrix() if is_matrix_file(path) or suffix_of(path) == ".json" else self._table()
        )

    def _matrix(self) -> np.ndarray:
        if is_matrix_file(self.path):
            return as_dense_features(str(self.path), load_matrix(self.path, "features"))
        earlier = self.request.like.nodes if self.request.like else []
        self.keys, x = load_feature_lists(self.path, sum(len(each.fill) for each in earlier))
        return as_dense_features(str(self.path), x)

    def _table(self) -> Table:
        table = read_table(self.path, lambda cells: plain(cells[0]) in self.id_names)
        if not table.take_numbered_header() and table.header is None:
            first, *later = table.first_rows(5) or [[]]
            words = [k for k, cell in enumerate(first) if not is_gap(cell) and not is_number(cell)]
            is_above_numbers = any(all(is_number(row[k]) for row in later) for k in words)
            if later and is_above_numbers and not any(map(is_number, first[1:])):
                table.take_first_row_as_header()
        return table

    @property
    def counts(self) -> list[int]:
        """How many nodes it may have rows for."""
        if isinstance(self.content, np.ndarray):
            return list(self.content.shape[:1])
        rows = self.content.count_rows()
        return [rows, rows - 1] if self.content.may_start_with_header() else [rows]

    def first_id(self, nodes: int) -> int | None:
        """Where a column that is called id numbers the nodes."""
        table, keys = self.content, self.keys
        if isinstance(table, Table) and (named := table.find("", None, self.id_names)) is not None:
            keys = table.texts(named)
        numbers = ids_as_numbers(keys) if keys else None
        if numbers is not None and len(numbers) == nodes and numbers.min() in (0, 1):
            return int(numbers.min())
        return None

    def read(self, ids: list[str], problems: Problems) -> list[Column]:
        table = self.content
        if isinstance(table, np.ndarray):
            table = self._in_order(table, ids)
            return [
                array_column(str(self.path), table[:, None] if table.ndim == 1 else table, len(ids))
            ]
        if self.counts[1:] == [len(ids)]:
            table.take_first_row_as_header()
        node = self._id_column(table, ids)
        are_all_rows = len(table) == len(ids) and table.separator != WHITESPACE
        if node is None:  # then only the count tells a row from a comment
            table.drop_comments(lambda cells: are_all_rows and cells[0].startswith(("#", "%")))
        else:
            table.drop_comments(table.names_nodes([node], ids))
        if len(table) != len(ids):
            raise InputError(
                f"{self.path} has {len(table):,} rows, and there are {len(ids):,} nodes. "
                "Give a row of features for each node."
            )
        table.check_short_rows(table.width - 1)
        taken = set() if node is None else {node}
        columns = node_table.read_features(table, self.request, taken, problems)
        if node is None:
            self._require_plain_order(ids)
            return columns
        (positions,) = table.lookup([node], ids)
        if len(absent := np.setdiff1d(np.arange(len(ids)), positions)):
            missing = shown(ids[absent[0]])
            raise InputError(f"{self.path} has no row for the node {missing}. Add one.")
        order = np.argsort(positions)
        return [column.rows(order) for column in columns]

    def _in_order(self, x: np.ndarray, ids: list[str]) -> np.ndarray:
        if self.keys is None:
            self._require_plain_order(ids)
            return x
        rows = {key: row for row, key in enumerate(self.keys)}
        if strangers := sorted(rows.keys() ^ set(ids)):
            raise InputError(
                f"{self.path} and the labels do not have the same nodes: only one has "
                f"{shown(strangers[0])}. Check the files, and --id-column."
            )
        return x[[rows[node] for node in ids]]

    def _id_column(self, table: Table, ids: list[str]) -> int | None:
        """The one called so, or else a first column that holds each node's id."""
        named = table.find("--id-column", None, self.id_names)
        if named is not None or table.width < 2:
            return named
        has_index = table.is_nameless(0)
        first = int(has_index and table.counts_rows(0))  # such an index says only the order
        (nodes,) = table.lookup([first], ids)
        nodes = nodes[nodes >= 0]
        if has_index and not first:
            return 0 if len(nodes) else None
        # A few wrong ids are refused later, rather than read as a feature.
        least = len(ids) * (1 if table.header else 0.9)
        if table.width - first < 2 or len(np.unique(nodes)) < least:
            return None
        is_spelt_as_id = table.cell(0, first) in ids
        is_index = table.header is None and table.counts_rows(0)  # which is no feature
        return first if is_spelt_as_id or is_index or (np.diff(nodes) < 0).any() else None

    def _require_plain_order(self, ids: list[str]) -> None:
        numbers = ids_as_numbers(ids)
        if numbers is None or numbers.min() not in (0, 1) or np.ptp(numbers) != len(ids) - 1:
            return
        if (np.diff(numbers) < 0).any():
            raise InputError(
                f"{self.path} has no ids, and the labels are not in the order of theirs, so its "
                "rows may follow either order. Give it a first column 'id', or put both files in "
                "the order of the ids."
            )
