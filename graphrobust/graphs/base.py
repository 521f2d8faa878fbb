"""A graph with its split, where it came from and what an attack did to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.features import Features, as_features, edited, values_before, with_rows
from graphrobust.graphs.items import ItemNodes, TaskName
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import UNLABELLED, Split
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.graphs.trigger import Trigger
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.options import Threat
from graphrobust.support.params import DEFAULT_SEED


@dataclass(frozen=True)
class Names:
    """The user's own words for the nodes, classes, features and items. None means numbers."""

    nodes: list[str] | None = None
    classes: list[str] | None = None
    features: list[str] | None = None
    items: list[str] | None = None


@dataclass(frozen=True)
class Origin:
    """How the clean graph was made. `default_graph` marks one that `attack` chose unasked."""

    dataset: str
    seed: int = DEFAULT_SEED
    settings: dict[str, Any] = field(default_factory=dict)
    default_graph: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class BaseGraph:
    """All that a graph holds and computes, for the layers that read and write graphs.

    Users get its subclass `Graph`, which documents the fields and adds the methods for files and
    other libraries. Those stand on all of `data/`, so that class lives in `data/graph.py`.
    """

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    num_classes: int
    split: Split
    origin: Origin
    perturbation: Perturbation | None = None
    names: Names = Names()
    arcs: Arcs | None = None
    encoding: dict[str, Any] | None = None
    items: ItemNodes | None = None

    @property
    def task(self) -> TaskName:
        """What is predicted: the class of each 'node', 'graph' or 'edge', or each 'link'."""
        return self.items.task if self.items else "node"

    @property
    def node_labels(self) -> np.ndarray:
        """`y`, unless the labels are of other items. Then no node has one."""
        return np.full(self.num_nodes, UNLABELLED) if self.items else self.y

    @property
    def node_ids(self) -> list[str]:
        return self.names.nodes or [str(node) for node in range(self.num_nodes)]

    @property
    def class_names(self) -> list[str]:
        return self.names.classes or [str(label) for label in range(self.num_classes)]

    @cached_property
    def inputs(self) -> Features:
        """What a model is given: the features, or for want of any a one-hot row for each node.

        In a collection a node's number says nothing of another graph, so each gets a 1.
        """
        if self.num_features:
            return self.x
        if self.task == "graph":
            return np.ones((self.num_nodes, 1), np.float32)
        return sparse.eye_array(self.num_nodes, dtype=np.float32, format="csr")

    @property
    def num_nodes(self) -> int:
        return int(self.adjacency.shape[0])

    @property
    def num_edges(self) -> int:
        """Of the simple graph, in which two opposite arcs are one edge."""
        return int(self.adjacency.nnz) // 2

    @property
    def num_features(self) -> int:
        return int(self.x.shape[1])

    @property
    def directed(self) -> bool:
        return self.arcs is not None and self.arcs.directed

    @property
    def schema(self) -> Schema | None:
        """The node types and relations. None for a graph without types."""
        return self.arcs.schema if self.arcs else None

    @property
    def node_types(self) -> np.ndarray:
        """The number of each node's type in the `schema`, and 0 without one."""
        if self.arcs and self.schema:
            return self.arcs.node_types
        return np.zeros(self.num_nodes, self.y.dtype)

    @property
    def of_labelled_type(self) -> np.ndarray:
        """A mask of the nodes that can have a class."""
        return self.node_types == (self.schema.labelled if self.schema else 0)

    @property
    def threat(self) -> Threat | None:
        return self.perturbation.attack.threat if self.perturbation else None

    @property
    def threat_model(self) -> ThreatModel:
        return self.perturbation.attack.threat_model if self.perturbation else ThreatModel()

    @property
    def trigger(self) -> Trigger | None:
        """That of a backdoor, if one was planted."""
        return self.perturbation.trigger if self.perturbation else None

    @property
    def targets(self) -> np.ndarray:
        """The nodes that the attack was aimed at. Empty if it was aimed at all test nodes."""
        return np.array(self.threat_model.targets, np.int64)

    @property
    def separate(self) -> bool:
        """Whether this stands for a copy of the graph for each target."""
        return self.threat_model.separate

    def copy_for(self, index: int) -> Self:
        """The attacked graph on which one target is scored: its own copy, or else this graph.

        Args:
            index: The target's place in `targets`, from 0.

        Example:
            >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
            >>> goal = {"target_nodes": graph.split.test[:3], "flips_per_target": 2}
            >>> attacked = graphrobust.attack(graph, "dice", **goal)
            >>> len(attacked.perturbation.flips), len(attacked.copy_for(0).perturbation.flips)
            (6, 2)
        """
        target = self.threat_model.targets[index]
        done = self.perturbation
        if not (done and self.separate):
            return self
        part = done.part_for(target)
        nodes = self.items.only(np.array([target])).nodes if self.items else [target]
        budget = self.threat_model.flips_for(self.adjacency[nodes].nnz)
        had_room = len(done.flips) < (done.attack.possible or 0)
        own = replace(part.attack, budget=budget, possible=budget if had_room else len(part.flips))
        return self.clean.perturbed(replace(part, attack=own))

    @property
    def seed(self) -> int:
        """The seed of the last stage, which the next one uses unless given its own."""
        return self.perturbation.attack.seed if self.perturbation else self.origin.seed

    @property
    def clean(self) -> Self:
        """The graph before the attack; itself if there was none."""
        return self._restored if self.perturbation else self

    @cached_property
    def _restored(self) -> Self:
        done = self.perturbation
        assert done
        if self.separate:
            return replace(self, perturbation=None)
        if self.arcs and done.removed_arcs:
            untouched = self.arcs.select(~self.arcs.touched_by(done.rows, done.single_arcs))
            arcs = untouched.joined(done.removed_arcs).resorted()
            restored = replace(self, adjacency=arcs.simple(self.num_nodes), arcs=arcs)
        else:
            restored = replace(self, adjacency=toggle(self.adjacency, done.flips))
        if done.old_values is not None:
            before_edits = edited(self.x, done.edits._replace(values=done.old_values))
            restored = replace(restored, x=before_edits)
        if done.label_changes is not None:
            restored = restored._relabelled(done.label_changes[:, 0], done.label_changes[:, 1])
        return replace(restored, perturbation=None).without_last(done.injected)

    def _relabelled(self, nodes: np.ndarray, labels: np.ndarray) -> Self:
        y = self.y.copy()
        y[nodes] = labels
        return replace(self, y=y)

    def without_last(self, count: int) -> Self:
        """Without its last nodes, which have no edges: the reverse of `with_nodes`."""
        if not count:
            return self
        own = slice(self.num_nodes - count)
        return replace(
            self,
            adjacency=self.adjacency[own, own],
            x=as_features(self.x[own]),
            y=self.y if self.items else self.y[own],
            arcs=self.arcs and replace(self.arcs, node_types=self.arcs.node_types[own]),
            names=replace(self.names, nodes=self.names.nodes and self.names.nodes[own]),
        )

    @property
    def for_training(self) -> Self:
        """The graph that a model is fitted on: an evasion attack comes after training.

        Separate copies that are poisoned each get a fit of their own besides.
        """
        return self.clean if self.threat == "evasion" or self.separate else self

    @cached_property
    def digest(self) -> str:
        """Of the edges, features, labels and split, as they are now."""
        sets = self.split.sets.values()
        kept = self.arcs.content if self.arcs else []
        kept = [*kept, *self.items.content] if self.items else kept
        if self.perturbation and self.separate:
            done = self.perturbation
            kept = [*kept, self.targets, done.rows, done.owners, *done.edits, done.edit_owners]
            kept += [] if done.values is None else [done.values]
        return digest(self.adjacency, self.x, self.y, *sets, self.split.inductive, *kept)

    @cached_property
    def added(self) -> np.ndarray:
        """For each flip, whether it added an edge."""
        if not self.perturbation:
            return np.empty(0, dtype=bool)
        flips = self.perturbation.rows
        present = self.has(flips, self.perturbation.single_arcs)
        return ~present if self.separate else present

    def has(self, pairs: np.ndarray, single_arcs: bool = False) -> np.ndarray:
        """For each of k × 2 pairs, whether it is an edge, or with `single_arcs` an arc.

        On a graph with types, a third column may name the relation.
        """
        if self.arcs and (single_arcs or np.shape(pairs)[-1] == 3):
            return self.arcs.has(pairs)
        if not len(pairs):
            return np.empty(0, dtype=bool)
        return self.adjacency[pairs[:, 0], pairs[:, 1]] != 0

    def with_nodes(self, x: np.ndarray, types: np.ndarray | None = None) -> Self:
        """With a new node, unlabelled and isolated, for each row of features.

        Unless their `types` are given, they are of the type that has the labels.
        """
        arcs = self.arcs
        if arcs and arcs.schema:
            types = np.full(len(x), arcs.schema.labelled) if types is None else types
            arcs = replace(arcs, node_types=np.concatenate([arcs.node_types, types]))
        adjacency = self.adjacency.copy()
        adjacency.resize((self.num_nodes + len(x),) * 2)
        ids = self.names.nodes
        unlabelled = np.full(0 if self.items else len(x), UNLABELLED, self.y.dtype)
        return replace(
            self,
            adjacency=adjacency,
            arcs=arcs,
            x=with_rows(self.x, x),
            y=np.concatenate([self.y, unlabelled]),
            names=replace(self.names, nodes=ids and ids + _injected_ids(len(x), set(ids))),
        )

    def perturbed(self, perturbation: Perturbation, injected_x: np.ndarray | None = None) -> Self:
        """With the flips made, after the injected nodes have been added."""
        flips = perturbation.flips
        single = perturbation.single_arcs
        if single and not (self.directed or self.schema):
            raise InputError("Single arcs can be flipped only on a graph with --keep directions.")
        grown = self if injected_x is None else self.with_nodes(injected_x)
        if grown.arcs and grown.schema:
            flips = grown.arcs.resolved(perturbation.rows, single)
            grown.arcs.named_by(flips, single)  # refuses an edge that the schema lacks
            perturbation = replace(perturbation, flips=flips[:, :2], relations=flips[:, 2])
        perturbation = replace(perturbation, new_x=injected_x)
        separate = perturbation.attack.threat_model.separate
        if perturbation.edits.count and not separate:
            grown = replace(grown, x=edited(grown.x, perturbation.edits))
            old_values = values_before(self.x, perturbation.edits)
            perturbation = replace(perturbation, old_values=old_values)
        if (changes := perturbation.label_changes) is not None:
            grown = grown._relabelled(changes[:, 0], changes[:, 2])
        arcs: Arcs | None
        if separate:
            arcs, adjacency = self.arcs, self.adjacency
        elif grown.arcs:
            arcs = perturbation.applied_to(grown.arcs)
            adjacency = arcs.simple(grown.num_nodes)
            removed = grown.arcs.select(grown.arcs.touched_by(flips, single))
            perturbation = replace(perturbation, removed_arcs=removed)
        else:
            arcs = None
            adjacency = toggle(grown.adjacency, flips)
        attacked = replace(grown, adjacency=adjacency, arcs=arcs, perturbation=perturbation)
        attacked.__dict__["_restored"] = self
        return attacked

    def __repr__(self) -> str:
        attack = self.perturbation.attack if self.perturbation else None
        state = f"{attack.method} {attack.strength} {attack.threat}" if attack else "clean"
        size = f"{self.num_nodes} nodes, {self.num_edges} edges"
        size = f"{len(self.y)} graphs, {size}" if self.task == "graph" else size
        return f"<Graph {self.origin.dataset}: {size}, {state}>"


AnyGraph = TypeVar("AnyGraph", bound=BaseGraph)


def _injected_ids(wanted: int, taken: set[str]) -> list[str]:
    names = (f"injected-{number}" for number in count(1))
    return list(islice((name for name in names if name not in taken), wanted))
