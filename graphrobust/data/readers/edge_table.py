"""The ends, weights and feature columns in a table of edges."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from unicodedata import normalize

import numpy as np

from graphrobust.data.edge_attributes import DIRECTIONS, EDGE_FEATURES, WEIGHTS, EdgeList
from graphrobust.data.feature_encoding import Column, Kind
from graphrobust.data.readers.pair_columns import read_pair_columns
from graphrobust.data.stated_pairs import StatedPairs
from graphrobust.data.tables.column_kinds import is_gap
from graphrobust.data.tables.column_options import END_NAMES, Request
from graphrobust.data.tables.feature_columns import (
    WantedColumns,
    listing,
    table_columns,
    wanted_like,
)
from graphrobust.data.tables.messages import Problems, and_others, plain, shown, typed
from graphrobust.data.tables.numbers_and_dates import is_number
from graphrobust.data.tables.table import Table, as_id
from graphrobust.data.tables.text_layout import WHITESPACE, HeaderTest
from graphrobust.graphs.arcs import arc_keys
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_END_OPTIONS = ("source_column", "target_column")
_END_TYPES = ("start_id", "end_id")
_END_WORDS = (
    "from|source|src|sender|payer|orig|_start",
    "to|target|dst|dest|receiver|recipient|payee|_end",
)
_NO_END = re.compile(
    "(edge|row|transaction|transfer)(id)?|index|weight|rating|stars|score|amount|value|count"
    "|time(stamp)?|date|year|(edge)?type|relation|layer|qty|quantity"
)
# Too short or too common to say anything alone.
_END_PAIRS = (("u", "v"), ("i", "j"), ("head", "tail"), ("subject", "object"))
_SMALL = re.compile(r"[0-9]{1,18}")
_ID_SUFFIX = re.compile(r"(^|[\W_])(id|ID)$|[a-z]I[dD]$")
# How KONECT and SNAP describe a file in its first comments.
_KONECT = re.compile(r"% *(sym|asym|bip) \w+ *$(?:\n% *(\d{1,15})\b)?", re.MULTILINE)
_SNAP_UNDIRECTED = re.compile(r"^[#%] *undirected\b", re.IGNORECASE | re.MULTILINE)
_SNAP_EDGES = re.compile(r"^# *Nodes: +\d+ +Edges: +(\d{1,15})\b", re.MULTILINE)


@dataclass
class Edges:
    """What a table of edges held.

    `admitted` are the ids that the node table lacks, which are numbered after its own.
    """

    listed: EdgeList
    admitted: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    pairs: StatedPairs | None = None


def header_test(request: Request) -> HeaderTest:
    def names_of(option: str, usual: tuple[str, ...]) -> tuple[str, ...]:
        chosen = getattr(request.columns, option)
        return request.usual(option, usual) if chosen is None else (plain(chosen),)

    wanted = list(map(names_of, _END_OPTIONS, END_NAMES))

    def is_header(cells: Sequence[str]) -> bool:
        words = {plain(cell) for cell in cells if not cell.strip().isdecimal()}
        is_typed = {typed(cell)[1] for cell in cells}.issuperset(_END_TYPES)
        return is_typed or all(words.intersection(names) for names in wanted)

    return is_header


def stated_first_node(table: Table) -> int | None:
    """KONECT numbers its nodes from 1."""
    return 1 if _KONECT.match(table.preamble) else None


def some_ends(table: Table, request: Request) -> set[str]:
    """The first edges' likely ends, before the nodes are known."""
    with suppress(InputError):
        ends = _end_columns(table, None, request) if table.width > 1 else []
        return {row[end] for row in table.first_rows(1000) for end in ends}
    return set()


def named_nodes(table: Table, request: Request) -> tuple[list[str], list[int]]:
    """For want of a table of nodes: the ids that the edges name, and the columns of their ends.

    A first row of words that no later row repeats is taken as the header.
    """
    guess = _end_columns(table, None, request) if table.width > 1 else []
    rows = table.unmarked()[table.may_start_with_header() :].tolist()
    later = {texts[row] for texts in map(table.texts, guess) for row in rows}
    if not later:
        raise InputError(f"{table.path} has no edges. Give a source and a target in each row.")
    if table.starts_numbered():  # which `edges_between` tells from pandas' header
        later |= {"0", "1"}
    ends = find_ends(table, sorted(later), request)
    ids = sorted({as_id(text) for end in ends for text in set(table.each_text(end))} - {""})
    words = [each for each in ids if not _SMALL.fullmatch(each)]
    # No table of nodes is there to catch a gap or a note, which would become a node.
    strays = set(words if 10 * len(words) < len(ids) else filter(is_gap, words))
    for end in ends if strays else ():
        if rows := [row for row, text in enumerate(table.each_text(end)) if as_id(text) in strays]:
            problem = f"{shown(table.cell(rows[0], end))} does not look like a node's id"
            raise table.error(rows[0], f"{problem}. Correct it, or list it in a --node-table.")
    return ids if words else sorted(ids, key=int), ends


def take_header(table: Table, ids: Sequence[str], request: Request) -> None:
    if not table.take_numbered_header() and _starts_with_header(table, ids, request):
        table.take_first_row_as_header()


def find_ends(
    table: Table, ids: Sequence[str], request: Request, *, is_bipartite: bool = False
) -> list[int]:
    """The columns of the sources and the targets. The table is left with only its edges."""
    if table.width < 2:
        raise InputError(f"{table.path} has one column. Give a source and a target in each row.")
    take_header(table, ids, request)
    ends = _end_columns(table, ids, request)
    if table.header and not header_test(request)(table.header):
        names = [shown(table.name(end)) for end in ends]
        log.info("%s: the first row is the header, and edges go from %s to %s.", table.path, *names)
    table.drop_comments(table.names_nodes(ends, ids))
    if table.separator == WHITESPACE and max(ends) > 1:
        table.check_short_rows(table.width - 1)
    if request.columns.source_column is None:
        _require_a_pair_a_row(table, ids)
    _check_statements(table, ends, is_bipartite)
    return ends


def read_edges(
    table: Table,
    ids: Sequence[str],
    request: Request,
    remedy: str,
    problems: Problems,
    ends: list[int] | None = None,
) -> Edges:
    """With the ends as positions in `ids`. `remedy` is offered for an end that is not there."""
    ends = ends or find_ends(table, ids, request)
    pairs, admitted = positions(table, ends, ids, request, remedy, problems)
    return replace(edges_between(table, ends, pairs, request, problems), admitted=admitted)


def edges_between(
    table: Table,
    ends: list[int],
    pairs: np.ndarray,
    request: Request,
    problems: Problems,
    is_bipartite: bool = False,
) -> Edges:
    """The 2 × m `pairs` of the columns `ends`, with what the other columns say of them."""
    if may_be_numbered(table):
        pairs = _without_numbered_header(table, pairs)
    directions = replace(request, keep=()) if is_bipartite else request  # the types settle those
    listed, about_edges = _with_stated_directions(table, pairs, directions)
    edges = Edges(listed)
    edges.options = dict(zip(_END_OPTIONS, map(table.handle, ends), strict=True))
    about_pairs: list[int] = []
    if request.is_for_pairs:
        edges.pairs, named, about_pairs = read_pair_columns(table, ends, listed.ends, request)
        edges.options |= {option: table.handle(place) for option, place in named.items()}
    rest = [k for k in range(table.width) if k not in (*ends, *about_edges, *about_pairs)]
    with problems.noting():
        uses_weight = WEIGHTS in request.keep or header_test(request)(table.header or ())
        weight = _weight_column(table, rest, request) if uses_weight else None
        if weight is not None and weight in about_pairs:
            _refuse_labels_as(table, weight, request.columns.weight_column, "a weight")
        elif weight is not None:
            rest = [k for k in rest if k != weight]
            edges.options["weight_column"] = table.handle(weight)
            edges.listed = replace(edges.listed, weights=_weights(table, weight, request, problems))
    with problems.noting():
        if EDGE_FEATURES in request.keep:
            columns = _features(table, rest, about_pairs, request, problems)
            edges.listed = edges.listed.with_columns(columns)
        elif unused := [table.name(k) for k in _with_content(table, rest)]:
            edges.listed = replace(edges.listed, unread=listing(unused))
    return edges


def _starts_with_header(table: Table, ids: Sequence[str], request: Request) -> bool:
    """For a header without the usual names: it has words, and no nodes, where the ends are."""
    if table.header is not None or not (rows := table.first_rows(1)):
        return False
    if table.starts_numbered():
        return not all(any_is_node([end, f"{end}.0"], ids) for end in "01")
    chosen = [getattr(request.columns, option) or "" for option in _END_OPTIONS]
    first = int(table.width > 2 and not rows[0][0])  # pandas gives its index no name
    places = [int(name) - 1 if name.isdecimal() else k for k, name in enumerate(chosen, first)]
    cells = [rows[0][place] for place in places if 0 <= place < table.width]
    are_words = all(any(map(str.isalpha, cell)) and not is_number(cell) for cell in cells)
    return are_words and not any_is_node(cells, ids)


def _end_columns(table: Table, ids: Sequence[str] | None, request: Request) -> list[int]:
    def find(option: str, stated: str, usual: tuple[str, ...]) -> int | None:
        marked = [] if getattr(request.columns, option) else table.of_type(stated)
        return marked[0] if marked else request.find(table, option, usual)

    source, target = map(find, _END_OPTIONS, _END_TYPES, END_NAMES)
    if source is None and target is None:
        source, target = _ends_named_as_pair(table) or (None, None)
    if source is None or target is None:
        source, target = _ends_by_their_words(table, ids, source, target)
    if source == target:
        raise InputError(
            f"{table.path}: both ends would be {shown(table.name(source))}. "
            "Give --source-column and --target-column."
        )
    return [source, target]


def _ends_named_as_pair(table: Table) -> list[int] | None:
    """Such as u and v. Of three columns, also start and end, or the two whose names end in _id."""
    names = [plain(name) for name in table.header or ()]
    named = [k for k, name in enumerate(names) if not table.is_nameless(k)]
    for pair in (*_END_PAIRS, *[("start", "end")] * (len(named) == 3)):
        if set(pair) <= set(names):
            return [names.index(name) for name in pair]
    ids = [k for k in named if _ID_SUFFIX.search(table.name(k))]
    is_around = len(named) == 3 and ids == named[::2]
    words = "|".join((*_END_WORDS, _NO_END.pattern))
    is_plain = not any(names[k] == "id" or re.search(words, names[k]) for k in ids)
    return ids if is_around and is_plain and not re.search(_END_WORDS[1], names[named[1]]) else None


def _ends_by_their_words(
    table: Table, ids: Sequence[str] | None, source: int | None, target: int | None
) -> tuple[int, int]:
    """Columns of nodes with names like from_account and to_account, or else the first two."""
    rows = table.first_rows(20)

    def find(words: str) -> int | None:
        for place, name in enumerate(table.header or ()):
            parts = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
            is_named = any(re.fullmatch(words, part.lower()) for part in (name, *parts))
            if is_named and (ids is None or any_is_node([row[place] for row in rows], ids)):
                return place
        return None

    source = find(_END_WORDS[0]) if source is None else source
    target = find(_END_WORDS[1]) if target is None else target
    if source is None and ids is not None and _may_have_index(table, ids):
        raise InputError(
            f"{table.path} has no header, and its first column counts the rows, as pandas' index "
            "does. Give --source-column and --target-column: 2 and 3 if so, and else 1 and 2."
        )

    def is_no_end(place: int) -> bool:
        name = plain(typed(table.name(place))[0])
        is_own_id = name == "id" and table.counts_rows(place)
        is_other = table.is_nameless(place) or is_own_id or _NO_END.fullmatch(name)
        return table.width > 2 and bool(is_other)

    free = iter(sorted((k for k in range(table.width) if k not in (source, target)), key=is_no_end))
    return next(free) if source is None else source, next(free) if target is None else target


def _may_have_index(table: Table, ids: Sequence[str]) -> bool:
    """Whether the edges might as well be in the second and third columns, unlike a path's."""
    if table.header or table.width < 3 or len(table) < 3 or table.separator == WHITESPACE:
        return False
    if not table.counts_rows(0):
        return False
    first, second, third = table.lookup([0, 1, 2], ids)
    return min(second.min(), third.min()) >= 0 and np.mean(second == first + 1) < 0.5


def may_be_numbered(table: Table) -> bool:
    """Whether a first edge 0,1 may be pandas' header, which has no comment above it."""
    return table.starts_numbered() and table.separator != WHITESPACE and not table.preamble


def _without_numbered_header(table: Table, pairs: np.ndarray) -> np.ndarray:
    """A first row 0,1 is pandas' header if it alone is listed twice, or alone is listed one way.

    It is an edge if the list goes on from there, and else nothing shows which it is.
    """
    first = arc_keys(pairs[:, :1].T)
    there, back = (np.sort(arc_keys(each[:, 1:].T)) for each in (pairs, pairs[::-1]))
    is_header = len(there) > 4 and np.array_equal(there, back)
    if is_header or (first in there and np.diff(there).all()):
        log.info("%s is taken as the header in which pandas numbers the columns.", table.place(0))
        table.drop_rows([0])
        return pairs[:, 1:]
    ends = [[int(end) for end in row[:2] if _SMALL.fullmatch(end)] for row in table.first_rows(50)]
    is_sorted = any(
        all(len(pair) == 2 for pair in ends) and ends == sorted(ends, key=key)
        for key in (min, max, itemgetter(0), itemgetter(1))
    )
    # Or its nodes are numbered as they appear.
    goes_on = is_sorted or ends[1][:1] in ([0], [1]) or max(ends[1], default=4) < 4
    if not (goes_on or first in there or first in back):
        raise table.numbered_row_error("the edge from 0 to 1", "source,target")
    log.info("%s is taken as an edge. To be sure, add the header source,target.", table.place(0))
    return pairs


def has_unnamed_columns(table: Table) -> bool:
    """No header, or one in which pandas or R numbers the columns."""
    return all(re.fullmatch(r"([VX]?\d+)?", name) for name in table.header or ())


def _require_a_pair_a_row(table: Table, ids: Sequence[str]) -> None:
    """NumPy and pandas save an edge_index or a matrix so that two columns look like the ends."""
    first = int(table.is_nameless(0))
    width = table.width - first
    if width < 4 or not has_unnamed_columns(table):
        return
    rows = len(table) - table.starts_numbered()
    is_matrix = width > 4 and width in (rows, len(table)) and len(ids) - width in (0, 1, 2)
    is_short = 2 in (rows, len(table))
    if is_matrix or (is_short and set(map(as_id, table.row(len(table) - 1)[first:])) <= set(ids)):
        raise InputError(
            f"{table.path} has {len(table):,} rows of {width:,} cells, like "
            f"{'an adjacency matrix' if is_matrix else 'a 2 × m edge_index'}. Save that as .npy. "
            "If each row is an edge, give --source-column and --target-column."
        )


def _check_statements(table: Table, ends: list[int], is_bipartite: bool) -> None:
    """What a file says of its nodes and of its length must fit."""
    konect = _KONECT.match(table.preamble)
    spaces = {name.partition("(")[2] for name in map(table.name, ends) if typed(name)[1]}
    if not is_bipartite and ((konect and konect[1] == "bip") or len(spaces) > 1):
        raise InputError(
            f"{table.path} says that its sources and its targets are two kinds of nodes, each with "
            "ids of its own. Name their types, as in --edges user:rates:film=FILE, or give every "
            "node a different id and remove that statement."
        )
    snap = _SNAP_EDGES.search(table.preamble)
    stated = int((snap and snap[1]) or (konect and konect[2]) or 0)
    if stated > len(table):
        raise InputError(
            f"{table.path} says that it has {stated:,} edges, and has {len(table):,}. "
            "Copy it again or, if you took some out, correct that comment."
        )


def _with_stated_directions(
    table: Table, pairs: np.ndarray, request: Request
) -> tuple[EdgeList, list[int]]:
    """As a comment or Gephi's column Type states them, and the columns that are Gephi's own."""
    konect = _KONECT.match(table.preamble)
    if (konect and konect[1] == "sym") or _SNAP_UNDIRECTED.search(table.preamble):
        return EdgeList(pairs, directed=False), []
    for column in table.find_all(["type"]):
        types = [text.lower() for text in table.each_text(column)]
        if not any(types) or not set(types) <= {"directed", "undirected", ""}:
            continue
        own = [column, *table.find_all(["id"])]
        both_ways = np.array([text == "undirected" for text in types])
        if both_ways.all() or DIRECTIONS not in request.keep:
            return EdgeList(pairs, directed=not both_ways.all()), own
        is_listed = np.isin(arc_keys(pairs[::-1].T), arc_keys(pairs[:, both_ways].T))
        again = np.flatnonzero(both_ways & ~is_listed)
        table.take_rows(np.concatenate([np.arange(len(table)), again]))
        return EdgeList(np.concatenate([pairs, pairs[::-1, again]], axis=1)), own
    return EdgeList(pairs), []


def positions(
    table: Table,
    ends: list[int],
    ids: Sequence[str],
    request: Request,
    remedy: str,
    problems: Problems,
) -> tuple[np.ndarray, list[str]]:
    """The 2 × m positions of the ends, and the ids that were admitted."""
    pairs = np.stack(table.lookup(ends, ids))
    if pairs.min(initial=0) >= 0:
        return pairs, []
    texts = np.array([table.texts(end) for end in ends], object)
    empty = texts == ""
    if len(rows := np.flatnonzero(empty.any(axis=0))):
        problem = f"an end is missing{and_others(len(rows))}. Fill it in."
        problems.add(table.error(int(rows[0]), problem))
    unknown = (pairs < 0) & ~empty
    rows = np.flatnonzero(unknown.any(axis=0))
    strangers = list(dict.fromkeys(texts.T[unknown.T]))
    choice = request.columns.unknown_nodes
    if not strangers:
        return pairs, []
    if choice not in ("admit", "drop"):
        problem = f"there is no node {shown(strangers[0])}{and_others(len(rows))}. {remedy}"
        problems.add(table.error(int(rows[0]), problem))
        return pairs, []
    level = logging.WARNING if 2 * len(rows) > len(table) else logging.INFO
    counts = f"{len(rows):,} of {len(table):,} edges name {len(strangers):,} unknown nodes"
    outcome = "The edges are dropped" if choice == "drop" else "They are added without a label"
    log.log(level, "%s: %s, such as %s. %s.", table.path, counts, shown(strangers[0]), outcome)
    if choice == "drop":
        table.drop_rows(rows.tolist())
        return np.delete(pairs, rows, axis=1), []
    numbers = {text: number for number, text in enumerate(strangers, len(ids))}
    pairs[unknown] = [numbers[text] for text in texts[unknown]]
    return pairs, strangers


def _refuse_labels_as(table: Table, place: int, chosen: object, what: str) -> None:
    if chosen is not None:
        raise InputError(
            f"{table.path}: {shown(table.name(place))} has the edges' labels, sets or ids, so it "
            f"cannot be {what} too. A model would read the answer."
        )


def _weight_column(table: Table, rest: list[int], request: Request) -> int | None:
    """The one called so or, if weights are to be kept, the only one with numbers."""
    named = request.find(table, "weight_column", ("weight",))
    if named is not None or WEIGHTS not in request.keep:
        return named
    if _KONECT.match(table.preamble):  # its fourth column is a time
        return next(iter(rest), None)
    rows = table.first_rows(20)
    numeric = [
        place
        for place in _with_content(table, rest)
        if all(is_gap(row[place]) or is_number(row[place]) for row in rows)
        and not _ID_SUFFIX.search(table.name(place))
    ]
    names = listing([table.name(place) for place in numeric])
    if len(numeric) > 1:
        raise InputError(f"{table.path}: give --weight-column, to say which it is of {names}.")
    if numeric:
        log.info("%s: weights from %s.", table.path, names)
    return next(iter(numeric), None)


def _weights(table: Table, place: int, request: Request, problems: Problems) -> np.ndarray | None:
    wanted = WantedColumns([place], {place: "number"})
    for column in table_columns(table, wanted, request.columns.decimal, None, problems):
        if len(gaps := np.flatnonzero(column.gaps)):
            problem = f"{shown(column.name)} is empty{and_others(len(gaps))}"
            raise table.error(int(gaps[0]), f"{problem}. Give each edge a weight.")
        return column.values[:, 0]
    return None


def _features(
    table: Table, rest: list[int], about_pairs: list[int], request: Request, problems: Problems
) -> list[Column]:
    columns = request.columns
    by_name = [name for name in columns.category_columns or () if not name.isdecimal()]
    kinds: dict[int, Kind] = dict.fromkeys(table.find_all(by_name), "category")
    if request.like:
        names = {place: table.name(place) for place in rest}
        wanted = wanted_like(str(table.path), names, request.like.edges, problems)
    elif columns.edge_columns is not None:
        found = [table.find("--edge-columns", name, ()) for name in columns.edge_columns]
        wanted = WantedColumns([k for k in found if k is not None], kinds, chosen=True)
        for place in set(wanted.places) & set(about_pairs):
            _refuse_labels_as(table, place, columns.edge_columns, "a feature")
    else:
        wanted = WantedColumns(_with_content(table, rest), kinds)
    table.check_short_rows(max(wanted.places, default=0))
    wanted = replace(wanted, flag="--edge-columns")
    return table_columns(table, wanted, columns.decimal, columns.date_order, problems)


def any_is_node(cells: Sequence[str], ids: Sequence[str]) -> bool:
    """Whichever way their accents or numbers are written."""
    forms = {form for cell in cells for form in (as_id(cell), normalize("NFD", cell))}
    return not forms.union(cells).isdisjoint(ids)


def _with_content(table: Table, places: list[int]) -> list[int]:
    ignored = table.of_type("ignore")
    return [k for k in places if not (k in ignored or table.is_nameless(k) or table.is_empty(k))]
