"""Link prediction and edge classification: each item is a pair of nodes."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from graphrobust.data.readers.pair_list import JOINER, pairs_named
from graphrobust.data.tables.messages import shown
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import (
    contains,
    edge_keys,
    edge_pairs,
    key_pairs,
    non_edges,
    pair_keys,
)
from graphrobust.graphs.items import ItemNodes
from graphrobust.support.errors import InputError
from graphrobust.tasks.base import StatedItems


class PairPrediction(StatedItems):
    """What the two tasks on pairs share."""

    trainer = "graphrobust.training.pair_trainers:PairTrainer"
    head = "graphrobust.models.decoders:with_decoder"

    @cached_property
    def ids(self) -> list[str]:
        """The table's own, or else `a-b`. A second edge from a to b is `a-b#2`."""
        if self.graph.names.items:
            return self.graph.names.items
        nodes = self.graph.node_ids
        seen: Counter[str] = Counter()
        ids = []
        for source, target in self.stated.pairs.tolist():
            seen[name := f"{nodes[source]}{JOINER}{nodes[target]}"] += 1
            ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        return ids

    @property
    def protected_pairs(self) -> np.ndarray:
        return self.stated.pairs[np.append(self.split.val, self.split.test)]

    def training_pairs(self) -> tuple[ItemNodes, np.ndarray]:
        """Those that a model learns from, and their labels."""
        train = self.split["train"]
        return self.stated.only(train), self.labels[train]

    def items_by_nodes(self, source: str, given: Any) -> np.ndarray:
        """Of parallel edges, a pair stands for all that are tested. It may name one backwards."""
        wanted = pairs_named(source, given, self.graph.node_ids).ends
        keys = arc_keys(self.stated.pairs)
        order = np.argsort(keys, kind="stable")
        is_item = contains(keys[order], arc_keys(wanted))
        wanted = np.where(is_item[:, None], wanted, wanted[:, ::-1])
        starts, stops = (
            np.searchsorted(keys[order], arc_keys(wanted), side) for side in ("left", "right")
        )
        found = [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
        is_tested = np.isin(np.arange(len(keys)), self.split.test)
        found = [each[is_tested[each]] if is_tested[each].any() else each for each in found]
        for pair, numbers in zip(wanted, found, strict=True):
            if not self._can_be_targets(numbers):
                raise self._no_target(source, pair)
        return np.concatenate([order[:0], *found])

    def _can_be_targets(self, numbers: np.ndarray) -> bool:
        return len(numbers) > 0

    def _no_target(self, source: str, pair: np.ndarray) -> InputError:
        first, second = sorted(shown(self.graph.node_ids[end]) for end in pair)
        return InputError(f"{source}: no edge joins {first} and {second}. Correct or remove it.")


class LinkPrediction(PairPrediction):
    """Whether two nodes have an edge. The graph has only the training set's links."""

    trainer = "graphrobust.training.pair_trainers:LinkTrainer"

    def training_pairs(
        self, rng: np.random.Generator | None = None
    ) -> tuple[ItemNodes, np.ndarray]:
        """The edges as they are now, poisoned or not, and the stored or freshly drawn non-edges.

        Fresh ones may hit a held-out pair. To avoid those would tell training where they are.
        """
        graph, nodes = self.graph, self.graph.num_nodes
        links, edges = self._edges
        if rng is None:
            train = self.split["train"]
            others = self.stated.pairs[train[self.labels[train] == 0]]
            others = others[~contains(edges, pair_keys(others, nodes))]
        else:
            others = key_pairs(non_edges(edges, nodes, len(links), rng), nodes)
            others = rng.permuted(others, axis=1) if graph.directed else others
        labels = np.repeat([1, 0], [len(links), len(others)])
        return ItemNodes.of_pairs("link", np.concatenate([links, others])), labels

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """As pairs, or on a directed graph as arcs, and their keys."""
        graph = self.graph
        links = graph.arcs.pairs if graph.arcs and graph.directed else edge_pairs(graph.adjacency)
        return links, edge_keys(graph.adjacency)

    def _can_be_targets(self, numbers: np.ndarray) -> bool:
        return len(numbers) > 0 and not np.isin(numbers, self.split.train).any()

    def _no_target(self, source: str, pair: np.ndarray) -> InputError:
        name = JOINER.join(self.graph.node_ids[end] for end in np.sort(pair))
        return InputError(
            f"{source}: the pair {shown(name)} is not held out, so it cannot be scored. Generate "
            "the graph with it in --test-pairs."
        )


class EdgeClassification(PairPrediction):
    """The class of an edge that is in the graph."""
