"""How much a node's neighbourhood says about its label. Unlabelled nodes count at neither end."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from graphrobust.analysis.filter_spectra import compact, one_hot_labels, signed_homophily
from graphrobust.data.graph import Graph
from graphrobust.graphs.hops import Hops, hops_in, nodes_between, own_homophily
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import View, view
from graphrobust.support.options import HOPS

# Each has its lower end. The last is for nodes without a labelled neighbour.
BANDS = ("0-0.2", "0.2-0.4", "0.4-0.6", "0.6-0.8", "0.8-1", "none")


@dataclass(frozen=True)
class HopHomophily:
    """Homophily at one walk length. `gap` is test minus train, and None says no walk starts."""

    hops: int
    train: float | None
    test: float | None
    gap: float | None


@dataclass(frozen=True)
class HomophilyBand:
    """The test `nodes` whose own homophily lies in one `band`, and the accuracy on them."""

    band: str
    nodes: int
    accuracy: float


def accuracy_by_homophily(
    clean: Graph, nodes: np.ndarray, right: np.ndarray
) -> tuple[HomophilyBand, ...]:
    """By the clean graph, so that a band has the same nodes under every attack."""
    shares = own_homophily(clean)[nodes]
    bands = np.where(np.isnan(shares), len(BANDS) - 1, np.digitize(shares, [0.2, 0.4, 0.6, 0.8]))
    sizes, hits = np.bincount(bands), np.bincount(bands, right)
    return tuple(
        HomophilyBand(BANDS[k], int(sizes[k]), float(hits[k] / sizes[k]))
        for k in np.flatnonzero(sizes)
    )


def homophily_gaps(graph: Graph, hops: Iterable[int] = HOPS.default) -> tuple[HopHomophily, ...]:
    """Training nodes on the graph that training sees, and test nodes on that of testing."""
    lengths = [HOPS.check(length) for length in hops]
    if graph.items:  # no node has a label
        return ()
    longest = max(lengths, default=0)
    between = nodes_between(graph)
    in_training = walk_homophily(view(graph.for_training, "train"), longest, between)
    in_testing = walk_homophily(view(graph, "test"), longest, between)
    found = []
    for length in lengths:
        train = in_training[length - 1]
        test = in_testing[length - 1]
        gap = None if train is None or test is None else test - train
        found.append(HopHomophily(length, train, test, gap))
    return tuple(found)


def walk_homophily(seen: View, most_hops: int, between: int = 0) -> list[float | None]:
    """For k = 1, 2, …: the share of k-walks from the targets that end on their own label.

    The walks are non-backtracking, since plain ones would flatter even k by stepping out and back.
    """
    hops = hops_in(seen, between)
    degrees = hops.degrees[:, None]
    # walks[i, c] counts the walks from node i that end in class c; `shorter` is one step behind.
    walks = one_hot_labels(seen.y)
    shorter = None
    shares: list[float | None] = []
    for length in range(1, most_hops + 1):
        # A walk that goes on after stepping out and back has one neighbour fewer to step out to.
        ways_back = degrees if length <= 2 else degrees - 1
        longer = hops @ walks
        if shorter is not None:
            longer -= shorter * ways_back
        shorter, walks = walks, compact(longer)
        total = walks.sum(axis=1)[seen.targets].sum()
        to_own_label = walks[seen.targets, seen.labels].sum()
        shares.append(float(to_own_label / total) if total > 0 else None)
    return shares


def edge_homophily(
    hops: Hops | sparse.csr_array, y: np.ndarray
) -> tuple[float | None, float | None]:
    """The share of same-class hops, as it is and adjusted for what chance would give."""
    labelled = np.flatnonzero(y != UNLABELLED)
    reached = compact(hops @ one_hot_labels(y))
    degrees = reached.sum(axis=1)[labelled]
    if not degrees.sum():
        return None, None
    share = float(reached[labelled, y[labelled]].sum() / degrees.sum())
    degree_shares = np.bincount(y[labelled], degrees) / degrees.sum()
    chance = float(np.sum(degree_shares**2))
    adjusted = (share - chance) / (1 - chance) if chance < 1 else None
    return share, adjusted


def homophily_degrees(hops: Hops | sparse.csr_array, y: np.ndarray, most_hops: int) -> list[float]:
    """H_k = (1/n) Σ_ij (Pᵏ)_ij · (+1 for the same label, else −1), for k = 1, 2, …"""
    degrees = hops @ np.ones(len(y))
    scale = sparse.diags_array((degrees > 0) / np.sqrt(np.maximum(degrees, 1)))
    reached = one_hot_labels(y)
    found = []
    for _ in range(most_hops):
        reached = compact(scale @ (hops @ (scale @ reached)))
        found.append(signed_homophily(reached, y))
    return found
