"""The feature edits that a threat model allows: that part of `AllowedChanges`."""

import copy

import numpy as np
from scipy import sparse

from graphrobust.attacks.constraints import UNLIMITED, controlled_mask, new_mask
from graphrobust.attacks.feature_scaling import is_zero_or_one, ranges_by_type
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import Edits, dense_rows
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.support.memory import require_memory


class FeatureRules:
    """Each `editable` node may change `budget` columns, and they may share a total too.

    These have an entry for each feature. `column` numbers the user's column that it came from,
    which the features of a category share. Those are `one_hot`: after an edit exactly one of them
    is 1. A `binary` feature is 0 or 1, and a `whole` one an integer. Any other may take each value
    within its `bounds`. With types, those follow the nodes of its own type, and the other types'
    columns are fixed.
    """

    def __init__(self, threat_model: ThreatModel, graph: Graph) -> None:
        """`graph` is clean."""
        self._x = graph.x
        self._layout = column_layout(graph)
        self.budget = threat_model.feature_budget
        self._total = UNLIMITED
        self.editable = controlled_mask(threat_model, graph) | (threat_model.controlled is None)
        self.editable &= ~new_mask(threat_model, graph)  # their rows are chosen whole
        self.column = self._layout.column
        self.one_hot = self._layout.one_hot
        self.binary = is_zero_or_one(graph.x)
        self._types = graph.node_types
        self._low, self._high = ranges_by_type(graph.x, graph.arcs)
        self.whole = _is_whole(graph)
        share = np.where(self.binary, 1, threat_model.feature_change).astype(np.float32)
        self._reach = share * (self._high - self._low)
        self._reach[:, self.whole] = np.floor(self._reach[:, self.whole])
        self._reach[:, self._layout.named(threat_model.fixed_columns) | self._layout.frozen] = 0
        if graph.schema:
            self.editable &= self._reach.any(axis=1)[self._types]

    def most_edits(self, nodes: np.ndarray) -> int:
        """How many columns those of these nodes that are editable may change in all."""
        free = np.array([len(np.unique(self.column[reach > 0])) for reach in self._reach])
        return int(np.minimum(free, self.budget)[self._types[nodes[self.editable[nodes]]]].sum())

    @property
    def has_total(self) -> bool:
        """Whether the nodes share a budget, beside each one's own."""
        return self._total != UNLIMITED

    def has_room(self, at_node: int, in_all: int) -> bool:
        """Whether a node may change another column, after so many of its own and of all nodes."""
        return at_node < self.budget and in_all < self._total

    def narrowed(self, editable: np.ndarray, total: int) -> "FeatureRules":
        """A copy for those of its nodes that the mask `editable` has."""
        part = copy.copy(self)
        part.editable = self.editable & editable
        part._total = total
        return part

    def require_room(self, nodes: int) -> None:
        """For work on the dense rows of so many nodes."""
        needed = 80 * nodes * len(self.column)
        require_memory(needed, f"Editing {nodes:,} nodes", "Name fewer with --controlled.")

    def bounds(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The clean, least and greatest value of each feature at these nodes, as dense rows."""
        clean, types = dense_rows(self._x, nodes), self._types[nodes]
        reach = self._reach[types] * self.editable[nodes, None]
        flags = self._layout.gap_flag
        has_flag = flags >= 0
        reach[:, has_flag] *= clean[:, flags[has_flag]] == 0  # a gap has no value to change
        low, high = self._low[types], self._high[types]
        return clean, np.maximum(clean - reach, low), np.minimum(clean + reach, high)

    def best(self, nodes: np.ndarray, gains: np.ndarray, least: float = 0.0) -> Edits:
        """The allowed edits of these nodes that gain most, if gains add up.

        `gains` has a row for each node: what raising a feature by 1 gains, such as a gradient.
        A column is changed only if that gains more than `least`.
        """
        clean, low, high = self.bounds(nodes)
        wanted = np.where(gains > 0, high, low)
        for column in np.unique(self.column[self.one_hot]):
            own = np.flatnonzero(self.column == column)
            wanted[:, own] = _best_category(clean[:, own], high[:, own], gains[:, own])
        starts = np.flatnonzero(np.diff(self.column, prepend=-1))
        gained = np.add.reduceat((wanted - clean) * gains, starts, axis=1)
        gained[~np.logical_or.reduceat(wanted != clean, starts, axis=1)] = -np.inf
        taken = np.zeros(gained.shape, dtype=bool)
        np.put_along_axis(taken, np.argsort(-gained, kind="stable")[:, : self.budget], True, 1)
        taken &= gained > least
        places = np.flatnonzero(taken)
        by_gain = places[np.argsort(-gained.flat[places], kind="stable")]
        taken.flat[by_gain[self._total :]] = False
        rows, features = np.nonzero(taken[:, self.column] & (wanted != clean))
        return Edits(nodes[rows], features, wanted[rows, features])

    def clipped(self, edits: Edits) -> Edits:
        """Within their bounds again, after a change of units has rounded them."""
        nodes, rows = np.unique(edits.nodes, return_inverse=True)
        _, low, high = self.bounds(nodes)
        places = (rows, edits.features)
        values = np.where(self.whole[edits.features], edits.values.round(), edits.values)
        return edits._replace(values=np.clip(values, low[places], high[places]))

    def changed_columns(self, edits: Edits) -> np.ndarray:
        """The node of each distinct (node, column) that the edits touch."""
        width = len(self.column)
        return np.unique(edits.nodes * width + self.column[edits.features]) // width

    def fault(self, edits: Edits) -> str | None:
        """What is wrong with these edits of distinct entries, if anything is."""
        if not self.editable[edits.nodes].all():
            return "a feature edit at a node that it does not control"
        changed = self.changed_columns(edits)
        if (most := np.bincount(changed).max()) > self.budget:
            return f"edits of {most} columns at one node on a feature_budget of {self.budget}"
        if len(changed) > self._total:
            return f"edits of {len(changed)} columns where the feature_budget allows {self._total}"
        nodes, rows = np.unique(edits.nodes, return_inverse=True)
        after, low, high = self.bounds(nodes)
        places = (rows, edits.features)
        if (low[places] == high[places]).any():
            return "an edit of a column that is fixed" + " or another type's" * (len(self._low) > 1)
        if not ((low[places] <= edits.values) & (edits.values <= high[places])).all():
            return "a feature beyond the data's range or the feature_change"
        if not np.isin(edits.values[self.binary[edits.features]], (0, 1)).all():
            return "a value other than 0 and 1 for a binary feature"
        if (edits.values[self.whole[edits.features]] % 1).any():
            return "a fraction for a type whose features are integers"
        after[places] = edits.values
        columns = self.column[edits.features]
        for column in np.unique(columns[self.one_hot[edits.features]]):
            if (after[rows[columns == column]][:, self.column == column].sum(axis=1) != 1).any():
                return "a column of categories with none or several of them set"
        return None


def _is_whole(graph: Graph) -> np.ndarray:
    """For each feature, whether a model gets it as an integer. A surrogate's scaled one is not."""
    whole = np.zeros(graph.num_features, bool)
    for kind in graph.schema.node_types if graph.schema else ():
        if kind.integer:
            own = graph.x[:, kind.columns]
            whole[kind.columns] = not ((own.data if sparse.issparse(own) else own) % 1).any()
    return whole


def _best_category(clean: np.ndarray, high: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For each row, the best category other than its own. It keeps that if there is no other."""
    others = (high == 1) & (clean == 0)
    best = np.where(others, gains, -np.inf).argmax(axis=1)
    switched = np.arange(clean.shape[1]) == best[:, None]
    return np.where(others.any(axis=1, keepdims=True), switched, clean)
