"""The features that new nodes may have: that part of `AllowedChanges`."""

import copy

import numpy as np

from graphrobust.attacks.feature_scaling import Scaling, feature_range, is_zero_or_one, medians
from graphrobust.attacks.relations import RelationRules
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.data.tables.messages import shown
from graphrobust.graphs.features import Features
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.memory import require_memory


class NewNodeRules:
    """A new node's row lies between `low` and `high`, which have an entry for each feature.

    A `binary` feature is 0 or 1, and of a column's `one_hot` features exactly one is 1. A fixed
    column has its value in the `typical` row: the median, or the commonest category. On a graph
    with types a new node is of the labelled one, and the other types' columns are 0.
    """

    def __init__(self, threat_model: ThreatModel, clean: Graph) -> None:
        """`clean` has no new nodes yet."""
        if not clean.num_features:
            raise NotApplicableError(
                f"{clean.origin.dataset} has no features for new nodes to carry. "
                "Leave out --new-nodes."
            )
        x, is_own = _of_their_type(threat_model, clean)
        needed = 80 * threat_model.new_nodes * clean.num_features
        require_memory(needed, f"Adding {threat_model.new_nodes:,} nodes", "Lower --new-nodes.")
        layout = column_layout(clean)
        low, high = feature_range(x)
        typical, sums = medians(x), np.asarray(x.sum(axis=0)).ravel()
        columns = np.unique(layout.column[layout.one_hot & is_own])
        categories = [np.flatnonzero(layout.column == column) for column in columns]
        for own in categories:
            commonest = own[sums[own].argmax()]
            typical[own] = 0
            typical[commonest] = sums[commonest] / max((x[:, [commonest]] != 0).sum(), 1)
        is_named = layout.named(threat_model.fixed_columns)
        is_flag = layout.frozen & ~layout.one_hot & ~is_named
        typical[is_flag] = low[is_flag]  # a value that the attacker chooses is not missing
        fixed = is_named | layout.frozen | ~is_own

        self.binary = is_zero_or_one(x) & ~fixed
        self._is_whole = self.binary | bool(
            clean.schema and clean.schema.node_types[clean.schema.labelled].integer
        )
        self.one_hot = layout.one_hot & ~fixed
        self._categories = [own for own in categories if self.one_hot[own[0]]]
        low = np.where(self.one_hot, 0, low)
        if threat_model.feature_range:
            least, most = np.array(threat_model.feature_range, np.float32)
            low, high = np.maximum(low, least), np.minimum(high, most)
            low[self._is_whole] = np.ceil(low[self._is_whole])
            high[self._is_whole] = np.floor(high[self._is_whole])
        self.low = np.where(fixed, typical, low).astype(np.float32)
        self.high = np.where(fixed, typical, high).astype(np.float32)
        has_none = self.low > self.high
        for own in self._categories:
            has_none[own] |= self.high[own].max() < 1 or self.low[own].sum() > 1
        if has_none.any():
            raise InputError(
                f"The column {shown(layout.column_names[has_none.argmax()])} has no valid value "
                "within --feature-range. Widen that, or name the column in --fixed-columns."
            )
        self.typical = self.nearest(typical[None])[0]

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """The valid rows nearest to these. Of a column's categories the highest is set."""
        valid = np.clip(rows, self.low, self.high).astype(np.float32)
        valid[:, self._is_whole] = valid[:, self._is_whole].round()
        for own in self._categories:
            best = np.where(self.high[own] > 0, rows[:, own], -np.inf).argmax(axis=1)
            valid[:, own] = np.arange(len(own)) == best[:, None]
        return valid

    def best(self, gains: np.ndarray) -> np.ndarray:
        """The valid rows that gain most, if raising a feature by 1 gains so much."""
        ends = np.where(gains > 0, self.high, self.low)
        return self.nearest(np.where(self.one_hot, gains, ends))

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Valid rows, drawn evenly."""
        shares = rng.random((count, len(self.low)), np.float32)
        return self.nearest(self.low + shares * (self.high - self.low))

    def scaled(self, scaling: Scaling) -> "NewNodeRules":
        """The same rules for the features after `scaling`, which leaves 0 and 1 as they are."""
        other = copy.copy(self)
        other._is_whole = self.binary
        other.low, other.high, other.typical = map(
            scaling.of_rows, (self.low, self.high, self.typical)
        )
        return other

    def fault(self, rows: np.ndarray) -> str | None:
        """What is wrong with these rows, if anything is."""
        inside = (self.low <= rows) & (rows <= self.high)
        if not inside[:, self.low == self.high].all():
            return "a new node with another value in a column that is fixed"
        if not inside.all():
            return "a new node's feature beyond the data's range or the feature_range"
        if not np.isin(rows[:, self.binary], (0, 1)).all():
            return "a new node with a value other than 0 and 1 for a binary feature"
        if (rows[:, self._is_whole] % 1).any():
            return "a new node with a fraction, where its type's features are whole numbers"
        if any((rows[:, own].sum(axis=1) != 1).any() for own in self._categories):
            return "a new node with none or several of a column's categories set"
        return None

    def fault_in_mask(self, from_host: np.ndarray) -> str | None:
        """What is wrong with copying these features from another node, if anything is."""
        if any(from_host[own].any() != from_host[own].all() for own in self._categories):
            return "a trigger that takes only some of a column's categories from its host"
        return None


def _of_their_type(threat_model: ThreatModel, clean: Graph) -> tuple[Features, np.ndarray]:
    """The rows of the old nodes that new ones are like, and a mask of the columns that they use."""
    is_own = np.full(clean.num_features, clean.schema is None)
    if (schema := clean.schema) is None:
        return clean.x, is_own
    kind = schema.node_types[schema.labelled]
    is_own[kind.columns] = True
    if (kind.integer and kind.stop - kind.start == 1) or not is_own.any():
        raise NotApplicableError(
            f"New nodes are of the type '{kind.name}', which has only ids or no features for them "
            "to carry. Leave out --new-nodes."
        )
    if not (schema.ends[RelationRules(threat_model, clean).changeable] == schema.labelled).any():
        raise InputError(
            f"--new-nodes are of the type '{kind.name}', which none of --relations joins. Add one."
        )
    return clean.x[np.flatnonzero(clean.node_types == schema.labelled)], is_own


def with_new_nodes(clean: Graph, threat_model: ThreatModel) -> Graph:
    """The graph as an attack finds it: any new nodes come last, with typical rows and no edges."""
    if not threat_model.new_nodes:
        return clean
    typical = NewNodeRules(threat_model, clean).typical
    return clean.with_nodes(np.tile(typical, (threat_model.new_nodes, 1)))
