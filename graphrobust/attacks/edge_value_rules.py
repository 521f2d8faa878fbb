"""The weights and features that a threat model lets new edges carry: that part of `AllowedChanges`.

An edge's *values* are one row: its weight, if weights are kept, and then its features.
"""

from contextlib import suppress
from typing import NamedTuple, NoReturn

import numpy as np

from graphrobust.data.feature_encoding import ColumnEncoding, Encoding, folded
from graphrobust.data.graph import Graph
from graphrobust.data.tables.messages import plain, shown
from graphrobust.data.tables.numbers_and_dates import read_date
from graphrobust.graphs.threat_model import TYPICAL, ThreatModel
from graphrobust.support.errors import InputError, NotApplicableError

_EXAMPLES = 4096  # real rows that are kept for each relation
_FEW_LEVELS = 12  # a column with no more is tried at each
_QUANTILES = (0.5, 0.9, 0.1, 0.75, 0.25, 0.99, 0.01)
_SHARES_OF_THE_RANGE = (0.5, 0.25, 0.75)
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Setting(NamedTuple):
    """One way to fill one of the user's columns: these `values` at these `places` of a row."""

    places: np.ndarray
    values: np.ndarray


class _EdgeColumn(NamedTuple):
    """One of the user's columns, and its `places` in a row. `flag` is that of its gaps, or −1."""

    names: tuple[str, ...]
    places: np.ndarray
    kind: str = "number"
    flag: int = -1
    relation: int | None = None  # if it is only that one's weight


class EdgeValueRules:
    """Which rows of values a new edge may carry. Each method takes the flips that they are for.

    `varies` says whether the data's values differ at all. `names` has an entry for each place in a
    row. A value stays within the range that real edges of its relation have. Whole numbers stay
    whole, and a category stays exactly one.
    """

    def __init__(self, threat_model: ThreatModel, graph: Graph) -> None:
        """`graph` is clean."""
        arcs = graph.arcs
        assert arcs
        self._arcs = arcs
        self.names = arcs.value_names
        self._mean, self._scale = np.zeros(len(self.names)), np.ones(len(self.names))
        self._columns = self._read_columns(graph)
        real = [self._real_rows(number) for number in range(len(arcs.typical_rows))]
        self._examples = [rows[:: len(rows) // _EXAMPLES + 1] for rows in real]
        self._low = np.stack([rows.min(axis=0) for rows in real])
        self._high = np.stack([rows.max(axis=0) for rows in real])
        self._whole = np.stack([self._are_whole(rows) for rows in real])
        self._categories = [self._categories_in(rows) for rows in real]
        is_closed = np.zeros(len(real), bool)
        if arcs.schema and threat_model.relations:
            is_closed[:] = True
            is_closed[[*map(arcs.schema.relation_named, threat_model.relations)]] = False
        self.varies = bool((self._low < self._high)[~is_closed].any())

        self._default = arcs.typical_rows.copy()
        for item in threat_model.edge_values:
            name, is_assignment, text = item.partition("=")
            if is_assignment:
                self._fix(name, text)
        every = np.arange(len(real))
        self._default = self._valid(every, self._default)
        is_closed |= TYPICAL in threat_model.edge_values
        self._low[is_closed] = self._high[is_closed] = self._default[is_closed]

    @property
    def has_choice(self) -> bool:
        return bool((self._low < self._high).any())

    @property
    def defaults(self) -> np.ndarray:
        """For each relation, the typical row with the fixed columns filled in."""
        return self._default.copy()

    def default(self, flips: np.ndarray) -> np.ndarray:
        """What these edges carry unless the attack chooses."""
        return self._default[self.relations_of(flips)]

    def bounds(self, flips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest values, with a row for each flip."""
        relations = self.relations_of(flips)
        return self._low[relations], self._high[relations]

    def nearest(self, flips: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The allowed rows nearest to these. Of a category's places, the highest wins."""
        return self._valid(self.relations_of(flips), values)

    def drawn(self, flips: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each flip the row of a random real edge, with the fixed columns filled in."""
        relations, values = self.relations_of(flips), self.default(flips)
        for relation in np.unique(relations):
            own = relations == relation
            values[own] = rng.choice(self._examples[relation], own.sum())
        return self._valid(relations, values)

    def settings(self, relation: int) -> list[list[Setting]]:
        """For each column that is free, the values worth a trial: its ends, and then between."""
        low, high = self._low[relation], self._high[relation]
        found, is_left = [], low < high
        for places, may_be_empty in self._categories[relation]:
            rows = np.eye(len(places) + may_be_empty, len(places), dtype=np.float32)
            rows = rows[((low[places] <= rows) & (rows <= high[places])).all(axis=1)]
            found.append([Setting(places, row) for row in rows])
            is_left[places] = False
        flags = {place: each.flag for each in self._columns for place in each.places}
        for place in np.flatnonzero(is_left).tolist():
            # A value counts only if it is not marked as missing.
            places = np.array([place] if flags.get(place, -1) < 0 else [place, flags[place]])
            rows = np.zeros((len(levels := self._levels(relation, place)), len(places)), np.float32)
            rows[:, 0] = levels
            found.append([Setting(places, row) for row in rows])
        return [each for each in found if len(each) > 1]

    def relations_of(self, flips: np.ndarray) -> np.ndarray:
        """Without types there is one, the number 0."""
        flips = np.asarray(flips)
        if not (self._arcs.schema and len(flips)):
            return np.zeros(len(flips), np.int64)
        return flips[:, 2] if flips.shape[1] == 3 else self._arcs.resolved(flips)[:, 2]

    def fault(self, flips: np.ndarray, values: np.ndarray) -> str | None:
        """What is wrong with these new edges' values, if anything is."""
        low, high = self.bounds(flips)
        is_outside = ~((low <= values) & (values <= high))
        for is_wrong, fault in (
            (is_outside & (low == high), "another value than the fixed one"),
            (is_outside, "a value beyond the data's range"),
        ):
            if is_wrong.any():
                return f"{fault} for a new edge's {shown(self.names[is_wrong.any(0).argmax()])}"
        if (is_wrong := self.nearest(flips, values) != values).any():
            name = shown(self.names[is_wrong.any(axis=0).argmax()])
            return f"a value for a new edge's {name} that is not whole, or not one category"
        return None

    def _valid(self, relations: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        low, high = self._low[relations], self._high[relations]
        values = np.clip(wanted, low, high).astype(np.float32)
        whole = (np.round(self._in_own_units(values)) - self._mean) / self._scale
        must_move = self._whole[relations] & ~self._is_whole(values)
        values = np.where(must_move, np.clip(whole, low, high), values).astype(np.float32)
        for column in self._columns:
            if column.flag >= 0:
                values[np.ix_(values[:, column.flag] == 1, column.places)] = self._fill[
                    column.places
                ]
        values = np.clip(values, low, high)
        for relation in np.unique(relations):
            for places, may_be_empty in self._categories[relation]:
                own = np.ix_(relations == relation, places)
                scores = np.where(
                    high[own] == 1, np.where(low[own] == 1, np.inf, wanted[own]), -np.inf
                )
                best = scores.argmax(axis=1)[:, None] == np.arange(len(places))
                values[own] = best & ((scores > 0.5) | (not may_be_empty))
        return values

    def _levels(self, relation: int, place: int) -> np.ndarray:
        low, high = self._low[relation, place], self._high[relation, place]
        real = self._examples[relation][:, place]
        between = np.unique(real)
        if len(between) > _FEW_LEVELS:
            between = np.quantile(real, _QUANTILES, method="lower")
        levels = np.concatenate(
            [[high, low], between, low + np.array(_SHARES_OF_THE_RANGE) * (high - low)]
        )
        rows = np.tile(self._default[relation], (len(levels), 1))
        rows[:, [each.flag for each in self._columns if each.flag >= 0]] = 0
        rows[:, place] = levels
        levels = self._valid(np.full(len(rows), relation), rows)[:, place]
        return levels[np.sort(np.unique(levels, return_index=True)[1])]

    # What the data shows

    def _read_columns(self, graph: Graph) -> list[_EdgeColumn]:
        """Also notes each place's units, and what stands in for its gaps."""
        encoding = Encoding.from_json(graph.origin.dataset, graph.encoding or {})
        self._fill = np.zeros(len(self.names), np.float32)
        columns: list[_EdgeColumn] = []
        start = int(self._arcs.weights is not None)
        columns += self._weight_columns(encoding) if start else []
        sources = encoding.edges
        if start + sum(len(each.feature_names) for each in sources) != len(self.names):
            sources = [ColumnEncoding(name, "number") for name in self.names[start:]]
        for source in sources:
            places = start + np.arange(len(source.feature_names))
            start, flag = start + len(places), -1
            if source.flags_gaps and source.kind != "category":
                places, flag = places[:-1], places[-1]
            if source.mean:
                self._mean[places], self._scale[places] = source.mean, source.scale
            if source.fill:
                self._fill[places] = (source.fill - self._mean[places]) / self._scale[places]
            columns.append(_EdgeColumn((source.name, source.full_name), places, source.kind, flag))
        return columns

    def _weight_columns(self, encoding: Encoding) -> list[_EdgeColumn]:
        """'weight' is every relation's. Each may also go by the name that its own table gave it."""
        place, schema = np.arange(1), self._arcs.schema
        columns = [_EdgeColumn(("weight", encoding.options.get("weight_column", "")), place)]
        for relation in schema.relations if schema else ():
            assert schema
            if schema.edge_types[relation].weighted:
                owner = schema.relation_name(relation)
                own = encoding.options.get(f"{owner}.weight_column", "weight")
                names = (own, f"{owner}.weight", f"{owner}.{own}")
                columns.append(_EdgeColumn(names, place, relation=relation))
        return columns

    def _real_rows(self, relation: int) -> np.ndarray:
        """With the columns that only its reverse has. The typical row is always one of them."""
        arcs, schema = self._arcs, self._arcs.schema
        typical = arcs.typical_rows[[relation]]
        if schema is None:
            return np.concatenate([typical, arcs.values[~arcs.loops]])
        if schema.edge_types[relation].follows:
            return typical
        own, back = (
            arcs.values[~arcs.loops & (arcs.edge_types == number)]
            for number in (relation, schema.reverses[relation])
        )
        if len(back):
            only_back = ~arcs.has_values[relation] & arcs.has_values[schema.reverses[relation]]
            own[:, only_back] = np.resize(back, own.shape)[:, only_back]
        return np.concatenate([typical, own])

    def _are_whole(self, rows: np.ndarray) -> np.ndarray:
        is_whole = self._is_whole(rows)
        for column in self._columns:
            if column.flag >= 0:  # a median stands in for a gap, and may lie between two values
                is_whole[np.ix_(rows[:, column.flag] == 1, column.places)] = True
        return np.asarray(is_whole.all(axis=0))

    def _is_whole(self, values: np.ndarray) -> np.ndarray:
        """In the user's own units, which standardising has rounded a little."""
        own = self._in_own_units(values)
        is_scaled = (self._mean != 0) | (self._scale != 1)
        return abs(own - np.round(own)) <= 3e-7 * is_scaled * (abs(own) + abs(self._mean))

    def _in_own_units(self, values: np.ndarray) -> np.ndarray:
        return values * self._scale + self._mean

    def _categories_in(self, rows: np.ndarray) -> list[tuple[np.ndarray, bool]]:
        """The places of each, and whether a real edge has none of them set.

        Beside a table's categories, these are runs of 0/1 features of which each edge has one set.
        """
        groups = [each.places for each in self._columns if each.kind == "category"]
        is_flag = ((rows == 0) | (rows == 1)).all(axis=0) & (rows.min(axis=0) == 0)
        is_flag[
            [place for each in self._columns if each.kind == "category" for place in each.places]
        ] = False
        is_flag[[each.flag for each in self._columns if each.flag >= 0]] = False
        start = int(self._arcs.weights is not None)
        while start < len(is_flag):
            if not rows[:, start].any():
                start += 1
                continue
            stop, totals = start, np.zeros(len(rows), np.float32)
            while stop < len(is_flag) and is_flag[stop] and totals.max() <= 1 and not totals.all():
                totals += rows[:, stop]
                stop += 1
            is_category = bool((totals == 1).all())
            groups += [np.arange(start, stop)] * is_category
            start = stop if is_category else start + 1
        return [(each, not rows[:, each].any(axis=1).all()) for each in groups if len(each)]

    # What the user fixes

    def _fix(self, name: str, text: str) -> None:
        """In each relation that has the column."""
        named = self._called(name)
        fixed = False
        for relation in self._arcs.schema.relations if self._arcs.schema else [0]:
            has = self._arcs.has_values[relation] | (self._low < self._high)[relation]
            for column in named:
                if has[column.places].all() and column.relation in (None, relation):
                    self._fix_in(relation, column, name, text)
                    fixed = True
        if not fixed:
            _refuse(name, text, "no relation has that column")

    def _fix_in(self, relation: int, column: _EdgeColumn, name: str, text: str) -> None:
        places, word = column.places, plain(text)
        low, high = self._low[relation], self._high[relation]
        if word == TYPICAL:
            values = self._default[relation, places]
        elif column.kind == "category":
            known = [self.names[place].partition("=")[2] for place in places]
            values = np.array([folded(each) == folded(text) for each in known], np.float32)
            if not (values * high[places]).any():
                _refuse(
                    name, text, f"the edges' categories are {', '.join(filter(None, known[:20]))}"
                )
        elif word in ("latest", "earliest"):
            values = (high if word == "latest" else low)[places]
        else:
            values = self._stated(relation, column, name, text)
        low[places] = high[places] = self._default[relation, places] = values
        if column.flag >= 0:
            is_missing = self._default[relation, column.flag] if word == TYPICAL else 0
            low[column.flag] = high[column.flag] = is_missing
        for group, _ in self._categories[relation]:
            if low[group].any():
                high[group] = low[group]

    def _stated(self, relation: int, column: _EdgeColumn, name: str, text: str) -> np.ndarray:
        """A number or a date in the user's own units, as the graph holds it."""
        places, number = column.places, _TRUTH.get(plain(text))
        if column.kind == "date":
            days = set(read_date(text).values())
            number = days.pop() if len(days) == 1 else None
        elif number is None:
            with suppress(ValueError):
                number = float(text)
        if number is None:
            example = "a date such as 2025-01-31" if column.kind == "date" else "a number"
            _refuse(name, text, f"give {example}, or latest, earliest or typical")
        low, high = (self._in_own_units(each[relation])[places] for each in (self._low, self._high))
        slack = 1e-6 * (abs(low) + abs(high))
        if not ((low - slack <= number) & (number <= high + slack)).all():
            ends = (f"{each:g}" for each in (low.max(), high.min()))
            if column.kind == "date":
                ends = (str(np.datetime64(int(each + 1e-2), "D")) for each in (low[0], high[0]))
            _refuse(name, text, f"the edges' values run from {' to '.join(ends)}")
        if self._whole[relation, places].any() and number != round(number):
            _refuse(name, text, "the edges' values are whole numbers")
        values = (number - self._mean[places]) / self._scale[places]
        return np.clip(values, self._low[relation, places], self._high[relation, places])

    def _called(self, name: str) -> list[_EdgeColumn]:
        """The columns of this name, or else one place of a list."""
        singles = [
            each._replace(names=(self.names[place],), places=np.array([place]))
            for each in self._columns
            if each.kind == "list"
            for place in each.places
        ]
        for spelling in (str, plain):
            for known in (self._columns, singles):
                if found := [
                    c for c in known if spelling(name) in map(spelling, filter(None, c.names))
                ]:
                    return found
        names = list(dict.fromkeys(each.names[-1] or each.names[0] for each in self._columns))
        some = ", ".join(names[:20]) + ", …" * (len(names) > 20)
        raise InputError(f"The edges have no column {shown(name)} to fix. Choose from: {some}.")


def edge_values_on(graph: Graph, threat_model: ThreatModel) -> tuple[str, ...]:
    """Its `edge_values`, checked against this clean graph. None remain if they say nothing."""
    items = threat_model.edge_values
    fixes = any("=" in item for item in items)
    has_values = graph.arcs is not None and bool(graph.arcs.value_names)
    if fixes and not has_values:
        raise NotApplicableError(
            f"The edges of {graph.origin.dataset} carry no values, so --edge-values has none to "
            "fix. Generate the graph with --keep weights or --keep edge-features."
        )
    if fixes and threat_model.flips == "remove":
        raise InputError("--edge-values is about new edges, and --flips remove allows none.")
    if not (items and has_values and threat_model.flips != "remove"):
        return ()
    return items if EdgeValueRules(threat_model, graph).varies or fixes else ()


def _refuse(name: str, text: str, reason: str) -> NoReturn:
    raise InputError(f"Cannot use --edge-values {shown(f'{name}={text}')}: {reason}.")
