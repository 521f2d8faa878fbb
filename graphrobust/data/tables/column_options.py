"""Which columns, or attributes of a node, hold what: their usual names, and the user's choices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphrobust.data.edge_attributes import Keep
from graphrobust.data.feature_encoding import Encoding, folded
from graphrobust.data.tables.column_kinds import is_gap
from graphrobust.data.tables.messages import and_others, plain, shown
from graphrobust.data.tables.table import Table
from graphrobust.graphs.items import PAIR_TASKS
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import UNSHIFTED, Split
from graphrobust.support.errors import InputError
from graphrobust.support.options import DATE_ORDER, UNKNOWN_NODES

ID_NAMES = ("id", "nodeid", "node", "name", "vertex", "key")
LABEL_NAMES = ("label", "class", "y", "labels", "category", "target")
SPLIT_NAMES = ("split",)
END_NAMES = (
    ("source", "src", "from", "sourceid", "fromnodeid", "node1", "id1"),
    ("target", "dst", "to", "targetid", "tonodeid", "node2", "id2", "destination", "dest"),
)
SET_NUMBERS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    UNSHIFTED: 3,
}

_NO_SET = -1
_WRONG_SET = -2
_LISTS = ("feature_columns", "ignore_columns", "category_columns", "edge_columns")


@dataclass(frozen=True)
class Columns:
    """The user's choices of columns. None leaves a column to be found by its usual names."""

    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    weight_column: str | None = None
    feature_columns: Sequence[str] | None = None
    ignore_columns: Sequence[str] | None = None
    category_columns: Sequence[str] | None = None
    edge_columns: Sequence[str] | None = None
    unlabelled: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    unknown_nodes: str | None = None
    first_node: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is '.' or ',', not '{self.decimal}'.")
        if self.first_node not in (None, 0, 1):
            raise InputError(f"The first node's number is 0 or 1, not {shown(self.first_node)}.")
        for option in (DATE_ORDER, UNKNOWN_NODES):
            if (given := getattr(self, option.name)) is not None:
                object.__setattr__(self, option.name, option.check(given))
        for name in _LISTS:
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, [part.strip() for part in given.split(",")])


def refuse_unused(options: Mapping[str, Any], source: str, meant_for: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"'{name}' describes {meant_for} and does not apply to {source}.")


@dataclass(frozen=True)
class Request:
    """What a reader of tables or attributes is asked for.

    `like` is the encoding of an earlier graph, which this one must share, as it must its `schema`.
    `shift_column` is to order the nodes for the split, whether or not it is a feature.
    """

    columns: Columns = field(default_factory=Columns)
    keep: Keep = ()
    like: Encoding | None = None
    schema: Schema | None = None
    task: str | None = None
    shift_column: str | None = None

    @property
    def is_for_pairs(self) -> bool:
        """Whether the labels and sets are those of edges or pairs, so that nodes need none."""
        return self.task in PAIR_TASKS

    def choosing(self, **columns: Any) -> "Request":
        return replace(self, columns=replace(self.columns, **columns))

    @property
    def unlabelled(self) -> str | None:
        given = self.columns.unlabelled
        return self.earlier("unlabelled") if given is None else given

    def refuse_columns(self, source: str) -> None:
        refuse_unused(vars(self.columns), source, "tables")

    def earlier(self, option: str) -> str | None:
        return self.like.options.get(option) if self.like else None

    def usual(self, option: str, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names to look for, where the user gave none: first that of the earlier graph."""
        earlier = self.earlier(option)
        return (plain(earlier), *names) if earlier else names

    def find(self, table: Table, option: str, names: tuple[str, ...]) -> int | None:
        """The column for an option such as 'id_column'."""
        chosen = getattr(self.columns, option)
        if chosen is None and table.header is None:
            earlier = self.earlier(option) or ""
            chosen = earlier if earlier.isdecimal() else None
        return table.find(f"--{option.replace('_', '-')}", chosen, self.usual(option, names))


def split_of(sets: Sequence[str | None], error: Callable[[int, str], InputError]) -> Split:
    """From the name of each node's set, which may be empty."""

    def number_of(name: str | None) -> int:
        word = folded(name or "")
        return SET_NUMBERS.get(
            word, _NO_SET if is_gap(word) or word in ("-1", "-1.0") else _WRONG_SET
        )

    by_name = {name: number_of(name) for name in set(sets)}
    numbers = np.array([by_name[name] for name in sets])
    if len(wrong := np.flatnonzero(numbers == _WRONG_SET)):
        problem = f"{shown(sets[wrong[0]])} is no set{and_others(len(wrong))}"
        raise error(int(wrong[0]), f"{problem}. Write train, val or test, or nothing.")
    train, val, test, unshifted = (np.flatnonzero(numbers == number) for number in range(4))
    return Split(train, val, test, unshifted=unshifted)
