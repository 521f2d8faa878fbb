"""What training, validation and testing each get to see of a graph."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.base import AnyGraph, BaseGraph
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.features import Features
from graphrobust.graphs.split import PHASES, Phase
from graphrobust.support.digest import digest

_HELD_OUT_EVERY = 5


@dataclass(frozen=True, eq=False)
class View:
    """A subgraph. `targets` are the positions in it of the phase's own nodes.

    `shown` marks its nodes among the whole graph's, and is None if it has them all.
    """

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    targets: np.ndarray
    arcs: Arcs | None = None
    shown: np.ndarray | None = None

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
        return View(adjacency, self.x[order], self.y[order], position[self.targets], arcs)


def visible_nodes(graph: BaseGraph, phase: Phase) -> np.ndarray:
    """All nodes, unless the split is inductive.

    Then the later phases' nodes are left out, and so are components without a node of this phase.
    An evasion attack hides no node from testing, so that the nodes keep their numbers in its view.
    """
    nodes = np.arange(graph.num_nodes)
    if not graph.split.inductive:
        return nodes
    from scipy.sparse.csgraph import connected_components

    for later in PHASES[PHASES.index(phase) + 1 :]:
        nodes = np.setdiff1d(nodes, graph.split[later], assume_unique=True)
    _, component = connected_components(graph.adjacency[nodes][:, nodes], directed=False)
    reached = nodes[np.isin(component, component[np.searchsorted(nodes, graph.split[phase])])]
    if graph.schema:  # an embedding knows the other types' nodes by their numbers
        reached = np.union1d(reached, np.flatnonzero(graph.node_types != graph.schema.labelled))
    if phase == "test" and graph.threat == "evasion":
        new = np.arange(graph.num_nodes - graph.threat_model.new_nodes, graph.num_nodes)
        return np.union1d(reached, np.append(visible_nodes(graph.clean, phase), new))
    return reached


def view(graph: BaseGraph, phase: Phase) -> View:
    nodes, own = visible_nodes(graph, phase), graph.split[phase]
    targets = own if len(nodes) == graph.num_nodes else np.searchsorted(nodes, own)
    return replace(subgraph(graph, nodes), targets=targets)


def subgraph(graph: BaseGraph, nodes: np.ndarray) -> View:
    """On these ascending nodes, none of which is a target."""
    if len(nodes) == graph.num_nodes:
        return View(graph.adjacency, graph.inputs, graph.y, nodes[:0], graph.arcs)
    adjacency = graph.adjacency[nodes][:, nodes].sorted_indices()
    arcs = graph.arcs and graph.arcs.among(nodes)
    shown = np.zeros(graph.num_nodes, bool)
    shown[nodes] = True
    return View(adjacency, graph.inputs[nodes], graph.y[nodes], nodes[:0], arcs, shown)


def training_digest(graph: BaseGraph) -> str:
    """Of all that training and validation see, and of which nodes are kept for the test."""
    train, val = view(graph, "train"), view(graph, "val")
    parts = [train.adjacency, train.x, train.targets, train.labels, val.targets, val.labels]
    if graph.split.inductive:
        parts += [val.adjacency, val.x]
    if train.arcs and val.arcs:
        parts += train.arcs.content + val.arcs.content
    return digest(*parts, graph.split["test"], graph.num_classes)


def with_validation(graph: AnyGraph) -> AnyGraph:
    """Imported weights need no validation nodes, but a model of ours gets some of each class."""
    if len(graph.split.val):
        return graph
    train = graph.split["train"]
    held_out = train[np.argsort(graph.y[train], kind="stable")][1::_HELD_OUT_EVERY]
    split = replace(graph.split, train=np.setdiff1d(train, held_out), val=held_out)
    return replace(graph, split=split)
