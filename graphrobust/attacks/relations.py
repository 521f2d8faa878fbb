"""The flips that a graph's schema and `--relations` allow: that part of `AllowedChanges`.

On a graph with types, a flip is a row (source, target, relation). It stands for one edge, and its
reverse follows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.data.graph import Graph
from graphrobust.graphs.schema import NO_RELATION
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.support.errors import InputError


class Block(NamedTuple):
    """Candidate flips: each of the `sources` with each of the `targets`, in any `relation`."""

    sources: np.ndarray
    targets: np.ndarray
    relation: int | None = None
    is_symmetric: bool = False

    @property
    def size(self) -> int:
        return len(self.sources) * len(self.targets)

    def flips(self, numbers: np.ndarray) -> np.ndarray:
        """Those with these numbers below its `size`. Some may be loops."""
        rows, columns = np.divmod(numbers, len(self.targets))
        pairs = np.stack([self.sources[rows], self.targets[columns]], axis=1)
        if self.relation is None:
            return pairs
        ends = np.sort(pairs) if self.is_symmetric else pairs
        return np.column_stack([ends, np.full(len(pairs), self.relation)])


class Ends(NamedTuple):
    """Masks of the nodes that can be a flip's source and its target, by their types.

    The attacker must own one of the two: a source among `as_source`, or a target among `as_target`.
    """

    sources: np.ndarray
    targets: np.ndarray
    as_source: np.ndarray
    as_target: np.ndarray


class RelationRules:
    """Which relations of the `schema` are `changeable`, by their numbers.

    `types` has each node's type.
    """

    def __init__(self, threat_model: ThreatModel, graph: Graph) -> None:
        assert graph.arcs and graph.schema
        self._arcs = graph.arcs
        self.schema = schema = graph.schema
        self.types = graph.node_types
        named = {schema.relation_named(name) for name in threat_model.relations}
        self.changeable = sorted(named or schema.relations)

    @property
    def partners(self) -> np.ndarray:
        """For each node, how many flips it could be an end of."""
        sizes = np.bincount(self.types, minlength=len(self.schema.node_types))
        counts = np.zeros(len(sizes), np.int64)
        for relation in self.changeable:
            source, target = self.schema.ends[relation]
            counts[source] += sizes[target] - (source == target)
            counts[target] += (sizes[source] - (source == target)) * ~self.schema.symmetric[
                relation
            ]
        return counts[self.types]

    def rows(self, flips: np.ndarray) -> np.ndarray:
        """Flips as the graph lists its edges, with NO_RELATION where the schema has none.

        A pair is of the one changeable relation that can join its ends.
        """
        if flips.shape[1] == 3:
            return self._arcs.resolved(flips)
        able = self.schema.joins[self.changeable][
            :, self.types[flips[:, 0]], self.types[flips[:, 1]]
        ]
        if len(unclear := np.flatnonzero(able.sum(axis=0) > 1)):
            raise self._unclear(flips[unclear[0]], np.array(self.changeable)[able[:, unclear[0]]])
        rows = self._arcs.resolved(flips)
        if len(places := np.flatnonzero(able.any(axis=0))):
            relations = np.array(self.changeable)[able[:, places].argmax(axis=0)]
            rows[places] = self._arcs.resolved(np.column_stack([flips[places], relations]))
        return rows

    def fault(self, rows: np.ndarray) -> str | None:
        """What is wrong with these `rows`, if anything is."""
        if len(lacking := rows[rows[:, 2] == NO_RELATION]):
            first, second = (self.schema.node_types[k].name for k in self.types[lacking[0, :2]])
            return f"an edge between the types '{first}' and '{second}' that the schema lacks"
        if len(fixed := np.setdiff1d(rows[:, 2], self.changeable)):
            return f"a flip in the relation '{self.schema.relation_name(fixed[0])}', which is fixed"
        return None

    def nearest_ends(self, mask: np.ndarray, adjacency: sparse.csr_array) -> np.ndarray:
        """The mask or, if no changeable relation meets its nodes, the nearest that one does."""
        can_be_end = self.partners > 0
        if (mask & can_be_end).any() or not mask.any():
            return mask
        return nearest(hops_from(adjacency, np.flatnonzero(mask)), can_be_end)

    def _unclear(self, pair: np.ndarray, relations: np.ndarray) -> InputError:
        choices = " or ".join(f"{k} for '{self.schema.relation_name(k)}'" for k in relations)
        return InputError(
            f"Several relations can join the nodes {pair[0]} and {pair[1]}. Give each flip its "
            f"relation in a third column, here {choices}, or leave only one in --relations."
        )


def no_flips(graph: Graph) -> np.ndarray:
    """With as many columns as this graph's flips have."""
    return np.empty((0, 3 if graph.schema else 2), np.int64)


def hops_from(adjacency: sparse.csr_array, nodes: np.ndarray) -> np.ndarray:
    """Each node's distance from the nearest of these, which may be infinite."""
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(adjacency, indices=nodes, unweighted=True, min_only=True)


def nearest(hops: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Those of the mask that are the fewest hops away."""
    return among & (hops == hops[among].min(initial=np.inf))


def from_nearest(adjacency: sparse.csr_array, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A row for every node: its own if it is `known`, and else the mean of its nearer neighbours'.

    So a node of a type without labels takes after the labelled nodes around it. One that none of
    them reaches gets zeros.
    """
    values = np.where(known[:, None], values, 0)
    while (reached := ~known & ((counts := adjacency @ known.astype(np.float32)) > 0)).any():
        values[reached] = (adjacency @ values)[reached] / counts[reached, None]
        known = known | reached
    return values
