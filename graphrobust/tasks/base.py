"""The items that a model classifies, as training, attacks and scores see them in any task.

An item is the thing that has a label, such as a node. Items are numbered from 0, and both the split
and an attack's targets are sets of those numbers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from scipy import sparse

from graphrobust.data.graph import Graph
from graphrobust.graphs.items import NOUNS, ItemNodes
from graphrobust.graphs.split import Phase, Split
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.scores import are_probabilities

if TYPE_CHECKING:
    from torch import Tensor

Output = TypeVar("Output", np.ndarray, "Tensor")


@dataclass(frozen=True, eq=False)
class Items(ABC):
    """Some items with their labels, and how to read their scores from a model's output on a view.

    `nodes` are the positions in that view of the nodes that they depend on.
    """

    labels: np.ndarray
    nodes: np.ndarray

    @abstractmethod
    def scores(self, output: Output) -> Output:
        """A row for each item and a column for each class. A tensor keeps its gradient."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's `scores` for the items with these `numbers`, beside their `labels`.

    `not_finite` has the items for which it gave no number. Their scores are surely wrong ones.
    """

    numbers: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    not_finite: np.ndarray

    def among(self, numbers: np.ndarray) -> "Predictions":
        """Of these items only, in this order."""
        order = np.argsort(self.numbers, kind="stable")
        rows = order.take(np.searchsorted(self.numbers, numbers, sorter=order), mode="clip")
        assert np.array_equal(self.numbers[rows], numbers), "an item has no prediction"
        not_finite = np.intersect1d(self.not_finite, numbers)
        scores = self.scores[rows]
        # A few rows of logits may sum to 1 by chance. Shifted, they mean the same and cannot.
        if len(rows) and are_probabilities(scores) and not are_probabilities(self.scores):
            scores = scores - 2
        return Predictions(numbers, self.labels[rows], scores, not_finite)


@dataclass(frozen=True, eq=False)
class PredictionTask(ABC):
    """What is predicted on one graph. A task defines the abstract members, and the rest follows.

    `trainer` names the class that fits its models. `head` names a function `(entry, arguments,
    sizes)` that builds a built-in model for it, unless such a model serves as it is.
    """

    graph: Graph

    trainer: ClassVar[str] = "graphrobust.training.trainer:Trainer"
    head: ClassVar[str | None] = None

    @property
    def noun(self) -> str:
        """What messages call an item."""
        return NOUNS[self.graph.task]

    @property
    @abstractmethod
    def ids(self) -> list[str]:
        """The user's name for each item."""

    @property
    @abstractmethod
    def labels(self) -> np.ndarray:
        """Each item's class, or `UNLABELLED`."""

    @property
    @abstractmethod
    def split(self) -> Split:
        """The items for training, validation and testing."""

    @property
    @abstractmethod
    def nodes_by_item(self) -> sparse.csr_array:
        """Items × nodes, with a 1 where the item depends on the node."""

    @abstractmethod
    def shown(self, phase: Phase) -> np.ndarray:
        """The ascending items that can be scored on the phase's view, labelled or not."""

    @abstractmethod
    def items(self, phase: Phase, numbers: np.ndarray | None = None) -> Items:
        """These of the items that are `shown`, on the phase's view. By default the phase's own."""

    @property
    def scored(self) -> np.ndarray:
        """The items by which an attack is judged: its targets, or else all test items."""
        targets = self.graph.targets
        return targets if len(targets) else self.split["test"]

    @property
    def protected_pairs(self) -> np.ndarray:
        """The k × 2 pairs of nodes that no attack may flip, since they are what is scored."""
        return np.empty((0, 2), np.int64)

    def items_by_nodes(self, source: str, given: Any) -> np.ndarray | None:
        """The items that a user has named by their nodes. None if they go only by their ids."""
        return None

    @property
    def is_listed(self) -> np.ndarray:
        """For each item, whether its prediction means anything, and so belongs in a table."""
        return np.ones(len(self.labels), bool)

    @cached_property
    def degrees(self) -> np.ndarray:
        """For each item, the number of edges at its nodes."""
        return self.nodes_by_item @ np.diff(self.graph.adjacency.indptr)

    def nodes_of(self, numbers: np.ndarray) -> np.ndarray:
        """The nodes that these items depend on, item after item."""
        return self.nodes_by_item[numbers].indices

    def class_sizes(self, phase: Phase) -> np.ndarray:
        return np.bincount(self.labels[self.split[phase]], minlength=self.graph.num_classes)

    def rarest_class(self) -> int:
        """Among those that occur in the training set."""
        sizes = self.class_sizes("train")
        return int(np.where(sizes > 0, sizes, np.inf).argmin())


@dataclass(frozen=True, eq=False)
class RowItems(Items):
    """Items whose scores are these `rows` of the output."""

    rows: np.ndarray

    def scores(self, output: Output) -> Output:
        return output[self.rows]


class StatedItems(PredictionTask):
    """A task on the graph's own `items`. A model gives a row for each that its view has."""

    @property
    def stated(self) -> ItemNodes:
        assert self.graph.items
        return self.graph.items

    @property
    def ids(self) -> list[str]:
        return self.graph.names.items or [str(item) for item in range(self.stated.count)]

    @property
    def labels(self) -> np.ndarray:
        return self.graph.y

    @property
    def split(self) -> Split:
        return self.graph.split

    @cached_property
    def nodes_by_item(self) -> sparse.csr_array:
        return self.stated.matrix(self.graph.num_nodes)

    def shown(self, phase: Phase) -> np.ndarray:
        mask = np.zeros(self.graph.num_nodes, bool)
        mask[visible_nodes(self.graph, phase)] = True
        return self.stated.within(mask)

    def items(self, phase: Phase, numbers: np.ndarray | None = None) -> RowItems:
        numbers = self.split[phase] if numbers is None else numbers
        nodes = np.searchsorted(visible_nodes(self.graph, phase), self.nodes_of(numbers))
        return RowItems(self.labels[numbers], nodes, np.searchsorted(self.shown(phase), numbers))
