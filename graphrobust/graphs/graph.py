"""The vocabulary: a graph, its split, where it came from and what an attack did to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from graphrobust.graphs.edges import contains, edge_keys, pair_keys, toggle
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.params import DEFAULT_SEED

if TYPE_CHECKING:
    from torch_geometric.data import Data

Features = Any  # a float32 csr_array or ndarray
Phase = Literal["train", "val", "test"]
Threat = Literal["evasion", "poisoning"]
PHASES: tuple[Phase, ...] = ("train", "val", "test")
THREATS: tuple[Threat, ...] = ("evasion", "poisoning")
UNLABELLED = -1

# Digests hash the stored form, so a change of this figure would orphan existing checkpoints.
_SPARSE_UP_TO = 0.2


def as_features(x: Any) -> Features:
    """Features in their one form: CSR if mostly zero, else dense, however they came."""
    if sparse.issparse(x):
        x = sparse.csr_array(x, dtype=np.float32, copy=True)
        x.sum_duplicates()
        x.eliminate_zeros()
        return x if x.nnz <= _SPARSE_UP_TO * x.shape[0] * x.shape[1] else x.toarray()
    x = np.ascontiguousarray(x, dtype=np.float32)
    return sparse.csr_array(x) if np.count_nonzero(x) <= _SPARSE_UP_TO * x.size else x


@dataclass(frozen=True, eq=False)
class Split:
    """Node indices. Under an inductive split each phase is kept from seeing the later phases' nodes."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    inductive: bool = False

    def __getitem__(self, phase: Phase) -> np.ndarray:
        """The phase's nodes in ascending order, so that no result depends on how they were listed."""
        return np.sort(getattr(self, phase))

    def check(self, y: np.ndarray, source: str, ids: Sequence[str] | None = None) -> None:
        def first(nodes: np.ndarray) -> str:
            return f"'{ids[nodes[0]]}'" if ids else str(nodes[0])

        owner = np.full(len(y), -1)
        for number, phase in enumerate(PHASES):
            nodes = self[phase]
            if not len(nodes):
                raise InputError(
                    f"{source}: the {phase} set is empty. Give each of the three sets a node."
                )
            if nodes[0] < 0 or nodes[-1] >= len(y):
                raise InputError(f"{source}: the {phase} set has a node outside 0 to {len(y) - 1}.")
            if len(twice := nodes[1:][nodes[1:] == nodes[:-1]]):
                raise InputError(
                    f"{source}: the {phase} set lists node {first(twice)} twice. Remove one."
                )
            if len(shared := nodes[owner[nodes] >= 0]):
                raise InputError(
                    f"{source}: node {first(shared)} is in both the {PHASES[owner[shared[0]]]} and the {phase} "
                    "set. Put each node in one set at most."
                )
            if len(blank := nodes[y[nodes] == UNLABELLED]):
                raise InputError(
                    f"{source}: node {first(blank)} is in the {phase} set but has no label. "
                    "Label it, or take it out of the split."
                )
            owner[nodes] = number


@dataclass(frozen=True)
class Names:
    """The user's own words for the nodes, classes and features. Where there are none, numbers stand in."""

    nodes: list[str] | None = None
    classes: list[str] | None = None
    features: list[str] | None = None


@dataclass(frozen=True)
class Origin:
    """How the clean graph was made. `default_graph` marks one that `attack` chose for want of a name."""

    dataset: str
    seed: int = DEFAULT_SEED
    settings: dict[str, Any] = field(default_factory=dict)
    default_graph: bool = False


@dataclass(frozen=True)
class AttackInfo:
    """What an attack was asked to do and what it knew. None stands for not known.

    `victim` is the digest of the checkpoint that an adaptive attack was aimed at. `possible`
    counts the flips of the budget that the graph had room for. `levelled_off` says whether a
    search had stopped gaining.
    """

    method: str
    threat: Threat
    ratio: float
    budget: int
    seed: int
    params: dict[str, Any]
    backend: str
    aim: Literal["blind", "transfer", "adaptive"] | None
    knows_test_labels: bool | None
    seconds: float | None
    victim: str | None = None
    possible: int | None = None
    levelled_off: bool | None = None


@dataclass(frozen=True, eq=False)
class Perturbation:
    """`flips` is k × 2 with i < j: each pair that the attack added or removed. It made the last `injected` nodes."""

    flips: np.ndarray
    attack: AttackInfo
    injected: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An undirected graph with features, labels and a split. Treat its arrays as read-only.

    `adjacency` is symmetric, 0/1 and loop-free. On an attacked graph it is the perturbed one.
    """

    adjacency: sparse.csr_array
    x: Features
    y: np.ndarray
    num_classes: int
    split: Split
    origin: Origin
    perturbation: Perturbation | None = None
    names: Names = Names()

    @property
    def node_ids(self) -> list[str]:
        return self.names.nodes or [str(node) for node in range(self.num_nodes)]

    @property
    def class_names(self) -> list[str]:
        return self.names.classes or [str(label) for label in range(self.num_classes)]

    @cached_property
    def inputs(self) -> Features:
        """What a model is given: the features, or for want of any a one-hot row for each node."""
        return (
            self.x
            if self.num_features
            else sparse.eye_array(self.num_nodes, dtype=np.float32, format="csr")
        )

    @property
    def num_nodes(self) -> int:
        return int(self.adjacency.shape[0])

    @property
    def num_edges(self) -> int:
        return int(self.adjacency.nnz) // 2

    @property
    def num_features(self) -> int:
        return int(self.x.shape[1])

    @property
    def threat(self) -> Threat | None:
        return self.perturbation.attack.threat if self.perturbation else None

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
        assert self.perturbation
        restored = replace(
            self, adjacency=toggle(self.adjacency, self.perturbation.flips), perturbation=None
        )
        if not self.perturbation.injected:
            return restored
        own = slice(self.num_nodes - self.perturbation.injected)
        names = replace(self.names, nodes=self.names.nodes and self.names.nodes[own])
        x, adjacency = as_features(self.x[own]), restored.adjacency[own, own]
        return replace(restored, adjacency=adjacency, x=x, y=self.y[own], names=names)

    @property
    def for_training(self) -> "Graph":
        """The graph that a model is fitted on: an evasion attack comes after training."""
        return self.clean if self.threat == "evasion" else self

    @cached_property
    def digest(self) -> str:
        """Of the edges, features, labels and split, as they are now."""
        sets = [self.split[phase] for phase in PHASES]
        return digest(self.adjacency, self.x, self.y, *sets, self.split.inductive)

    @cached_property
    def added(self) -> np.ndarray:
        """For each flip, whether it added an edge."""
        flips = self.perturbation.flips if self.perturbation else np.empty((0, 2), np.int64)
        return contains(edge_keys(self.adjacency), pair_keys(flips, self.num_nodes))

    def with_nodes(self, x: np.ndarray) -> "Graph":
        """With a new node, unlabelled and isolated, for each row of features."""
        adjacency, ids = self.adjacency.copy(), self.names.nodes
        adjacency.resize((self.num_nodes + len(x),) * 2)
        if ids:
            taken = set(ids)
            ids = [
                *ids,
                *islice((name for k in count(1) if (name := f"injected-{k}") not in taken), len(x)),
            ]
        return replace(
            self,
            adjacency=adjacency,
            x=as_features(
                sparse.vstack([self.x, x]) if sparse.issparse(self.x) else np.vstack([self.x, x])
            ),
            y=np.concatenate([self.y, np.full(len(x), UNLABELLED, self.y.dtype)]),
            names=replace(self.names, nodes=ids),
        )

    def perturbed(
        self, perturbation: Perturbation, injected_x: np.ndarray | None = None
    ) -> "Graph":
        grown = self if injected_x is None else self.with_nodes(injected_x)
        attacked = replace(
            grown, adjacency=toggle(grown.adjacency, perturbation.flips), perturbation=perturbation
        )
        attacked.__dict__["_restored"] = self
        return attacked

    def __repr__(self) -> str:
        attack = self.perturbation.attack if self.perturbation else None
        state = f"{attack.method} {attack.ratio:g} {attack.threat}" if attack else "clean"
        return f"<Graph {self.origin.dataset}: {self.num_nodes} nodes, {self.num_edges} edges, {state}>"

    # The formats are built on Graph, so these conveniences import them late.

    def save(self, path: PathLike) -> None:
        from graphrobust.data.graph_file import save_graph

        save_graph(self, path)

    def to_pyg(self) -> "Data":
        from graphrobust.data.pyg import to_pyg

        return to_pyg(self)

    @staticmethod
    def from_pyg(data: "Data") -> "Graph":
        """Uses the masks of `data` as the split; without masks, draws a 10/10/80 one."""
        from graphrobust.data.pyg import from_pyg

        return from_pyg(data)

    @staticmethod
    def from_scipy(adjacency: Any, x: Any, y: Any, **options: Any) -> "Graph":
        """From an n × n matrix, features (or None) and class numbers. `options` are those of `generate`."""
        from graphrobust.data.generation import generate
        from graphrobust.data.raw import assemble

        entries = sparse.coo_array(adjacency)
        if entries.shape != (len(y), len(y)):
            raise InputError(
                f"The adjacency has shape {entries.shape}, but there are {len(y)} labels."
            )
        return generate(assemble("The arrays", entries.coords, x, y, entries.data), **options)

    @staticmethod
    def from_networkx(graph: Any, **options: Any) -> "Graph":
        """Labels, sets and features are the nodes' attributes. `options` are those of `generate`."""
        from graphrobust.data.generation import generate

        return generate(graph, **options)
