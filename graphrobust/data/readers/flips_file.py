"""The flips in a file that another tool's attack wrote.

A file that was misread would look like a harmless attack, so one that can be read in two ways is
refused.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.data.npz_archive import open_npz
from graphrobust.data.pyg import as_array
from graphrobust.data.raw_graph import as_indices, whole_numbers
from graphrobust.data.readers.edge_files import load_network_edges
from graphrobust.data.readers.edge_table import (
    find_ends,
    has_unnamed_columns,
    header_test,
    may_be_numbered,
    read_edges,
    take_header,
)
from graphrobust.data.readers.file_contents import refuse_pickle
from graphrobust.data.readers.matrices import (
    is_matrix_file,
    is_matrix_market,
    load_matrix,
    matrix_rows,
)
from graphrobust.data.readers.networkx_files import network_format
from graphrobust.data.readers.node_numbering import nodes_by_number
from graphrobust.data.tables.column_options import Request
from graphrobust.data.tables.messages import Problems, plain, shown
from graphrobust.data.tables.table import Table, as_id, read_table
from graphrobust.data.torch_files import load_tensors
from graphrobust.data.typed_arrays import ids_within_types
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.edges import (
    clean_edges,
    contains,
    distinct,
    edge_keys,
    key_pairs,
    pair_keys,
)
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import existing_file

log = logging.getLogger(__name__)

Holds = Literal["flips", "edges"]

_EITHER = (
    "Say whether it is the whole attacked graph or only the changes: --from-holds edges or "
    "--from-holds flips."
)
_TENSORS = (".pt", ".pth")
_CHANGE_COLUMNS = ("change", "action", "op", "operation", "type", "kind", "flip")
_CHANGES = {
    **dict.fromkeys(("add", "added", "addition", "insert", "inserted"), 1),
    **dict.fromkeys(("remove", "removed", "removal", "delete", "deleted", "del"), -1),
}


class Flips(NamedTuple):
    """The flips that a file holds.

    `other_order` says that the file seems to number the nodes in another order. On a graph with
    types, `pairs` has each flip's relation in a third column.
    """

    pairs: np.ndarray
    single_arcs: bool
    other_order: bool = False


class _ListedPairs(NamedTuple):
    """The pairs in a file, as 2 × k rows of the graph.

    A file `says` what it holds, or else its form has a `usual` content.

    `signs` are 1 or -1 where it says that a pair is added or removed. A `doubt` is the error for a
    first pair that may be a header.
    """

    ends: np.ndarray
    values: Any
    usual: Holds
    says: Holds | None = None
    signs: np.ndarray | None = None
    doubt: InputError | None = None


def read_flips(path: Path, graph: BaseGraph, holds: str | None) -> Flips:
    """`holds` is the user's word for whether the file has the flips or the whole attacked graph."""
    stated = None if holds is None else choose("content", holds, ("edges", "flips"))
    if graph.schema:
        return _read_typed(existing_file(path), graph, stated)
    found = _read(existing_file(path), graph, stated)
    stated = stated or found.says
    nodes = graph.num_nodes
    arcs = _arc_keys(found, graph)
    is_two_way = contains(arcs, key_pairs(arcs, nodes) @ [1, nodes])
    # Another tool may have attacked a directed graph's undirected view.
    single_arcs = graph.directed and not (is_two_way.all() and (stated or found.usual) == "edges")
    if graph.arcs and single_arcs:
        keys, edges = arcs, graph.arcs.pairs @ [nodes, 1]
    else:
        keys, edges = distinct(pair_keys(key_pairs(arcs, nodes), nodes)), edge_keys(graph.adjacency)
    kept = contains(keys, edges).mean() if len(edges) else 0.0
    content = stated or _evident_content(path, found.usual, kept, len(keys) / max(len(edges), 1))
    if found.doubt and (content == "flips" or not graph.has(found.ends.T[:1], single_arcs)[0]):
        raise found.doubt
    if not single_arcs:
        _, cleaning = clean_edges(found.ends[0], found.ends[1], nodes, found.values)
        if changes := str(cleaning if content == "edges" else replace(cleaning, one_way=0)):
            log.info("%s: %s.", path.name, changes)
    _check_values(path, graph, found, content)
    if content == "flips":
        _require_stated_changes(path, graph, found, single_arcs)
        return Flips(key_pairs(keys, nodes), single_arcs)
    if not single_arcs:
        _check_both_sides(path, graph, key_pairs(arcs[~is_two_way], nodes), len(keys))
    if other_order := bool(kept < 0.1):
        message = "%s has only %.0f%% of the graph's edges. Its node order is probably another."
        log.warning(message, path.name, 100 * kept)
    changed = np.setxor1d(keys, edges, assume_unique=True)
    return Flips(key_pairs(changed, nodes), single_arcs, other_order)


def _read_typed(path: Path, graph: BaseGraph, stated: str | None) -> Flips:
    """Only a table can say of which relation each pair is, and so of which types its ids are."""
    arcs, schema = graph.arcs, graph.schema
    assert arcs and schema
    refuse_pickle(path)
    is_table = not (is_matrix_file(path) or network_format(path) or path.suffix.lower() in _TENSORS)
    table = read_table(path, header_test(Request())) if is_table else None
    column = None if table is None else table.find("the relations", None, ("relation", "edgetype"))
    if table is None or column is None:
        raise InputError(
            f"The graph has types, and {path} does not say of which relation each pair is. Give a "
            "table with the columns source, target and relation, as `export` writes it."
        )
    _require_no_chosen_values(path, table, graph)
    ids = np.array(ids_within_types(graph), object)
    ends = find_ends(table, ids.tolist(), Request())
    names = np.array(table.texts(column), object)
    rows = np.empty((len(table), 3), np.int64)
    for name in dict.fromkeys(names):
        own, number = np.flatnonzero(names == name), schema.edge_type_named(name)
        for side, node_type in enumerate(schema.ends[number]):
            nodes = arcs.nodes_of(node_type)
            found = table.lookup([ends[side]], ids[nodes].tolist())[0][own]
            for row in own[found < 0][:1]:
                kind, text = schema.node_types[node_type].name, table.cell(row, ends[side])
                problem = f"there is no {kind} {shown(text)}. Use the graph that was attacked."
                raise table.error(row, problem)
            rows[own, side ^ schema.edge_types[number].follows] = nodes[found]
        rows[own, 2] = schema.relation_named(name)
    rows = arcs.resolved(rows)
    signs = _stated_changes(table)
    listed = np.unique(rows[rows[:, 0] != rows[:, 1]], axis=0)
    edges, is_edge = max(len(arcs.edges), 1), graph.has(listed)
    stated = stated or (None if signs is None else "flips")
    if (
        stated or _evident_content(path, "flips", is_edge.sum() / edges, len(listed) / edges)
    ) == "flips":
        _require_stated_changes(path, graph, _ListedPairs(rows.T, None, "flips", signs=signs), True)
        return Flips(listed, True)
    either, times = np.unique(np.vstack([listed, arcs.edges]), axis=0, return_counts=True)
    return Flips(either[times == 1], True)


def _arc_keys(found: _ListedPairs, graph: BaseGraph) -> np.ndarray:
    """Sorted, and without loops. An arc of weight 0 counts only if the graph has kept it."""
    pairs = found.ends.T
    present = pairs[:, 0] != pairs[:, 1]
    if found.values is not None:
        arcs = graph.arcs
        weightless = arcs.select(arcs.weights == 0) if arcs and arcs.weights is not None else None
        present &= (found.values != 0) | (weightless.has(pairs) if weightless else False)
    return distinct(pairs[present] @ [graph.num_nodes, 1])


def _evident_content(path: Path, usual: Holds, kept: float, size: float) -> Holds:
    """`kept` is the share of the graph's edges that it lists, and `size` its length beside them."""
    if usual == "edges" and kept <= 1 / 2:
        raise InputError(
            f"{path} has only {kept:.0%} of the graph's edges, so it may hold only the changes, or "
            f"have another node order. {_EITHER}"
        )
    if usual == "flips" and (kept > 1 / 3 or size > 3 / 4):
        raise InputError(
            f"{path} lists {kept:.0%} of the graph's edges, and has {size:.0%} as many pairs. "
            f"{_EITHER}"
        )
    return usual


def _check_values(path: Path, graph: BaseGraph, found: _ListedPairs, content: str) -> None:
    """Values that say more than edge or no edge may be how the attack removes one."""
    pairs = found.ends.T
    values = np.ones(len(pairs)) if found.values is None else found.values
    if content == "flips":
        if found.usual == "flips" and not values.all():
            raise InputError(
                f"{path} has flips of weight 0, which may be removals or no change. Leave the "
                "weights out, and list only the pairs that change."
            )
        if repeats := len(pairs) - len(distinct(pairs @ [graph.num_nodes, 1])):
            log.warning(
                "%s repeats %d flips. Each is made once, and not undone.", path.name, repeats
            )
        return
    values = values[pairs[:, 0] != pairs[:, 1]]
    had_weights = graph.origin.settings.get("cleaning", {}).get("weights") or graph.arcs
    if (
        not had_weights
        and (values == 1).any()
        and len(partial := values[(values < 1) & (values != 0)])
    ):
        raise InputError(
            f"{path} has weights such as {partial[0]:.3g} beside its ones, and the graph has none. "
            "If the attack is relaxed, round it to 0 and 1. If it holds only changes, give "
            "--from-holds flips."
        )


def _check_both_sides(path: Path, graph: BaseGraph, one_way: np.ndarray, pairs: int) -> None:
    """Where each edge is listed both ways, one that is there one way was changed on one side."""
    if not len(one_way) or len(one_way) == pairs:
        return
    halved = one_way[graph.has(one_way)]
    if len(halved) and 2 * len(one_way) <= pairs:
        source, target = (shown(graph.node_ids[node]) for node in halved[0])
        raise InputError(
            f"{path} changes {len(halved):,} edges on one side of the diagonal only: it has "
            f"{source} to {target}, but not the way back. If it removes these edges, make it "
            "symmetric, or give the changes with --from-holds flips. If it removes single arcs, "
            "generate the graph with --keep directions."
        )
    log.warning(
        "%s has %s of its %s edges on one side of the diagonal only. Each is taken as an edge.",
        path.name,
        f"{len(one_way):,}",
        f"{pairs:,}",
    )


def _require_stated_changes(
    path: Path, graph: BaseGraph, found: _ListedPairs, single_arcs: bool
) -> None:
    if found.signs is None:
        return
    pairs = found.ends.T
    is_edge = graph.has(pairs, single_arcs)
    is_wrong = np.where(is_edge, found.signs > 0, found.signs < 0) & (pairs[:, 0] != pairs[:, 1])
    for row in np.flatnonzero(is_wrong)[:1]:
        source, target = (shown(graph.node_ids[node]) for node in pairs[row, :2])
        change = (
            "adds an edge that is there" if is_edge[row] else "removes an edge that is not there"
        )
        raise InputError(
            f"{path} {change}, from {source} to {target} (such changes in all: "
            f"{is_wrong.sum():,}). Use the graph that was attacked, and check the numbering."
        )


def _read(path: Path, graph: BaseGraph, stated: str | None) -> _ListedPairs:
    source = str(path)
    is_tensor = path.suffix.lower() in _TENSORS
    if not is_tensor:
        refuse_pickle(path)
    if network_format(path):
        listed = load_network_edges(path, Request()).among(graph.node_ids)
        if listed.directed:
            return _ListedPairs(listed.ends, listed.weights, "edges")
        weights = None if listed.weights is None else np.tile(listed.weights, 2)
        return _ListedPairs(np.hstack([listed.ends, listed.ends[::-1]]), weights, "edges")
    if not (is_tensor or is_matrix_file(path)):
        return _from_table(path, graph)
    stored, key = _in_tensor_file(path) if is_tensor else _in_array_file(path)
    if key == "arc_index":
        return _ListedPairs(
            as_indices(source, "the edges", stored, graph.num_nodes), None, "edges", "edges"
        )
    if stored.ndim == 2 and (sparse.issparse(stored) or stored.shape[0] == stored.shape[1] > 2):
        return _from_matrix(path, graph, stored)._replace(
            says="edges" if key == "adj_data" else None
        )
    if stored.ndim != 2 or 2 not in stored.shape:
        raise InputError(
            f"{path} has shape {stored.shape}. Give n × n, a 2 × m edge_index or k × 2 flips."
        )
    if stored.shape == (2, 2) and not (key or stated) and stored[0, 1] != stored[1, 0]:
        raise InputError(
            f"{path} is 2 × 2, so its rows or its columns may be the pairs. --from-holds flips "
            "takes each row for a flip. If each column is one, save it transposed."
        )
    in_columns = stored.shape[1] != 2 or (key == "edge_index" and len(stored) == 2)
    numbers = whole_numbers(source, "the nodes", stored if in_columns else stored.T)
    ends = _rows(
        path, graph, numbers, lambda: nodes_by_number(source, numbers, graph.node_ids), is_tensor
    )
    return _ListedPairs(
        ends, None, "edges" if in_columns else "flips", "flips" if key == "flips" else None
    )


def _from_matrix(path: Path, graph: BaseGraph, stored: Any) -> _ListedPairs:
    nodes = graph.num_nodes
    if stored.shape != (nodes, nodes):
        raise InputError(
            f"{path} has {stored.shape[0]:,} nodes and {graph.origin.dataset} has {nodes:,}. "
            "Use the graph that was attacked; most attacks are made on the largest component."
        )
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {stored.dtype}. Save a matrix of numbers.")
    entries = sparse.coo_array(stored, dtype=np.float64)
    if not np.isfinite(entries.data).all():
        raise InputError(f"{path} has values that are not finite. Correct them.")
    numbers = np.stack(entries.coords).astype(np.int64)
    by_id = matrix_rows(graph.node_ids)[numbers]
    ends = _rows(path, graph, numbers, lambda: by_id, not is_matrix_market(path))
    signs = np.sign(entries.data) if (entries.data < 0).any() else None
    return _ListedPairs(ends, entries.data, "edges", signs=signs)


def _rows(
    path: Path,
    graph: BaseGraph,
    numbers: np.ndarray,
    as_ids: Callable[[], np.ndarray],
    indexes: bool,
) -> np.ndarray:
    """A number is an id, unless the file `indexes` rows, as a tensor does.

    A whole graph shows by itself which it means, since only one reading finds the clean edges.
    """
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < graph.num_nodes:
        return as_ids()
    readings = {"rows": numbers}
    with suppress(InputError):
        readings["ids"] = as_ids()
    if "ids" in readings and np.array_equal(numbers, readings["ids"]):
        return numbers
    edges = edge_keys(graph.adjacency)
    kept = {
        name: contains(distinct(pair_keys(ends.T, graph.num_nodes)), edges).sum()
        for name, ends in readings.items()
    }
    usual = "rows" if indexes else "ids"
    best = max(kept, key=lambda name: (kept[name], name == usual))
    is_evident = 2 * kept[best] > len(edges)
    chosen = best if is_evident else usual
    ends = numbers if chosen == "rows" else as_ids()
    by_chance = numbers.shape[1] * 2 * len(edges) / graph.num_nodes**2
    if kept[best] - kept[chosen] > 1 + 3 * np.sqrt(by_chance):
        raise InputError(
            f"{path}: in such a file the numbers are the nodes' {chosen}, but {kept[best]:,} of "
            f"its pairs are edges if they are {best}, and else only {kept[chosen]:,}. Save the "
            "pairs as a table of ids. `graph.node_ids` has the id of each row."
        )
    if len(readings) > 1:
        log.log(
            logging.INFO if is_evident else logging.WARNING,
            "%s: its numbers are taken as the nodes' %s, which differ from their %s.",
            path.name,
            *(chosen, "ids" if chosen == "rows" else "rows"),
        )
    return ends


def _from_table(path: Path, graph: BaseGraph) -> _ListedPairs:
    request = Request()
    problems = Problems()
    table = read_table(path, header_test(request))
    take_header(table, graph.node_ids, request)
    _require_a_pair_a_row(path, table, graph)
    _require_no_chosen_values(path, table, graph)
    remedy = "Use the graph that was attacked."
    rows = len(table)
    listed = read_edges(table, graph.node_ids, request, remedy, problems).listed
    problems.raise_any()
    signs = _stated_changes(table)
    if signs is not None:
        return _ListedPairs(listed.ends, listed.weights, "flips", "flips", signs)
    if listed.unread:
        log.info("%s: not used: %s.", path, listed.unread)
    is_open = may_be_numbered(table) and len(table) == rows  # or else it was dropped as one
    doubt = table.numbered_row_error("the pair 0 and 1", "source,target") if is_open else None
    return _ListedPairs(listed.ends, listed.weights, "flips", doubt=doubt)


def _require_a_pair_a_row(path: Path, table: Table, graph: BaseGraph) -> None:
    """NumPy saves an edge_index or an adjacency as text whose first two columns look like pairs."""
    first = int(table.is_nameless(0))
    width = table.width - first
    if not has_unnamed_columns(table) or width < 3:
        return
    rows = table.first_rows(3)
    cells = {as_id(cell) for row in rows for cell in row[first:]}
    is_edge_index = len(rows) == 2 and (width > 4 or cells <= set(graph.node_ids))
    has_index = not first and len(rows) > 2 and table.counts_rows(0)
    if is_edge_index or has_index or width == graph.num_nodes > 4:
        raise InputError(
            f"{path} has {table.width:,} columns without names, so its rows may not be pairs. If "
            "they hold pairs, call those columns source and target in a header. Save a 2 × k array "
            "or a matrix as .npy, and give --from-holds."
        )


def _require_no_chosen_values(path: Path, table: Table, graph: BaseGraph) -> None:
    """`export` writes them beside the flips, which are a weaker attack without them."""
    exported = {plain(f"new {name}") for name in (graph.arcs.value_names if graph.arcs else ())}
    if chosen := [name for name in table.header or () if plain(name) in exported]:
        raise InputError(
            f"{path} has edge values, as in {shown(chosen[0])}, which adopting would lose. Use the "
            "attacked graph's own file, or delete those columns to adopt the flips alone."
        )


def _stated_changes(table: Table) -> np.ndarray | None:
    for column, name in enumerate(table.header or ()):
        if plain(name) in _CHANGE_COLUMNS:
            signs = [_CHANGES.get(plain(text or ""), 0) for text in table.texts(column)]
            if all(signs):
                return np.array(signs)
    return None


def _in_tensor_file(path: Path) -> tuple[Any, str | None]:
    content = load_tensors(path)
    key = "edge_index" if isinstance(content, dict) else None
    tensor = content.get(key) if key else content
    if not hasattr(tensor, "layout"):
        raise InputError(f"{path} holds no tensor. Save the edge_index alone.")
    return as_array(tensor), key


def _in_array_file(path: Path) -> tuple[Any, str | None]:
    """The array, and its key if that says what it is."""
    if path.suffix.lower() == ".npz":
        with open_npz(path) as arrays:
            if (
                "edit_nodes" in arrays
                or "flip_values" in arrays
                or ("flip_owners" in arrays and "meta" in arrays)
            ):
                raise InputError(
                    f"{path} has feature edits, edge values or flips for each target, which "
                    "adopting would lose. Use the file itself as the graph."
                )
            if "arc_index" in arrays and "meta" in arrays:  # its adjacency has no directions
                return arrays["arc_index"], "arc_index"
            if "adj_data" in arrays:
                return arrays.csr("adj_"), "adj_data"
            for key in ("flips", "edge_index"):
                if key in arrays:
                    return arrays[key], key
    return load_matrix(path, "adjacency"), None
