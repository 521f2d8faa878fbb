"""Splits with a shift: nodes are ordered by a value, and training and testing get opposite ends."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrobust.data.feature_encoding import Column
from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.tables.column_kinds import Cells, Reading
from graphrobust.data.tables.feature_columns import listing
from graphrobust.data.tables.messages import plain, shown
from graphrobust.graphs.hops import own_homophily
from graphrobust.graphs.split import UNLABELLED, Split
from graphrobust.graphs.views import View
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_OF_THE_GRAPH = ("homophily", "degree")
_USUAL_SHARES = "30/10/10/50"
_RECIPE = re.compile(
    r"shift:(?P<by>.*?)(?::(?P<way>high-to-low|low-to-high))?(?::(?P<shares>[\d.% ]*/[\d./% ]*))?",
    re.IGNORECASE | re.DOTALL,
)
_FORM = (
    "Write shift:homophily, shift:degree or shift:COLUMN. After it may come :high-to-low or "
    ":low-to-high, and then four percentages that sum to 100, for training, validation, the "
    f"unshifted test and the shifted one, as in shift:degree:low-to-high:{_USUAL_SHARES}."
)
_ORDERED = ("number", "date", "boolean")


def is_shift(recipe: Any) -> bool:
    return isinstance(recipe, str) and recipe.strip().lower().startswith("shift:")


@dataclass(frozen=True)
class Shift:
    """What `--split shift:…` asks for. `shares` are those of train, val, unshifted and test."""

    by: str
    trains_on_high: bool
    shares: tuple[float, ...]

    @staticmethod
    def of(recipe: Any) -> "Shift | None":
        """None for any other kind of split."""
        if not (is_shift(recipe) and (parts := _RECIPE.fullmatch(recipe.strip()))):
            return None
        by = parts["by"].strip()
        by = by.lower() if by.lower() in _OF_THE_GRAPH else by
        try:
            shares = [
                float(each.strip("% ")) for each in (parts["shares"] or _USUAL_SHARES).split("/")
            ]
        except ValueError:
            shares = []
        has_leftovers = by.lower().startswith(tuple(f"{each}:" for each in _OF_THE_GRAPH))
        are_whole = len(shares) == 4 and min(shares) > 0 and abs(sum(shares) - 100) < 1e-6
        if not by or has_leftovers or not are_whole:
            raise InputError(f"Cannot use split {shown(recipe)}. {_FORM}")
        way = parts["way"] or ("high-to-low" if by in _OF_THE_GRAPH else "low-to-high")
        return Shift(by, way.lower() == "high-to-low", tuple(shares))

    @property
    def column(self) -> str | None:
        return None if self.by in _OF_THE_GRAPH else self.by

    def ends(self, name: str, raw: RawGraph) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes of the end that training gets, and those of the other.

        Equal values stay together, or the two ends would overlap. So the cut falls between the two
        distinct values that come nearest to the test set's share.
        """
        ordering = self._ordering(name, raw)
        values = ordering.values[:, 0]
        is_labelled = raw.y != UNLABELLED
        nodes = np.flatnonzero(is_labelled & np.isfinite(values))
        if lacking := int(is_labelled.sum()) - len(nodes):
            what = shown(self.by) if self.column else "labelled neighbour"
            log.warning(
                "%s: %s labelled nodes have no %s, and are in no set.", name, f"{lacking:,}", what
            )
        rising = -values[nodes] if self.trains_on_high else values[nodes]
        distinct, counts = np.unique(rising, return_counts=True)
        if len(distinct) < 2:
            raise InputError(
                f"{name} cannot be split by {shown(self.by)}, which does not vary among its "
                "labelled nodes. Shift by something else."
            )
        wanted = len(nodes) * (1 - self.shares[-1] / 100)
        last = distinct[np.abs(np.cumsum(counts)[:-1] - wanted).argmin()]
        near, far = nodes[rising <= last], nodes[rising > last]
        ranges = (f"{len(end):,} with {_extent(ordering, end)}" for end in (near, far))
        notice = "%s: by %s, the labelled nodes are %s on the training side, and %s to test on."
        log.info(notice, name, shown(ordering.name), *ranges)
        for label in np.setdiff1d(raw.y[far], raw.y[near]):
            called = shown(raw.names.classes[label] if raw.names.classes else label)
            log.warning("%s: the class %s is only among the shifted test nodes.", name, called)
        return near, far

    def split(
        self, name: str, ends: tuple[np.ndarray, np.ndarray], y: np.ndarray, seed: int
    ) -> Split:
        """The seed divides the training side, with each class in proportion as far as it goes."""
        rng = np.random.default_rng(seed)
        near = rng.permutation(ends[0])
        near = near[np.argsort(y[near], kind="stable")]
        _, firsts, own, sizes = np.unique_all(y[near])
        places = (np.arange(len(near)) - firsts[own] + rng.random(len(near))) / sizes[own]
        bounds = np.cumsum(self.shares[:2]) / sum(self.shares[:3]) * len(near)
        train, val, unshifted = np.split(near[np.argsort(places)], bounds.round().astype(int))
        if not (len(train) and len(val) and len(unshifted)):
            raise InputError(
                f"{name} has {len(near):,} nodes on the training side of {shown(self.by)}, too few "
                "for three sets. Turn the shift round, or give other percentages."
            )
        return Split(train, val, ends[1], unshifted=unshifted)

    def _ordering(self, name: str, raw: RawGraph) -> Column:
        """With a row for each node of the graph as it is now."""
        if self.by == "degree":
            return Column(self.by, "number", np.diff(raw.adjacency.indptr)[:, None])
        if self.by == "homophily":
            seen = View(raw.adjacency, raw.x, raw.y, raw.y[:0], raw.arcs)
            return Column(self.by, "number", own_homophily(seen)[:, None])
        features = raw.columns or ()
        found = raw.shift_column
        if found is None:
            own = (
                each for each in features if plain(each.name) == plain(self.by) and not each.owner
            )
            if found := next(own, None):
                _require_order(name, found.name, found.kind)
        elif raw.component is None:  # a source may list only its first nodes
            found = found.with_empty_rows(raw.num_nodes - len(found.values))
        else:
            found = found.with_empty_rows(int(raw.component.max()) + 1).rows(raw.component)
        if found is None:
            hint = ""
            if features:
                hint = f" Its features are {listing([each.name for each in features])}."
            elif raw.names.features:
                hint = " Its features are encoded already, so generate it from its tables."
            raise InputError(
                f"{name} has no column or attribute {shown(self.by)} for the nodes that it "
                f"classifies.{hint} {_FORM}"
            )
        if any(each.name == found.name for each in features):
            notice = "%s: %s is a feature too. To hide it from the model, use --ignore-columns."
            log.info(notice, name, shown(found.name))
        return found


def ordering_column(
    source: str, name: str, texts: Iterable[str | None], reading: Reading
) -> Column:
    """The numbers or dates by which a shift orders the nodes."""
    cells = Cells(name, texts, reading)
    if not cells.filled:
        raise InputError(f"{source}: {shown(name)} is empty, so it cannot order the nodes.")
    _require_order(source, name, kind := cells.kind())
    column = cells.read(kind)
    if not all(cells.distinct[place].isdecimal() for place in cells.filled):
        return column
    # Features have single precision, in which 20240131 and 20240132 are one number.
    exact = np.full((len(cells.distinct) + 1, 1), np.nan)
    exact[cells.filled, 0] = [float(cells.distinct[place]) for place in cells.filled]
    return Column(name, "number", exact[cells.codes])


def ordering_array(source: str, name: str, values: Any, nodes: int) -> Column:
    """The same from an attribute of a PyG `Data`, or an array in a file."""
    array = np.asarray(values)
    if array.shape not in ((nodes,), (nodes, 1)):
        raise InputError(
            f"{source}: {shown(name)} has the shape {array.shape}. A shift needs one value for "
            f"each of the {nodes:,} nodes."
        )
    if array.dtype.kind in "biuf":
        return Column(name, "number", array.reshape(-1, 1).astype(np.float64))
    texts = (None if each is None else str(each) for each in array.ravel())
    reading = Reading(lambda row, problem: InputError(f"{source}, node {row}: {problem}"))
    return ordering_column(source, name, texts, reading)


def _require_order(source: str, name: str, kind: str) -> None:
    if kind not in _ORDERED:
        raise InputError(
            f"{source}: {shown(name)} holds neither numbers nor dates, so it has no ends to shift "
            "between. Give each node a number or a date, or a set with --split-column."
        )


def _extent(ordering: Column, nodes: np.ndarray) -> str:
    own = ordering.values[nodes, 0]
    if ordering.kind == "date":
        moments = (np.datetime64(round(day * 86400), "s") for day in (own.min(), own.max()))
        ends = [str(moment).removesuffix("T00:00:00") for moment in moments]
    else:
        ends = [f"{value:.{3 if abs(value) < 100 else 12}g}" for value in (own.min(), own.max())]
    return " to ".join(dict.fromkeys(ends))
