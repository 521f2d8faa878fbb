"""Files that hold only the nodes' labels, or only their features: as text or as `.npy`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphrobust.data.classes import classes_of
from graphrobust.data.encoding import Column
from graphrobust.data.raw import checked_features
from graphrobust.data.readers.node_table import Nodes, read_features
from graphrobust.data.tables.cells import plain, shown, unguarded
from graphrobust.data.tables.columns import ID_NAMES, LABEL_NAMES
from graphrobust.data.tables.kinds import is_gap, is_number
from graphrobust.data.tables.layout import open_text
from graphrobust.data.tables.loading import is_parquet
from graphrobust.data.tables.problems import Problems
from graphrobust.data.tables.request import Request
from graphrobust.data.tables.table import Table, open_table, reading_text
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file

ARRAY_COLUMN = "features"


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def load_npy(path: Path) -> np.ndarray:
    """Mapping the file refuses a pickle, and a header that promises more than the file holds."""
    try:
        return np.array(np.lib.format.open_memmap(existing_file(path), "r"))
    except InputError:
        raise
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"{path} is not a plain array ({error}). Save it again, without pickled objects."
        ) from error


def labels_with_ids(path: Path, request: Request) -> Request | None:
    """If the label file is a table of nodes, the request with which to read it as one."""
    if is_npy(path):
        return None
    if is_parquet(existing_file(path)):
        return request
    lines = [line for line in _lines(path) if line]
    numbered = [re.fullmatch(r"(\d+)[,;\s]+[^,;\t]+", line) for line in lines]
    ids = {match[1] for match in numbered if match}
    if len(ids) == len(lines) > 1 and request.columns.label_column is None:
        return replace(request, columns=replace(request.columns, label_column="2"))
    return request if lines and re.search("[,;\t]", lines[0]) else None


def read_label_file(path: Path, request: Request) -> Nodes:
    """A label for each node, in their order. The nodes are numbered from 0."""
    labels = load_npy(path) if is_npy(path) else _label_texts(path, request)
    y, classes = classes_of(str(path), labels, request.unlabelled)
    return Nodes([str(node) for node in range(len(y))], y, classes)


def read_feature_file(
    path: Path, ids: list[str], request: Request, problems: Problems
) -> list[Column]:
    """A row for each node: in the nodes' order, unless a column of ids says whose it is."""
    if is_npy(path):
        array = load_npy(path)
        return [array_column(str(path), array[:, None] if array.ndim == 1 else array, len(ids))]
    id_names = (plain(request.columns.id_column or "id"), *request.usual("id_column", ID_NAMES))
    with open_table(path, lambda cells: plain(cells[0]) in id_names) as table:
        if table.header is None and _starts_with_header(table, len(ids)):
            table.take_first_row_as_header()
        node = _id_column(table, id_names, ids)
        table.drop_comments(table.names_nodes([] if node is None else [node], ids))
        if len(table) != len(ids):
            raise InputError(
                f"{path} has {len(table):,} rows, and there are {len(ids):,} nodes. "
                "Give a row of features for each node."
            )
        columns = read_features(table, request, set() if node is None else {node}, problems)
        if node is None:
            return columns
        (positions,) = table.lookup([node], ids)
        if len(absent := np.setdiff1d(np.arange(len(ids)), positions)):
            raise InputError(f"{path} has no row for the node {shown(ids[absent[0]])}. Add one.")
        return [column.rows(np.argsort(positions)) for column in columns]


def array_column(source: str, x: np.ndarray, nodes: int) -> Column:
    """A matrix of features as one column of lists. NaN is a gap."""
    checked_features(source, np.where(np.isnan(x), 0, x) if x.dtype.kind == "f" else x, nodes)
    return Column(ARRAY_COLUMN, "list", np.asarray(x, np.float32))


def _lines(path: Path) -> list[str]:
    """Without comments, and without the blank lines at either end."""
    check_gzip(path)
    with reading_text(path), open_text(path) as file:
        lines = file.read().strip().splitlines()
    return [line.strip() for line in lines if not line.startswith(("# ", "% "))]


def _label_texts(path: Path, request: Request) -> np.ndarray:
    """Numbers if all are, since then they are the classes' numbers."""
    texts = [unguarded(line.strip('"')) for line in _lines(path)]
    header_words = (*LABEL_NAMES, plain(request.columns.label_column or "label"))
    if texts and texts[0] not in texts[1:]:
        above_numbers = not is_number(texts[0]) and all(map(is_number, set(texts[1:]) - {""}))
        if plain(texts[0]) in header_words or above_numbers:
            texts = texts[1:]
    numbers = ["nan" if is_gap(text) or text == request.unlabelled else text for text in texts]
    try:
        return np.array([text.split() for text in numbers], np.float64)
    except ValueError:
        return np.array(texts, object)


def _starts_with_header(table: Table, nodes: int) -> bool:
    """Whether there is one row too many, and it holds names or pandas's numbers of the columns."""
    if table.count_rows() != nodes + 1:
        return False
    cells = [cell for cell in table.first_rows(1)[0] if cell]
    return cells == [str(k) for k in range(len(cells))] or not any(map(is_number, cells))


def _id_column(table: Table, id_names: tuple[str, ...], ids: list[str]) -> int | None:
    """The one called so, or else a first column that holds each node's id."""
    named = table.find("--id-column", None, id_names)
    if named is not None or table.width < 2 or table.is_nameless(0):
        return named
    return 0 if set(table.texts(0)) >= set(ids) else None
