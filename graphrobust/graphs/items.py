"""What is classified, where that is not the nodes: whole graphs, or pairs of nodes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from graphrobust.support.errors import NotApplicableError

TaskName = Literal["node", "graph", "link", "edge"]
TASKS: tuple[TaskName, ...] = get_args(TaskName)
PAIR_TASKS: tuple[TaskName, ...] = ("link", "edge")
TITLES: dict[str, str] = {
    "node": "node classification",
    "graph": "graph classification",
    "link": "link prediction",
    "edge": "edge classification",
}
NOUNS: dict[str, str] = {"node": "node", "graph": "graph", "link": "pair", "edge": "edge"}

OWN_VALUES = "values"  # in the `extra` of labelled edges: each one's kept weight and features


@dataclass(frozen=True, eq=False)
class ItemNodes:
    """The nodes of each item of a task: those of item i are `nodes[starts[i] : starts[i + 1]]`.

    A graph that has these has a label in `y` for each item, and its split is of items. `extra` has
    any further arrays of the task, none of which holds node numbers. They are stored with it.
    """

    task: TaskName
    starts: np.ndarray
    nodes: np.ndarray
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)

    @staticmethod
    def of_pairs(task: TaskName, pairs: np.ndarray, **extra: np.ndarray) -> "ItemNodes":
        return ItemNodes(task, np.arange(0, pairs.size + 1, 2), pairs.ravel(), extra)

    @staticmethod
    def of_graphs(sizes: np.ndarray) -> "ItemNodes":
        """Of graphs with these numbers of nodes, numbered one graph after another."""
        starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        return ItemNodes("graph", starts, np.arange(starts[-1]))

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def pairs(self) -> np.ndarray:
        """k × 2, where each item has two nodes."""
        return self.nodes.reshape(self.count, 2)

    @cached_property
    def batch(self) -> np.ndarray:
        """The item of each node, where every node is in exactly one, as PyG's `batch` has it."""
        owners = np.empty(len(self.nodes), np.int64)
        owners[self.nodes] = np.repeat(np.arange(self.count), self.sizes)
        return owners

    @property
    def content(self) -> list[Any]:
        """What a digest covers."""
        extra = [part for name in sorted(self.extra) for part in (name, self.extra[name])]
        return [self.task, self.starts, self.nodes, *extra]

    def matrix(self, num_nodes: int) -> sparse.csr_array:
        """Items × nodes, with a 1 where the item has the node."""
        ones = np.ones(len(self.nodes), np.int64)
        return sparse.csr_array((ones, self.nodes, self.starts), shape=(self.count, num_nodes))

    def only(self, numbers: np.ndarray) -> "ItemNodes":
        """These items, in this order."""
        sizes = self.sizes[numbers]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(self.starts[numbers] - starts[:-1], sizes) + np.arange(starts[-1])
        own = {name: rows[numbers] for name, rows in self.extra.items() if name == OWN_VALUES}
        return replace(self, starts=starts, nodes=self.nodes[places], extra={**self.extra, **own})

    def within(self, shown: np.ndarray) -> np.ndarray:
        """The ascending items all of whose nodes a mask marks."""
        return np.flatnonzero(np.logical_and.reduceat(shown[self.nodes], self.starts[:-1]))

    def among(self, shown: np.ndarray) -> "ItemNodes":
        """Those `within` a mask, on the subgraph of its nodes."""
        return self.only(self.within(shown)).renumbered(np.cumsum(shown) - 1)

    def renumbered(self, position: np.ndarray) -> "ItemNodes":
        return replace(self, nodes=position[self.nodes])


def require_task(name: str, serves: Collection[str], task: str, able: Collection[str] = ()) -> None:
    """Refuse a method by `name` unless it `serves` the task. `able` are some that do."""
    if task not in serves:
        remedy = f" Use {', '.join(able)}." if able else ""
        raise NotApplicableError(f"{name} does not apply to {TITLES[task]}.{remedy}")
