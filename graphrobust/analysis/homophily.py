"""How much a node's neighbourhood says about its label. Unlabelled nodes count at neither end."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse

from graphrobust.analysis.spectrum import propagation, signed_homophily
from graphrobust.graphs.edges import edge_pairs
from graphrobust.graphs.graph import UNLABELLED, Graph
from graphrobust.graphs.views import View, view
from graphrobust.support.params import checked

DEFAULT_HOPS = (1, 2)
Hops = Annotated[int, Field(ge=1, le=16)]


@dataclass(frozen=True)
class HopHomophily:
    """`gap` is test minus train. A set from which no walk of this length starts has None."""

    hops: int
    train: float | None
    test: float | None
    gap: float | None


def homophily_gaps(graph: Graph, hops: Iterable[int] = DEFAULT_HOPS) -> tuple[HopHomophily, ...]:
    """Training nodes on the graph that training sees, and test nodes on the one that testing sees."""
    lengths = [checked("hops", k, Hops) for k in hops]
    train = walk_homophily(view(graph.for_training, "train"), max(lengths, default=0))
    test = walk_homophily(view(graph, "test"), max(lengths, default=0))
    shares = [(k, train[k - 1], test[k - 1]) for k in lengths]
    return tuple(
        HopHomophily(k, a, b, None if a is None or b is None else b - a) for k, a, b in shares
    )


def walk_homophily(seen: View, most_hops: int) -> list[float | None]:
    """For k = 1, 2, …: the share of non-backtracking k-walks from the targets that end on their own label.

    Plain walks would flatter even k by stepping out and back.
    """
    adjacency = seen.adjacency.astype(np.float64)
    degrees = np.diff(adjacency.indptr)[:, None]
    current = (seen.y[:, None] == np.arange(seen.y.max() + 1)).astype(np.float64)
    previous = np.zeros_like(current)
    shares: list[float | None] = []
    for k in range(1, most_hops + 1):
        previous, current = (
            current,
            adjacency @ current - (degrees if k <= 2 else degrees - 1) * previous,
        )
        walks = current[seen.targets].sum()
        shares.append(
            float(current[seen.targets, seen.labels].sum() / walks) if walks > 0 else None
        )
    return shares


def edge_homophily(adjacency: sparse.csr_array, y: np.ndarray) -> tuple[float | None, float | None]:
    """The share of same-class edges, and that share adjusted for what the classes' degrees give by chance."""
    ends = y[edge_pairs(adjacency)]
    ends = ends[(ends != UNLABELLED).all(axis=1)]
    if not len(ends):
        return None, None
    share = float(np.mean(ends[:, 0] == ends[:, 1]))
    chance = float(np.sum((np.bincount(ends.ravel()) / ends.size) ** 2))
    return share, (share - chance) / (1 - chance) if chance < 1 else None


def homophily_degrees(adjacency: sparse.csr_array, y: np.ndarray, most_hops: int) -> list[float]:
    """H_k = (1/n) Σ_ij (Pᵏ)_ij · (+1 for the same label, else −1), for k = 1, 2, …"""
    operator, reached = (
        propagation(adjacency),
        (y[:, None] == np.arange(y.max() + 1)).astype(np.float64),
    )
    found = []
    for _ in range(most_hops):
        reached = operator @ reached
        found.append(signed_homophily(reached, y))
    return found
