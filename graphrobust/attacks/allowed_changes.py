"""What may be changed: a threat model made concrete for one graph.

`AllowedChanges` samples, allows, spends, applies and verifies changes. An attack asks it, and never
counts for itself. The constraints on flips are in constraints.py, those on feature edits in
feature_rules.py, those on new nodes' features in new_node_rules.py, those on what new edges carry
in edge_value_rules.py, and those on labels in label_rules.py.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from graphrobust.attacks.constraints import (
    ADDITIONS,
    FLIPS,
    REMOVALS,
    UNLIMITED,
    Condition,
    NotUndoing,
    OneOwnArc,
    Quota,
    Unnoticeable,
    constraints_of,
    controlled_mask,
    new_mask,
    own_ends,
)
from graphrobust.attacks.edge_value_rules import EdgeValueRules
from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.feature_scaling import Scaling, feature_range
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.new_node_rules import NewNodeRules, with_new_nodes
from graphrobust.attacks.relations import Block, Ends, RelationRules, no_flips
from graphrobust.attacks.whole_graph_rules import conditions_of, graph_budgets
from graphrobust.data.graph import Graph
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import (
    contains,
    distinct,
    edge_pairs,
    flip_keys,
    in_part,
    in_whole,
    toggle,
)
from graphrobust.graphs.features import NO_EDITS, Edits, edited, joined, selected, values_before
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.graphs.threat_model import TYPICAL, ThreatModel
from graphrobust.graphs.trigger import Trigger
from graphrobust.support.errors import InputError, WorkError
from graphrobust.tasks import task_of

if TYPE_CHECKING:
    from graphrobust.attacks.quotas import Quotas

PairTest = Callable[[np.ndarray, bool], np.ndarray]  # of pairs, and whether they are all edges

_LEAST_DRAW = 4096


class Earlier(NamedTuple):
    """What a joint attack has done to the `clean` graph for the targets before this one."""

    clean: Graph
    flips: np.ndarray
    present: np.ndarray
    edits: Edits


class AllowedChanges:
    """The changes that an attacker may still make to one graph, or to one target's copy of it.

    Flips are k × 2 pairs, and `present` marks those that are edges and so would be removed.
    `additions` and `removals` say whether that kind is allowed at all. These and the masks, such as
    `controlled`, help to draw good candidates. Only `allowed` and `take` decide. A flip's first
    node must be in the mask `as_source`, or its second in `as_target`.
    The graph has any new nodes already, as `with_new_nodes` gives it.

    On a graph with types, `relations` says which can be changed, and a flip has its relation in a
    third column. That may be left out where only one of them can join its ends.
    """

    def __init__(
        self,
        threat_model: ThreatModel,
        graph: Graph,
        nodes: np.ndarray | None = None,
        goal: np.ndarray | None = None,
        earlier: Earlier | None = None,
        memo: dict[Any, Any] | None = None,
        as_pairs: bool = False,
    ) -> None:
        """The arguments are those of an `AttackTask`. By default all nodes are within reach."""
        self._threat_model = threat_model
        self._graph = graph
        self._goal = goal
        self._memo = {} if memo is None else memo
        self._earlier = earlier or Earlier(graph, no_flips(graph), np.empty(0, bool), NO_EDITS)
        self._reachable = np.full(graph.num_nodes, nodes is None)
        if nodes is not None:
            self._reachable[nodes] = True
        self._numbers: np.ndarray | None = None  # the graph's own, if `among` has changed them

        self.additions = threat_model.flips != "remove"
        self.removals = threat_model.flips != "add"
        self.controlled = controlled_mask(threat_model, graph)
        self._constraints = list(constraints_of(threat_model, self._earlier.clean))
        if graph.task == "graph":
            self._constraints += conditions_of(threat_model, graph)
        self._conditions = [each for each in self._constraints if isinstance(each, Condition)]
        self.as_source, self.as_target = own_ends(self.controlled, threat_model)
        if as_pairs:
            self._conditions.append(OneOwnArc(self._earlier.clean, self.as_source, self.as_target))
            self.as_source = self.as_target = self.controlled
        self._left = np.full((3, graph.num_nodes), UNLIMITED, np.int32)
        self.relations = RelationRules(threat_model, graph) if graph.schema else None
        if self.relations:
            self._left[FLIPS, self.relations.partners == 0] = 0
        self._has_quotas = False
        for quota in self._constraints:
            if isinstance(quota, Quota):
                self._left[quota.counts] = np.minimum(self._left[quota.counts], quota.most)
                self._has_quotas = True
        if len(self._earlier.flips):
            self.spend(self._earlier.flips, self._earlier.present)
            self._conditions.append(NotUndoing(self._earlier.flips[:, :2], graph.num_nodes))

    # Allowing and spending

    def allowed(self, pairs: np.ndarray, present: np.ndarray) -> np.ndarray:
        """For each of k × 2 pairs, whether it could be the next flip. `present` marks the edges."""
        pairs = np.asarray(pairs)
        present = np.broadcast_to(np.asarray(present, bool), len(pairs))
        if self.relations:
            rows = self._as_rows(pairs)
            allowed = np.isin(rows[:, 2], self.relations.changeable) & self.owns(rows)
            pairs = rows[:, :2]
        else:
            allowed = self.owns(pairs)
        if self._has_quotas:
            kinds = present.astype(np.intp)
            for ends in pairs.T:
                allowed &= (self._left[FLIPS, ends] > 0) & (self._left[kinds, ends] > 0)
        for condition in self._conditions:
            allowed &= condition.allows(self._in_graph(pairs), present)
        return allowed

    def owns(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether the attacker controls an end from which it may be flipped."""
        owned = self.as_source[pairs[:, 0]] | self.as_target[pairs[:, 1]]
        if self.relations and self._threat_model.one_way:
            has_no_direction = ~self.relations.schema.has_sender[pairs[:, 2]]
            owned |= has_no_direction & self.controlled[pairs[:, :2]].any(axis=1)
        return owned

    def take(self, pairs: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
        """Go through distinct pairs in order, and spend up to `count`. Gives their places."""
        pairs = np.asarray(pairs)
        present = np.broadcast_to(np.asarray(present, bool), len(pairs))
        if any(condition.remembers for condition in self._conditions):
            return self._take_in_turn(pairs, present, count)
        places = np.flatnonzero(self.allowed(pairs, present))
        if self._has_quotas:
            whole = np.ones(len(places), np.float32)
            places = places[self._shares(pairs[places], present[places], whole, count) > 0]
        taken = places[: max(count, 0)]
        self.spend(pairs[taken], present[taken])
        return taken

    def spend(self, pairs: np.ndarray, present: np.ndarray) -> None:
        """Count these flips as made."""
        pairs = pairs[:, :2]
        np.subtract.at(self._left[FLIPS], pairs.ravel(), 1)
        np.subtract.at(self._left[REMOVALS], pairs[present].ravel(), 1)
        np.subtract.at(self._left[ADDITIONS], pairs[~present].ravel(), 1)
        own = self._in_graph(pairs)
        self._conditions = [condition.after(own, present) for condition in self._conditions]

    def projected(
        self, pairs: np.ndarray, present: np.ndarray, values: np.ndarray, budget: int
    ) -> np.ndarray:
        """Flip weights near `values`, within the nodes' budgets (Gosch et al., NeurIPS 2023).

        By falling value, each pair gets what the budget and both its ends still allow, up to 1.
        Nothing is spent.
        """
        positive = np.flatnonzero(values > 0)
        usable = positive[self.allowed(pairs[positive], present[positive])]
        order = usable[np.argsort(-values[usable], kind="stable")]
        wanted = np.minimum(values[order], 1).astype(np.float32)
        weights = np.zeros(len(values), np.float32)
        weights[order] = self._shares(pairs[order], present[order], wanted, budget)
        return weights

    @cached_property
    def features(self) -> FeatureRules | None:
        """None without a feature budget. With no controlled nodes, it is one for each target."""
        threat_model = self._threat_model
        if not threat_model.feature_budget:
            return None
        if FeatureRules not in self._memo:
            self._memo[FeatureRules] = FeatureRules(threat_model, self._earlier.clean)
        editable = self._reachable.copy()
        editable[self._earlier.edits.nodes] = False
        total = UNLIMITED
        if self._goal is not None and threat_model.controlled is None:
            total = threat_model.feature_budget * len(self._goal)
        return self._memo[FeatureRules].narrowed(editable, total)

    @cached_property
    def new_rows(self) -> NewNodeRules | None:
        """None without new nodes."""
        if not (count := self._threat_model.new_nodes):
            return None
        if NewNodeRules not in self._memo:
            clean = self._graph.without_last(count)
            self._memo[NewNodeRules] = NewNodeRules(self._threat_model, clean)
        return self._memo[NewNodeRules]

    @property
    def values(self) -> EdgeValueRules | None:
        """None unless the threat model has `edge_values`. New edges are then typical ones."""
        if not self._threat_model.edge_values:
            return None
        if EdgeValueRules not in self._memo:
            self._memo[EdgeValueRules] = EdgeValueRules(self._threat_model, self._earlier.clean)
        return self._memo[EdgeValueRules]

    @cached_property
    def labels(self) -> LabelRules | None:
        """None without a label budget."""
        has_budget = self._threat_model.label_budget is not None
        return LabelRules(self._threat_model, self._graph) if has_budget else None

    # Copies

    def copy(self) -> "AllowedChanges":
        other = copy.copy(self)
        other._left = self._left.copy()
        return other

    def after(self, pairs: np.ndarray, present: np.ndarray) -> "AllowedChanges":
        """A copy that has spent these flips."""
        other = self.copy()
        other.spend(pairs, present)
        return other

    def among(self, nodes: np.ndarray) -> "AllowedChanges":
        """A copy that allows and spends flips of the subgraph whose node i is `nodes[i]`."""
        part = copy.copy(self)
        part._left = self._left.take(nodes, axis=1)
        part.controlled = self.controlled[nodes]
        part.as_source, part.as_target = self.as_source[nodes], self.as_target[nodes]
        if len(nodes) < self._graph.num_nodes:  # they ascend
            part._numbers = self._in_graph(nodes)
        return part

    def confined_to(self, mask: np.ndarray) -> "AllowedChanges":
        """A copy for the flips that have both ends in the mask."""
        part = self.copy()
        part._left[FLIPS, ~mask] = 0
        part._has_quotas = True
        return part

    def unnoticeable(self, degrees: np.ndarray, **test: Any) -> "AllowedChanges":
        """A copy that also keeps to `Unnoticeable(degrees, **test)`, in place of an earlier one."""
        in_graph = np.zeros(self._graph.num_nodes, np.int64)
        in_graph[self._in_graph(np.arange(len(degrees)))] = degrees
        other = self.copy()
        kept = [each for each in self._conditions if not isinstance(each, Unnoticeable)]
        other._conditions = [*kept, Unnoticeable(in_graph, **test)]
        return other

    # Hints for drawing candidates

    @property
    def unrestricted(self) -> bool:
        """Whether any flips are allowed, in any number."""
        is_counted = self._has_quotas and self._left.min() < UNLIMITED // 2
        return bool(self.controlled.all() and not is_counted and self.fits_quotas)

    @property
    def limits_each_node(self) -> bool:
        """Whether every controlled node has a budget of its own."""
        return bool(self._left[FLIPS, self.controlled].max(initial=0) < UNLIMITED // 2)

    @property
    def open(self) -> np.ndarray:
        """A mask of the nodes whose own budget has another flip."""
        return self._left[FLIPS] > 0

    @property
    def unlimited(self) -> np.ndarray:
        """A mask of the nodes at which flips that are each allowed are allowed together."""
        kinds = [FLIPS, *[ADDITIONS] * self.additions, *[REMOVALS] * self.removals]
        remembers = any(condition.remembers for condition in self._conditions)
        return (self._left[kinds].min(axis=0) > UNLIMITED // 2) & (not remembers)

    def most_flips(self, *, removals: bool) -> np.ndarray:
        """For each node, a bound on the further removals, or additions, that it is an end of."""
        return np.minimum(self._left[FLIPS], self._left[REMOVALS if removals else ADDITIONS])

    @property
    def left(self) -> np.ndarray | None:
        """What each node has left of ADDITIONS, REMOVALS and FLIPS. None if nothing is counted."""
        return self._left if self._has_quotas else None

    def quotas(self) -> "Quotas":
        """A copy for compiled loops. With `ends` it has all constraints only if `fits_quotas`."""
        from graphrobust.attacks.quotas import Quotas

        return Quotas(self._left.copy())

    @property
    def fits_quotas(self) -> bool:
        return not (self._conditions or self.relations)

    def ends(self, relation: int | None = None) -> Ends:
        """Those of the flips of one relation, or of all flips on a graph without types."""
        if relation is None:
            everyone = np.ones(len(self.controlled), bool)
            return Ends(everyone, everyone, self.as_source, self.as_target)
        assert self.relations
        schema = self.relations.schema
        types = self.relations.types[self._in_graph(np.arange(len(self.controlled)))]
        is_changeable = relation in self.relations.changeable
        sources, targets = (types == schema.ends[relation, :, None]) & is_changeable
        # An edge without a sender, such as one with a reverse, is made by either end's owner.
        own = (
            (self.as_source, self.as_target)
            if schema.has_sender[relation]
            else [self.controlled] * 2
        )
        return Ends(sources, targets, sources & own[0], targets & own[1])

    def blocks(self, first: np.ndarray, second: np.ndarray, only: int | None = None) -> list[Block]:
        """The candidates with an end in each of two masks. `only` names one relation."""
        if self.relations is None:
            blocks = [Block(np.flatnonzero(first), np.flatnonzero(second))]
            return [block for block in blocks if block.size]
        blocks = []
        for relation in self.relations.changeable if only is None else [only]:
            ends, is_symmetric = (
                self.ends(relation),
                bool(self.relations.schema.symmetric[relation]),
            )
            turns = [(first, second), (second, first)]
            for one, other in turns[:1] if is_symmetric or (first == second).all() else turns:
                sources, targets = one & ends.sources, other & ends.targets
                if not ends.as_target[targets].any():
                    sources &= ends.as_source
                if not ends.as_source[sources].any():
                    targets &= ends.as_target
                nodes = np.flatnonzero(sources), np.flatnonzero(targets)
                blocks.append(Block(*nodes, relation, is_symmetric))
        return [block for block in blocks if block.size]

    # Sampling and applying, in the graph's own node numbers

    def sample(
        self,
        count: int,
        rng: np.random.Generator,
        made: np.ndarray,
        single_arcs: bool = False,
        anchors: np.ndarray | None = None,
        suits: PairTest | None = None,
    ) -> np.ndarray:
        """Up to `count` random flips that are allowed together after `made`. Nothing is spent.

        Each touches a node of the mask `anchors`, and passes the test `suits`, if they are given.
        """
        graph = self._graph
        if self.relations:
            made, single_arcs = self.relations.rows(made), True
            if anchors is not None:
                anchors = self.relations.nearest_ends(anchors, graph.adjacency)
        allowed = self.after(made, graph.has(made, single_arcs))
        edges = flippable_edges(graph) if single_arcs else edge_pairs(graph.adjacency)
        anchors = self._reachable if anchors is None else anchors & self._reachable
        sampler = _Sampler(allowed, rng, edges, made, self._reachable, anchors, suits, single_arcs)
        return sampler.take(count)

    def applied(self, flips: np.ndarray, edits: Edits, single_arcs: bool) -> tuple[Graph, Earlier]:
        """The graph with one target's changes, and what then counts against the next target's."""
        graph, so_far = self._graph, self._earlier
        arcs = graph.arcs and graph.arcs.flipped(flips, single_arcs)
        adjacency = arcs.simple(graph.num_nodes) if arcs else toggle(graph.adjacency, flips)
        earlier = Earlier(
            so_far.clean,
            np.concatenate([so_far.flips, flips]),
            np.concatenate([so_far.present, graph.has(flips, single_arcs)]),
            joined(so_far.edits, edits),
        )
        return replace(graph, adjacency=adjacency, arcs=arcs, x=edited(graph.x, edits)), earlier

    # Verifying. It starts from the declared constraints, so it trusts nothing that was spent.

    def verified_flips(
        self, method: str, proposed: Any, budget: int, single_arcs: bool = False, new_nodes: int = 0
    ) -> np.ndarray:
        """As a k × 2 array in the order of their proposal. A pair has i < j; an arc stays.

        On a graph with types they are rows, as its `arcs` list their edges.
        """
        flips = _as_array(proposed)
        if flips.size == 0:
            return no_flips(self._graph)
        if flips.dtype.kind not in "iu":
            _refuse(method, "no k × 2 integer array")
        if flips.shape[1:] not in ((2,), no_flips(self._graph).shape[1:]):
            _refuse(method, f"no k × 2 integer array, but one of shape {flips.shape}")
        if len(flips) > budget:
            _refuse(method, f"{len(flips)} flips on a budget of {budget}")
        flips = flips.astype(np.int64)
        if not (single_arcs or self.relations):
            flips.sort(axis=1)
        if fault := self._fault_in_ends(flips[:, :2], new_nodes):
            _refuse(method, fault)
        if self.relations:
            flips = self.relations.rows(flips)
            if fault := self.relations.fault(flips):
                _refuse(method, fault)
        if len(distinct(_keys(flips, self._graph.num_nodes))) < len(flips):
            kind = "edge" if self.relations else "arc" if single_arcs else "pair"
            _refuse(method, f"the same {kind} twice")
        if len(self._earlier.flips):  # not every attack knows of these, so they are only dropped
            earlier = NotUndoing(self._earlier.flips[:, :2], self._graph.num_nodes)
            flips = flips[earlier.allows(flips[:, :2], self._graph.has(flips, single_arcs))]
        if fault := self._broken_constraint(flips, single_arcs):
            _refuse(method, fault)
        return flips

    def verified_values(
        self, method: str, proposed: Any, listed: Any, flips: np.ndarray, single_arcs: bool
    ) -> np.ndarray | None:
        """A row for each of the verified `flips`. Those `proposed` go with the `listed` ones."""
        rules = self.values
        if rules is None:
            if proposed is not None and np.size(_as_array(proposed)):
                _refuse(method, "edge values, where the threat model has no edge_values")
            return None
        values = rules.default(flips)
        if proposed is None or not len(flips):
            return values
        rows, listed = _as_array(proposed), _as_array(listed)
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.dtype.kind not in "fiub" or rows.shape != (len(listed), len(rules.names)):
            wanted = f"{len(listed)} × {len(rules.names)}"
            _refuse(method, f"edge values of shape {rows.shape}, and no {wanted} numbers")
        if len(flips) < len(listed):
            earlier = NotUndoing(self._earlier.flips[:, :2], self._graph.num_nodes)
            rows = rows[earlier.allows(listed[:, :2], self._graph.has(listed[:, :2]))]
        is_new = ~self._graph.has(flips, single_arcs)
        values[is_new] = rows[is_new]
        if fault := rules.fault(flips[is_new], values[is_new]):
            _refuse(method, fault)
        return values

    def verified_edits(self, method: str, proposed: Any, scaling: Scaling | None = None) -> Edits:
        """The real changes, in the graph's units. The attack's were after `scaling`."""
        if not (isinstance(proposed, tuple) and len(proposed) == 3):
            _refuse(method, "edits that are no Edits")
        nodes, features, values = map(_as_array, proposed)
        if not (nodes.size or features.size or values.size):
            return NO_EDITS
        if (rules := self.features) is None:
            _refuse(method, "feature edits without a feature_budget")
        are_lists = nodes.ndim == 1 and nodes.shape == features.shape == values.shape
        are_places = {nodes.dtype.kind, features.dtype.kind} <= {*"iu"}
        if not (are_lists and are_places and values.dtype.kind in "fiub"):
            _refuse(method, "edits that are not a node, a feature and a value each")
        edits = Edits(nodes.astype(np.int64), features.astype(np.int64), values.astype(np.float32))
        places = np.stack(edits[:2], axis=1)
        if not ((places >= 0) & (places < self._graph.x.shape)).all():
            _refuse(method, "an edit outside the features")
        if len(distinct(arc_keys(places))) < edits.count:
            _refuse(method, "the same edit twice")
        if scaling is not None:
            own = edits.values * scaling.scale[edits.features] + scaling.offset[edits.features]
            edits = rules.clipped(edits._replace(values=own))
        edits = selected(edits, edits.values != values_before(self._graph.x, edits))
        if edits.count and (fault := rules.fault(edits)):
            _refuse(method, fault)
        return edits

    def verified_nodes(
        self, method: str, proposed: Any, may_inject: bool, scaling: Scaling | None = None
    ) -> np.ndarray | None:
        """New nodes' features in the graph's units. The attack saw them after `scaling`."""
        if rules := self.new_rows:
            shape = self._threat_model.new_nodes, len(rules.typical)
            if proposed is None:
                return np.tile(rules.typical, (shape[0], 1))
            rows = _as_array(proposed)
            if rows.shape != shape or rows.dtype.kind not in "fiub":
                _refuse(method, f"new nodes that are not {shape[0]} × {shape[1]} numbers")
            rows = rules.nearest(scaling.undo(rows)) if scaling else rows.astype(np.float32)
            if fault := rules.fault(rows):
                _refuse(method, fault)
            return rows
        if proposed is None:
            return None
        if not may_inject or self._constraints or self._threat_model.controlled is not None:
            _refuse(method, "new nodes, which the threat model does not allow")
        low, high = feature_range(self._graph.x)
        if scaling is not None:  # rounding must not take them past the range
            proposed = np.clip(scaling.undo(proposed), low, high)
        if not ((low <= proposed) & (proposed <= high)).all():
            _refuse(method, "features outside the data's range")
        return proposed

    def verified_labels(self, method: str, proposed: Any) -> np.ndarray | None:
        """From a mapping of nodes to classes, the real changes: k × 3, as a `Perturbation` has."""
        y, rules = self._graph.y, self.labels
        if not isinstance(proposed, Mapping | None):
            _refuse(method, f"labels that are no {len(y):,} class numbers, or a mapping from nodes")
        pairs = _as_array([*proposed.items()] if proposed else np.empty((0, 2), np.int64))
        if pairs.dtype.kind not in "iu" or pairs.ndim != 2:
            _refuse(method, "labels that are not a node's number and a class's number each")
        if not ((pairs[:, 0] >= 0) & (pairs[:, 0] < len(y))).all():
            _refuse(method, "a label for a node that does not exist")
        nodes, labels = pairs[y[pairs[:, 0]] != pairs[:, 1]].T.astype(np.int64)
        if rules is None:
            if len(nodes):
                _refuse(method, "new labels without a label_budget")
            return None
        if len(distinct(nodes)) < len(nodes):
            _refuse(method, "two labels for one node")
        if fault := rules.fault(nodes, labels):
            _refuse(method, fault)
        return np.column_stack([nodes, y[nodes], labels])

    def verified_trigger(
        self, method: str, proposed: Any, label_changes: np.ndarray, scaling: Scaling | None = None
    ) -> Trigger:
        """In the graph's units. Its nodes are valid rows of features on every host."""
        if not isinstance(proposed, Trigger):
            _refuse(method, "no Trigger, which a backdoor needs")
        graph, rules = self._graph, NewNodeRules(self._threat_model, self._graph)
        label, rows, from_host = map(_as_array, proposed)
        width = graph.num_features
        if rows.shape[1:] != (width,) or not len(rows) or rows.dtype.kind not in "fiub":
            _refuse(method, f"a trigger whose rows are not {width} numbers each")
        if from_host.shape != (width,) or from_host.dtype != bool:
            _refuse(method, f"a trigger whose from_host is no mask of the {width} features")
        is_class = label.dtype.kind in "iu" and not label.ndim and 0 <= label < graph.num_classes
        if not is_class or (label_changes[:, 2] != label).any():
            _refuse(method, "a trigger whose label is not the class of all new labels")
        rows = rules.nearest(scaling.undo(rows)) if scaling else rows.astype(np.float32)
        rows = np.where(from_host, rules.typical, rows)
        if fault := rules.fault_in_mask(from_host) or rules.fault(rows):
            _refuse(method, fault)
        return Trigger(int(label), rows, from_host)

    def require_obeyed(self, what: str, given: Perturbation) -> None:
        """For changes that were made earlier or elsewhere, where a breach is the user's mistake."""
        flips, fault = given.rows, None
        if self.relations and self._graph.arcs:
            flips = self._graph.arcs.resolved(flips, given.single_arcs)  # as they will be applied
            fault = self.relations.fault(flips)
        fault = fault or self._broken_constraint(flips, given.single_arcs)
        if given.edits.count and not fault:
            rules = self.features
            fault = rules.fault(given.edits) if rules else "feature edits without a feature_budget"
        if given.new_x is not None and self.new_rows and not fault:
            fault = self.new_rows.fault(given.new_x)
        if given.values is not None and not fault:
            is_new = ~self._graph.has(given.rows, given.single_arcs)
            values = self.values or EdgeValueRules(ThreatModel(edge_values=(TYPICAL,)), self._graph)
            fault = values.fault(given.rows[is_new], given.values[is_new])
        if fault:
            raise InputError(f"{what} has {fault}. Give the threat model that it was made under.")

    def _fault_in_ends(self, flips: np.ndarray, new_nodes: int) -> str | None:
        reachable = np.pad(self._reachable, (0, new_nodes), constant_values=True)
        if flips.min() < 0 or flips.max() >= len(reachable):
            return "a node that does not exist"
        if new_nodes and (flips.max(axis=1) < self._graph.num_nodes).any():
            return "a flip between the graph's own nodes"
        if not reachable[flips].all():
            return "a node outside the part of the graph under attack"
        if (flips[:, 0] == flips[:, 1]).any():
            return "a loop"
        return None

    def _broken_constraint(self, flips: np.ndarray, single_arcs: bool) -> str | None:
        controlled = controlled_mask(self._threat_model, self._graph)
        if not controlled.all() and not controlled[flips[:, :2]].any(axis=1).all():
            return "a flip that touches no controlled node"
        if self._threat_model.one_way:
            arcs = flips if single_arcs or self.relations else self._arcs_of(flips)
            if self.relations:
                arcs = arcs[self.relations.schema.has_sender[arcs[:, 2]]]
            as_source, as_target = own_ends(controlled, self._threat_model)
            if not (as_source[arcs[:, 0]] | as_target[arcs[:, 1]]).all():
                return "a flip of an arc against the controlled_direction"
        if not self._constraints:
            return None
        pairs = np.concatenate([self._earlier.flips, flips])[:, :2]
        present = np.concatenate([self._earlier.present, self._graph.has(flips, single_arcs)])
        broken = (each for each in self._constraints if each.is_broken_by(pairs, present))
        return next((each.fault for each in broken), None)

    def _arcs_of(self, pairs: np.ndarray) -> np.ndarray:
        """Those that flipping these node pairs adds or removes."""
        arcs = np.concatenate([pairs, pairs[:, ::-1]])
        return arcs[self._graph.has(arcs, single_arcs=True) | ~self._graph.has(arcs)]

    def _as_rows(self, flips: np.ndarray) -> np.ndarray:
        assert self.relations
        if self._numbers is None:
            return self.relations.rows(flips)
        return in_part(self.relations.rows(in_whole(flips, self._numbers)), self._numbers)

    def _in_graph(self, nodes: np.ndarray) -> np.ndarray:
        return nodes if self._numbers is None else self._numbers[nodes]

    def _take_in_turn(self, pairs: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
        taken: list[int] = []
        for place in range(len(pairs)):
            if len(taken) >= count:
                break
            if self.allowed(pairs[[place]], present[[place]])[0]:
                self.spend(pairs[[place]], present[[place]])
                taken.append(place)
        return np.array(taken, np.int64)

    def _shares(
        self, pairs: np.ndarray, present: np.ndarray, wanted: np.ndarray, budget: int
    ) -> np.ndarray:
        from graphrobust.attacks.quotas import shares_in_order  # only now is Numba needed

        ends = np.ascontiguousarray(pairs[:, :2], np.int64)
        return shares_in_order(self._left.astype(float), ends, present, wanted, float(budget))


def total_budget(
    ratio: float | None, threat_model: ThreatModel, graph: Graph, single_arcs: bool = False
) -> int:
    """The most flips. Without a ratio, what the targets' or the nodes' budgets add up to."""
    if graph.task == "graph":
        return int(graph_budgets(ratio, threat_model, graph).sum())
    if threat_model.flips_per_target is not None:
        return int(target_budgets(threat_model, graph).sum())
    if ratio is not None:
        return budget_of(ratio, graph, single_arcs)
    if not threat_model.bounds_each_node:
        return 0
    graph = with_new_nodes(graph, threat_model)
    allowed = AllowedChanges(threat_model, graph)
    own = new_mask(threat_model, graph) if threat_model.new_nodes_only else allowed.controlled
    partners: Any = (graph.num_nodes - 1) * (2 if single_arcs else 1)
    if allowed.relations:
        partners = allowed.relations.partners
    ends = np.minimum(allowed._left[FLIPS].astype(np.int64), partners)
    return int(min(ends[own].sum(), ends.sum() // 2))


def target_budgets(threat_model: ThreatModel, graph: Graph) -> np.ndarray:
    """The most flips for each target, in their order."""
    degrees = task_of(graph).degrees[list(threat_model.targets)]
    return np.array([threat_model.flips_for(degree) for degree in degrees.tolist()], np.int64)


def budget_of(ratio: float, graph: Graph, single_arcs: bool = False) -> int:
    """⌊ratio · m⌋ for the ratio as written: in floating point 0.29 · 100 is below 29."""
    return math.floor(Fraction(repr(ratio)) * edge_count(graph, single_arcs))


def edge_count(graph: Graph, single_arcs: bool) -> int:
    """What a ratio is a fraction of: the undirected edges, or the arcs where a flip is one arc.

    With types it is the edges of all relations, changeable or not, each once with its reverse.
    """
    if graph.schema:
        return len(flippable_edges(graph))
    return len(graph.arcs.pairs) if single_arcs and graph.arcs else graph.num_edges


def flippable_edges(graph: Graph) -> np.ndarray:
    """Sorted, k × 2: a directed graph's arcs, and else each edge once. With types, k × 3."""
    if graph.arcs and graph.schema:
        return graph.arcs.edges
    return graph.arcs.pairs if graph.arcs and graph.directed else edge_pairs(graph.adjacency)


class _Sampler:
    """Draws flips at random, and spends those that are allowed. See `AllowedChanges.sample`."""

    def __init__(
        self,
        allowed: AllowedChanges,
        rng: np.random.Generator,
        edges: np.ndarray,
        made: np.ndarray,
        reachable: np.ndarray,
        anchors: np.ndarray,
        suits: PairTest | None,
        single_arcs: bool,
    ) -> None:
        self._allowed = allowed
        self._rng = rng
        self._edges = edges
        self._keys = partial(_keys, nodes=len(reachable))
        self._edge_keys = np.sort(self._keys(edges))
        self._made = np.sort(self._keys(made))
        self._reachable = reachable
        self._anchors = anchors
        self._suits = suits or (lambda pairs, present: np.ones(len(pairs), dtype=bool))
        self._single_arcs = single_arcs

    def take(self, count: int) -> np.ndarray:
        """A fair coin decides between removing and adding, until one kind runs out."""
        removed = self._removals(int(self._rng.binomial(count, 0.5)))
        added = self._additions(count - len(removed))
        return np.concatenate([removed, added, self._removals(count - len(removed) - len(added))])

    def _removals(self, count: int) -> np.ndarray:
        return self._taken(self._edges, True, count) if count else self._edges[:0]

    def _additions(self, count: int) -> np.ndarray:
        """Draws that find nothing grow, until one is the whole space or too large to hold."""
        found = [self._edges[:0]]
        size = max(4 * count, _LEAST_DRAW)
        while count and self._allowed.additions:
            pairs, is_all = self._draw(size)
            absent = pairs[~contains(self._edge_keys, self._keys(pairs))]
            found.append(self._taken(absent, False, count))
            count -= len(found[-1])
            if is_all or (not len(found[-1]) and size > 2**20):
                break
            size *= 1 if len(found[-1]) else 8
        return np.concatenate(found)

    def _draw(self, size: int) -> tuple[np.ndarray, bool]:
        """Pairs of nodes with flips left, and whether they are all that the rules may allow."""
        free = self._reachable & (self._allowed.most_flips(removals=False) > 0)
        own = free & self._allowed.controlled
        products = [(own & self._anchors, free), (own & ~self._anchors, free & self._anchors)]
        drawn = []
        blocks = [block for masks in products for block in self._allowed.blocks(*masks)]
        space = sum(block.size for block in blocks)
        for block in blocks:
            part, share = block.size, -(-size * block.size // space)
            numbers = np.arange(part) if space <= size else self._rng.integers(part, size=share)
            drawn.append(block.flips(numbers))
        pairs = np.concatenate([self._edges[:0], *drawn])
        if self._single_arcs and not self._allowed.relations:  # their blocks have each direction
            pairs = np.concatenate([pairs, pairs[:, ::-1]])
        pairs = pairs[self._allowed.owns(pairs)] if self._single_arcs else np.sort(pairs)
        _, firsts = np.unique(self._keys(pairs), return_index=True)
        pairs = pairs[firsts]
        return pairs[pairs[:, 0] != pairs[:, 1]], space <= size

    def _taken(self, pairs: np.ndarray, present: bool, count: int) -> np.ndarray:
        ends = pairs[:, :2]
        pairs = pairs[self._reachable[ends].all(axis=1) & self._anchors[ends].any(axis=1)]
        pairs = pairs[self._suits(pairs, present) & ~contains(self._made, self._keys(pairs))]
        pairs = self._rng.permutation(pairs)
        taken = pairs[self._allowed.take(pairs, np.full(len(pairs), present), count)]
        self._made = distinct(np.concatenate([self._made, self._keys(taken)]))
        return taken


def _keys(flips: np.ndarray, nodes: int) -> np.ndarray:
    """Two directions and two relations differ in them."""
    return arc_keys(flips) if flips.shape[1] == 2 else flip_keys(flips, nodes)


def _refuse(method: str, fault: str) -> NoReturn:
    raise WorkError(f"The attack '{method}' is faulty: it proposed {fault}.")


def _as_array(proposed: Any) -> np.ndarray:
    """From an array, a tensor on any device, or pairs in a list, a set or a generator."""
    if hasattr(proposed, "detach"):
        proposed = proposed.detach().cpu()
    elif isinstance(proposed, Set | Iterator):
        proposed = list(proposed)
    try:
        return np.asarray(proposed)
    except ValueError:  # rows of several lengths
        return np.asarray(proposed, dtype=object)
