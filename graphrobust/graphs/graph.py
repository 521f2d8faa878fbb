"""A graph with its split, where it came from and what an attack did to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from graphrobust.graphs.arcs import Arcs
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.edits import edited, values_before
from graphrobust.graphs.features import Features, as_features, with_rows
from graphrobust.graphs.perturbation import THREATS, AttackInfo, Perturbation, Threat
from graphrobust.graphs.split import PHASES, UNLABELLED, Phase, Split
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.params import DEFAULT_SEED

if TYPE_CHECKING:
    from torch_geometric.data import Data

# The layers above take the whole vocabulary from here.
__all__ = [
    "PHASES",
    "THREATS",
    "UNLABELLED",
    "AttackInfo",
    "Features",
    "Graph",
    "Names",
    "Origin",
    "Perturbation",
    "Phase",
    "Split",
    "Threat",
    "as_features",
]


@dataclass(frozen=True)
class Names:
    """The user's own words for the nodes, classes and features. Numbers stand in for None."""

    nodes: list[str] | None = None
    classes: list[str] | None = None
    features: list[str] | None = None


@dataclass(frozen=True)
class Origin:
    """How the clean graph was made. `default_graph` marks one that `attack` chose unasked."""

    dataset: str
    seed: int = DEFAULT_SEED
    settings: dict[str, Any] = field(default_factory=dict)
    default_graph: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph with features, labels and a split. Treat its arrays as read-only.

    Get one from `generate`, `load` or a `from_` method. An attacked graph holds the perturbed
    edges, and its `clean` is the graph before the attack. If each of its `targets` was attacked
    on a `separate` copy, it holds the clean edges, and `copy_for` gives each copy.

    Attributes:
        adjacency: The n × n SciPy CSR array of the simple graph: symmetric, 0/1 and loop-free.
        x: The n × d float32 features: a CSR array if they are mostly zero, and else dense.
        y: Each node's class number, with -1 for none.
        num_classes: The number of classes.
        split: The node numbers in `train`, `val` and `test`, and whether it is `inductive`.
        origin: The `dataset`, `seed` and `settings` that made the clean graph.
        perturbation: The attack's `flips` and its description. The default, None, is no attack.
        names: The ids, class names and feature names. By default they are numbers.
        arcs: The edges that `keep` asked for, as `index` (2 × M, sources above targets),
            `weights`, `features` and `directed`. The default, None, is a simple graph.
        encoding: How a table's columns became features, as JSON values. The default, None, says
            that the features are the source's own numbers.

    Example:
        >>> graph = graphrobust.generate(nodes=40, features=4, degree=4)
        >>> graph.num_nodes, graph.num_features, graph.class_names
        (40, 4, ['0', '1'])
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

    @property
    def node_ids(self) -> list[str]:
        return self.names.nodes or [str(node) for node in range(self.num_nodes)]

    @property
    def class_names(self) -> list[str]:
        return self.names.classes or [str(label) for label in range(self.num_classes)]

    @cached_property
    def inputs(self) -> Features:
        """What a model is given: the features, or for want of any a one-hot row for each node."""
        if self.num_features:
            return self.x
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
    def threat(self) -> Threat | None:
        return self.perturbation.attack.threat if self.perturbation else None

    @property
    def threat_model(self) -> ThreatModel:
        return self.perturbation.attack.threat_model if self.perturbation else ThreatModel()

    @property
    def targets(self) -> np.ndarray:
        """The nodes that the attack was aimed at. Empty if it was aimed at all test nodes."""
        return np.array(self.threat_model.targets, np.int64)

    @property
    def separate(self) -> bool:
        """Whether this stands for a copy of the graph for each target."""
        return self.threat_model.separate

    def copy_for(self, index: int) -> "Graph":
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
        budget = self.threat_model.flips_for(self.adjacency[[target]].nnz)
        had_room = len(done.flips) < (done.attack.possible or 0)
        own = replace(part.attack, budget=budget, possible=budget if had_room else len(part.flips))
        return self.clean.perturbed(replace(part, attack=own))

    @property
    def seed(self) -> int:
        """The seed of the last stage, which the next one uses unless given its own."""
        return self.perturbation.attack.seed if self.perturbation else self.origin.seed

    @property
    def clean(self) -> "Graph":
        """The graph before the attack; itself if there was none."""
        return self._restored if self.perturbation else self

    @cached_property
    def _restored(self) -> "Graph":
        done = self.perturbation
        assert done
        if self.separate:
            return replace(self, perturbation=None)
        if self.arcs and done.removed_arcs:
            untouched = self.arcs.select(~self.arcs.touched_by(done.flips, done.single_arcs))
            before = untouched.joined(done.removed_arcs)
            arcs = Arcs.of(before.index, before.weights, before.features, before.form)
            restored = replace(self, adjacency=arcs.simple(self.num_nodes), arcs=arcs)
        else:
            restored = replace(self, adjacency=toggle(self.adjacency, done.flips))
        if done.old_values is not None:
            before_edits = edited(self.x, done.edits._replace(values=done.old_values))
            restored = replace(restored, x=before_edits)
        if not done.injected:
            return replace(restored, perturbation=None)
        own = slice(self.num_nodes - done.injected)
        return replace(
            restored,
            adjacency=restored.adjacency[own, own],
            x=as_features(self.x[own]),
            y=self.y[own],
            perturbation=None,
            names=replace(self.names, nodes=self.names.nodes and self.names.nodes[own]),
        )

    @property
    def for_training(self) -> "Graph":
        """The graph that a model is fitted on: an evasion attack comes after training.

        Separate copies that are poisoned each get a fit of their own besides.
        """
        return self.clean if self.threat == "evasion" or self.separate else self

    @cached_property
    def digest(self) -> str:
        """Of the edges, features, labels and split, as they are now."""
        sets = [self.split[phase] for phase in PHASES]
        kept = self.arcs.content if self.arcs else []
        if self.perturbation and self.separate:
            done = self.perturbation
            kept = [*kept, self.targets, done.flips, done.owners, *done.edits, done.edit_owners]
        return digest(self.adjacency, self.x, self.y, *sets, self.split.inductive, *kept)

    @cached_property
    def added(self) -> np.ndarray:
        """For each flip, whether it added an edge."""
        if not self.perturbation:
            return np.empty(0, dtype=bool)
        flips = self.perturbation.flips
        present = self.has(flips, self.perturbation.single_arcs)
        return ~present if self.separate else present

    def has(self, pairs: np.ndarray, single_arcs: bool = False) -> np.ndarray:
        """For each of k × 2 pairs, whether it is an edge, or with `single_arcs` an arc."""
        if self.arcs and single_arcs:
            return self.arcs.has(pairs)
        if not len(pairs):
            return np.empty(0, dtype=bool)
        return self.adjacency[pairs[:, 0], pairs[:, 1]] != 0

    def with_nodes(self, x: np.ndarray) -> "Graph":
        """With a new node, unlabelled and isolated, for each row of features."""
        adjacency = self.adjacency.copy()
        adjacency.resize((self.num_nodes + len(x),) * 2)
        ids = self.names.nodes
        return replace(
            self,
            adjacency=adjacency,
            x=with_rows(self.x, x),
            y=np.concatenate([self.y, np.full(len(x), UNLABELLED, self.y.dtype)]),
            names=replace(self.names, nodes=ids and ids + _injected_ids(len(x), set(ids))),
        )

    def perturbed(
        self, perturbation: Perturbation, injected_x: np.ndarray | None = None
    ) -> "Graph":
        """With the flips made, after the injected nodes have been added."""
        flips = perturbation.flips
        single = perturbation.single_arcs
        if single and not self.directed:
            raise InputError("Single arcs can be flipped only on a graph with --keep directions.")
        grown = self if injected_x is None else self.with_nodes(injected_x)
        separate = perturbation.attack.threat_model.separate
        if perturbation.edits.count and not separate:
            grown = replace(grown, x=edited(self.x, perturbation.edits))
            old_values = values_before(self.x, perturbation.edits)
            perturbation = replace(perturbation, old_values=old_values)
        arcs: Arcs | None
        if separate:
            arcs, adjacency = self.arcs, self.adjacency
        elif self.arcs:
            arcs = self.arcs.flipped(flips, single)
            adjacency = arcs.simple(grown.num_nodes)
            removed = self.arcs.select(self.arcs.touched_by(flips, single))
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
        return f"<Graph {self.origin.dataset}: {size}, {state}>"

    # The formats are built on Graph, so these conveniences import them late.

    def save(self, path: PathLike) -> None:
        """Write the graph file that `load` and the commands open.

        Args:
            path: The file, usually ending in `.npz`. It appears only once it is whole.

        Example:
            >>> graphrobust.generate(nodes=40, degree=4).save("graph.npz")
            >>> graphrobust.load("graph.npz").num_nodes
            40
        """
        from graphrobust.data.graph_file import save_graph

        save_graph(self, path)

    def to_pyg(self) -> "Data":
        """The graph as a PyG `Data` with masks, and with the `edge_weight` and `edge_attr` kept.

        Example:
            >>> data = graphrobust.generate(nodes=40, features=4, degree=4).to_pyg()
            >>> tuple(data.x.shape), int(data.test_mask.sum())
            ((40, 4), 32)
        """
        from graphrobust.data.pyg import to_pyg

        return to_pyg(self)

    @staticmethod
    def from_pyg(data: "Data", *, keep: str | Sequence[str] | None = None) -> "Graph":
        """The graph in a PyG `Data`. Its masks are the split; without any, 10/10/80 is drawn.

        Args:
            data: One graph with `edge_index` and `y`, and usually `x`.
            keep: Which of 'directions', 'weights' (`edge_weight`) and 'edge-features'
                (`edge_attr`) to keep. By default none is, unless `to_pyg` put it there.

        Example:
            >>> data = graphrobust.generate(nodes=40, degree=4).to_pyg()
            >>> data.edge_weight = 1.0 + data.edge_index[0]
            >>> graph = graphrobust.Graph.from_pyg(data, keep="directions,weights")
            >>> graph.to_pyg().edge_weight.equal(data.edge_weight)
            True
        """
        from graphrobust.data.pyg import from_pyg

        return from_pyg(data, keep)

    @staticmethod
    def from_scipy(adjacency: Any, x: Any, y: Any, **options: Any) -> "Graph":
        """The graph of a matrix, its nodes' features and their labels.

        Args:
            adjacency: An n × n matrix, sparse or dense. Entry (i, j) is the weight from i to j.
            x: The n × d features, sparse or dense, or None.
            y: Each node's class number, with -1 for none.
            **options: Those of `generate`, such as `split` and `keep`.

        Example:
            >>> other = graphrobust.generate(nodes=40, degree=4)
            >>> graph = graphrobust.Graph.from_scipy(other.adjacency, None, other.y)
            >>> graph.num_nodes, graph.num_features
            (40, 0)
        """
        from graphrobust.data.generation import generate
        from graphrobust.data.raw import assemble_matrix

        return generate(assemble_matrix("The arrays", adjacency, x, y), **options)

    @staticmethod
    def from_networkx(graph: Any, **options: Any) -> "Graph":
        """The graph whose labels, sets and features are the attributes of NetworkX nodes.

        Args:
            graph: A NetworkX graph of any class. Its nodes' attributes are found as columns are.
            **options: Those of `generate`, such as `label_column` and `keep`.

        Example:
            >>> import networkx
            >>> club = networkx.karate_club_graph()
            >>> graphrobust.Graph.from_networkx(club, label_column="club").class_names
            ['Mr. Hi', 'Officer']
        """
        from graphrobust.data.generation import generate

        return generate(graph, **options)


def _injected_ids(wanted: int, taken: set[str]) -> list[str]:
    names = (f"injected-{number}" for number in count(1))
    return list(islice((name for name in names if name not in taken), wanted))
