"""A graph from a table of nodes and a table of edges."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphrobust.data.kept import EDGE_FEATURES, EdgeList, Keep
from graphrobust.data.raw import RawGraph, assemble, mask_splits
from graphrobust.data.readers.split_file import recipe_in
from graphrobust.data.tables.columns import (
    END_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    Columns,
    classes_of,
    split_of,
)
from graphrobust.data.tables.numbers import numbers
from graphrobust.data.tables.table import Table, open_table, plain
from graphrobust.graphs.graph import PHASES, Names, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike

log = logging.getLogger(__name__)


def read_tables(edges: PathLike, node_table: PathLike, columns: Columns, keep: Keep) -> RawGraph:
    label_names = [plain(columns.label_column)] if columns.label_column else LABEL_NAMES
    header_words = {*ID_NAMES, *label_names, plain(columns.id_column or "id")}

    def is_header(cells: Sequence[str]) -> bool:
        return any(plain(cell) in header_words and not cell.strip().isdecimal() for cell in cells)

    with open_table(node_table, is_header) as table:
        x, y, names, splits = _read_nodes(table, columns)
        drawn_as, _ = recipe_in(table)
    remedy = f"Add it to {node_table}, or remove the edge."
    listed = read_pairs(edges, names.nodes or [], columns, remedy, keep)
    raw = assemble(str(node_table), listed.ends, x, y).with_edges(listed)
    return replace(raw, names=names, splits=splits, split_drawn_as=drawn_as)


def read_pairs(
    path: PathLike, ids: Sequence[str], columns: Columns, remedy: str, keep: Keep = ()
) -> EdgeList:
    """The 2 × m positions in `ids` of a table's pairs, and their weights if a column is called so."""
    chosen = (columns.source_column, columns.target_column)
    wanted = [
        usual if name is None else (plain(name),)
        for name, usual in zip(chosen, END_NAMES, strict=True)
    ]

    def is_header(cells: Sequence[str]) -> bool:
        return all(
            any(plain(cell) in names and not cell.strip().isdecimal() for cell in cells)
            for names in wanted
        )

    with open_table(path, is_header) as table:
        if table.width < 2:
            raise InputError(f"{path} has one column. Give a source and a target in each row.")
        source, target = (
            table.find("--source-column", chosen[0], END_NAMES[0]),
            table.find("--target-column", chosen[1], END_NAMES[1]),
        )
        ends = [0 if source is None else source, 1 if target is None else target]
        if ends[0] == ends[1]:
            raise InputError(
                f"{path}: both ends would be '{table.name(ends[0])}'. Give --source-column and --target-column."
            )
        table.drop_comments(table.names_nodes(ends, ids))
        pairs, first = np.stack(table.lookup(ends, ids)), 0
        if table.header is None and table.separator and pairs.size and (pairs[:, 0] < 0).all():
            cells = [table.cell(0, end) for end in ends]
            if all(any(map(str.isalpha, cell)) for cell in cells):
                log.info(
                    "%s: '%s' and '%s' are no nodes, so they are taken as the header.", path, *cells
                )
                table.drop_rows([0])
                pairs = pairs[:, 1:]
        if len(unknown := np.argwhere(pairs.T[first:] < 0)):
            row, side = unknown[0] + (first, 0)
            text = table.cell(row, ends[side])
            raise table.error(
                row,
                f"there is no node '{text}'. {remedy}"
                if text
                else "an end is missing. Fill it in.",
            )
        weight = table.find("--weight-column", columns.weight_column, ("weight",))
        rest = [k for k in range(table.width) if k not in (*ends, weight) and not table.is_empty(k)]
        names = [table.name(k) for k in rest]
        weights = None if weight is None else numbers(table, [weight], columns.decimal, "")[:, 0]
        if rest and EDGE_FEATURES in keep:
            return EdgeList(pairs, weights, numbers(table, rest, columns.decimal, ""), names)
        return EdgeList(pairs, weights, unread=", ".join(names[:10]))


def _read_nodes(
    table: Table, columns: Columns
) -> tuple[np.ndarray, np.ndarray, Names, tuple[Split, ...]]:
    node = table.find("--id-column", columns.id_column, ID_NAMES) or 0
    label = table.find("--label-column", columns.label_column, LABEL_NAMES)
    if label is None or label == node:
        raise InputError(
            f"{table.path} needs a column of ids and one of labels. "
            f"Name them with --id-column and --label-column. {table.describe_columns()}"
        )
    labels = {
        row[0]
        for row in table.query(
            f"SELECT DISTINCT trim(c{label}) FROM cells WHERE NOT regexp_matches(c0, '^[#%]+ ')"
        ).fetchall()
    }
    table.drop_comments(lambda cells: cells[label] in labels)
    if not len(table):
        raise InputError(f"{table.path} has no rows below its header. Check the file.")
    ids = _unique_ids(table, node)
    y, classes = classes_of(str(table.path), table.texts(label), columns.unlabelled)
    if plain(ids[-1]) in ("total", "totals", "grandtotal", "sum"):
        log.warning(
            "%s: the last row, '%s', is taken as a node. If it holds totals, remove it.",
            table.path,
            ids[-1],
        )
    splits, split_columns = _splits(table, columns)
    features = _feature_columns(table, columns, {node, label, *split_columns, *recipe_in(table)[1]})
    x = numbers(table, features, columns.decimal, ", or leave the column out with --ignore-columns")
    log.info(
        "%s: ids from '%s', labels from '%s', %d features.",
        table.path,
        table.name(node),
        table.name(label),
        len(features),
    )
    return (
        x,
        y,
        Names(ids, classes, [table.name(k) for k in features] if table.header else None),
        splits,
    )


def _unique_ids(table: Table, column: int) -> list[str]:
    ids: dict[str, None] = {}
    for row, text in enumerate(table.texts(column)):
        if text is None:
            raise table.error(row, f"'{table.name(column)}' is empty. Give each node an id.")
        if text in ids:
            raise table.error(
                row, f"the id '{text}' is used a second time. Give each node one row."
            )
        ids[text] = None
    return list(ids)


def _splits(table: Table, columns: Columns) -> tuple[tuple[Split, ...], list[int]]:
    """The table's own split, if it has one, and the columns that hold it."""
    if (column := table.find("--split-column", columns.split_column, SPLIT_NAMES)) is not None:
        return (() if table.is_empty(column) else (split_of(table.texts(column), table.error),)), [
            column
        ]
    masks = [
        k for phase in PHASES if (k := table.find("a mask", None, [f"{phase}mask"])) is not None
    ]
    if len(masks) < len(PHASES):
        return (), []
    values = dict(
        zip(map(table.name, masks), numbers(table, masks, columns.decimal, "").T, strict=True)
    )
    return mask_splits(str(table.path), values, len(table)), masks


def _feature_columns(table: Table, columns: Columns, taken: set[int]) -> list[int]:
    def found(flag: str, names: Sequence[str] | None) -> list[int]:
        return [k for name in names or () if (k := table.find(flag, name, ())) is not None]

    ignored = found("--ignore-columns", columns.ignore_columns)
    if columns.feature_columns is not None:
        chosen = found("--feature-columns", columns.feature_columns)
        if clash := taken.intersection(chosen):
            raise InputError(
                f"{table.path}: '{table.name(clash.pop())}' is the id, label or split, so it is no feature."
            )
        return [k for k in chosen if k not in ignored]
    rest = [k for k in range(table.width) if k not in taken and k not in ignored]
    if table.header is None:
        return rest[:-1] if rest and table.is_empty(rest[-1]) else rest
    # pandas writes its index under no name, and a separator at the end of each line makes a nameless column.
    nameless = [
        k for k in rest if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", table.name(k))
    ]
    if any(not table.is_empty(k) for k in nameless):
        log.info("%s: columns without a name are not used.", table.path)
    return [k for k in rest if k not in nameless]
