"""What training, validation and testing each get to see of a graph."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.base import AnyGraph, BaseGraph
from graphrobust.graphs.edges import distinct, toggle
from graphrobust.graphs.features import Features
from graphrobust.graphs.items import ItemNodes
from graphrobust.graphs.split import PHASES, Phase
from graphrobust.support.digest import digest

_HELD_OUT_EVERY = 5


@dataclass(frozen=True, eq=False)
class View:
    """A subgraph. `targets` are the positions in it of the phase's own nodes.

    `shown` marks its nodes among the whole graph's, and is None if it has them all. If other
    `items` than nodes are classified, it has those that lie within it, and no node has a label.
    """

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    targets: np.ndarray
    arcs: Arcs | None = None
    shown: np.ndarray | None = None
    items: ItemNodes | None = None

    @property
    def labels(self) -> np.ndarray:
        return self.y[self.targets]

    def without_edges(self) -> "View":
        """Kept loops stay, since no flip touches them."""
        no_edges = sparse.csr_array(self.adjacency.shape, dtype=np.float32)
        loops = self.arcs and self.arcs.select(self.arcs.loops)
        return replace(self, adjacency=no_edges, arcs=loops)

    def flipped(self, flips: np.ndarray, single_arcs: bool = False) -> "View":
        if self.arcs is None:
            return replace(self, adjacency=toggle(self.adjacency, flips))
        arcs = self.arcs.flipped(flips, single_arcs)
        return replace(self, adjacency=arcs.simple(len(self.y)), arcs=arcs)

    def renumbered(self, order: np.ndarray) -> "View":
        """The same graph, with node `order[i]` as node i."""
        position = np.argsort(order)
        arcs = self.arcs and self.arcs.renumbered(position)
        adjacency = self.adjacency[order][:, order].sorted_indices()
        items = self.items and self.items.renumbered(position)
        x, y = self.x[order], self.y[order]
        return View(adjacency, x, y, position[self.targets], arcs, items=items)


def visible_nodes(graph: BaseGraph, phase: Phase) -> np.ndarray:
    """All nodes, unless the split is inductive.

    Then the later phases' nodes are left out, and so are components without a node of this phase.
    An evasion attack hides no node from testing, so that the nodes keep their numbers in its view.
    Of a collection of graphs, each phase sees its own.
    """
    nodes = np.arange(graph.num_nodes)
    if not graph.split.inductive:
        return nodes
    if graph.items:
        return _own_nodes(graph, phase)
    from scipy.sparse.csgraph import connected_components

    for later in PHASES[PHASES.index(phase) + 1 :]:
        nodes = np.setdiff1d(nodes, graph.split.used_in(later), assume_unique=True)
    _, component = connected_components(graph.adjacency[nodes][:, nodes], directed=False)
    own = np.searchsorted(nodes, graph.split.used_in(phase))
    reached = nodes[np.isin(component, component[own])]
    if graph.schema:  # an embedding knows the other types' nodes by their numbers
        reached = np.union1d(reached, np.flatnonzero(graph.node_types != graph.schema.labelled))
    if phase == "test" and graph.threat == "evasion":
        new = np.arange(graph.num_nodes - graph.threat_model.new_nodes, graph.num_nodes)
        return np.union1d(reached, np.append(visible_nodes(graph.clean, phase), new))
    return reached


def _own_nodes(graph: BaseGraph, phase: Phase) -> np.ndarray:
    own = graph.split[phase]
    return distinct(graph.items.only(own).nodes) if graph.items else own


def view(graph: BaseGraph, phase: Phase) -> View:
    nodes, own = visible_nodes(graph, phase), _own_nodes(graph, phase)
    targets = own if len(nodes) == graph.num_nodes else np.searchsorted(nodes, own)
    return replace(subgraph(graph, nodes), targets=targets)


def subgraph(graph: BaseGraph, nodes: np.ndarray) -> View:
    """On these ascending nodes, none of which is a target."""
    y, items = graph.node_labels, graph.items
    if len(nodes) == graph.num_nodes:
        return View(graph.adjacency, graph.inputs, y, nodes[:0], graph.arcs, items=items)
    adjacency = graph.adjacency[nodes][:, nodes].sorted_indices()
    arcs = graph.arcs and graph.arcs.among(nodes)
    shown = np.zeros(graph.num_nodes, bool)
    shown[nodes] = True
    items = items and items.among(shown)
    return View(adjacency, graph.inputs[nodes], y[nodes], nodes[:0], arcs, shown, items)


def training_digest(graph: BaseGraph) -> str:
    """Of all that training and validation see, and of which nodes are kept for the test."""
    train, val = view(graph, "train"), view(graph, "val")
    parts = [train.adjacency, train.x, train.targets, train.labels, val.targets, val.labels]
    if graph.split.inductive:
        parts += [val.adjacency, val.x]
    if train.arcs and val.arcs:
        parts += train.arcs.content + val.arcs.content
    if graph.items:
        known = [graph.split["train"], graph.split["val"]]
        parts += [*graph.items.content, *known, graph.y[np.concatenate(known)]]
    return digest(*parts, graph.split["test"], graph.num_classes)


def with_validation(graph: AnyGraph) -> AnyGraph:
    """Imported weights need no validation nodes, but a model of ours gets some of each class."""
    if len(graph.split.val):
        return graph
    train = graph.split["train"]
    held_out = train[np.argsort(graph.y[train], kind="stable")][1::_HELD_OUT_EVERY]
    split = replace(graph.split, train=np.setdiff1d(train, held_out), val=held_out)
    return replace(graph, split=split)
