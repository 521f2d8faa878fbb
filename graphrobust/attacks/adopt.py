"""`adopt`: take on a perturbation that was made elsewhere."""

import logging
import math
import os
from pathlib import Path
from typing import cast

import numpy as np

from graphrobust.attacks.run import budget_of, require_clean
from graphrobust.data.published import local_or_published
from graphrobust.data.pyg import as_graph
from graphrobust.data.readers.perturbation import read_perturbation
from graphrobust.graphs.edges import contains, edge_keys, key_pairs
from graphrobust.graphs.graph import THREATS, AttackInfo, Graph, Perturbation, Threat
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike
from graphrobust.support.params import Ratio, checked

log = logging.getLogger(__name__)


def adopt(
    graph: Graph,
    file: PathLike,
    *,
    threat: str,
    method: str = "adopted",
    ratio: float | None = None,
    holds: str | None = None,
) -> Graph:
    """Apply to a clean graph an attack that was made elsewhere.

    Args:
        graph: The clean graph, with the node order and the split that the attack was made for.
        file: The path of a SciPy adjacency (.npz), an `edge_index` (.pt), or a list of pairs
            (a table or .npy). It may also name a published graph.
        threat: "evasion" or "poisoning".
        method: The attack's name in records. The default is "adopted".
        ratio: The budget that the attack had, as a fraction of the edges. A file with far fewer
            flips shows as unspent. The default is the share that the file really flips.
        holds: Whether a list of pairs is the "flips" or all "edges" of the attacked graph. By
            default a list is taken for flips, and refused if it could be either.

    Returns:
        The attacked graph.

    Example:
        >>> import numpy as np
        >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
        >>> np.save("flips.npy", [[0, 1], [2, 3], [4, 5]])
        >>> graphrobust.adopt(graph, "flips.npy", threat="evasion").perturbation.flips.tolist()
        [[0, 1], [2, 3], [4, 5]]
    """
    graph = as_graph(graph)
    require_clean(graph)
    if not isinstance(file, str | os.PathLike):
        raise InputError(
            f"A file's path is needed, not a {type(file).__name__}. Save the perturbation first."
        )
    kind = cast(Threat, choose("threat", threat, THREATS))
    path = local_or_published(file)
    flips, other_order = _read_flips(path, graph, holds)
    stated, budget = _ratio_and_budget(path, graph, len(flips), ratio)
    if kind == "poisoning" and not other_order:
        _check_split(path, graph, flips)
    info = AttackInfo(
        method=method.strip().lower(),
        threat=kind,
        ratio=stated,
        budget=budget,
        seed=graph.seed,
        params={"from": path.name},
        backend="adopted",
        aim=None,
        knows_test_labels=None,
        seconds=None,
        possible=min(budget, math.comb(graph.num_nodes, 2)),
    )
    return graph.perturbed(Perturbation(flips, info))


def _read_flips(path: Path, graph: Graph, holds: str | None) -> tuple[np.ndarray, bool]:
    """The flips, and whether the file seems to number the nodes in another order."""
    edges = edge_keys(graph.adjacency)
    keys, form = read_perturbation(path, graph)
    kept = contains(keys, edges).mean() if len(edges) else 0.0
    content = form if holds is None else choose("content", holds, ("edges", "flips"))
    if content is None and kept > 0.5:
        raise InputError(
            f"{path} lists {kept:.0%} of the graph's edges. Say whether it is the whole attacked "
            "graph or only the changes: --from-holds edges or --from-holds flips."
        )
    if content != "edges":
        return key_pairs(keys, graph.num_nodes), False
    if other_order := bool(kept < 0.1):
        message = "%s has only %.0f%% of the graph's edges. Its node order is probably another."
        log.warning(message, path.name, 100 * kept)
    return key_pairs(np.setxor1d(keys, edges, assume_unique=True), graph.num_nodes), other_order


def _ratio_and_budget(
    path: Path, graph: Graph, flips: int, ratio: float | None
) -> tuple[float, int]:
    actual = flips / max(graph.num_edges, 1)
    if not flips and ratio != 0:
        log.warning("%s changes no edge of the graph.", path.name)
    if ratio is None:  # an attack had one flip at least, so a file with none is unspent
        return actual, max(flips, 1)
    stated = checked("ratio", ratio, Ratio)
    budget = budget_of(stated, graph)
    if flips > budget:
        raise InputError(
            f"{path} has {flips:,} flips, a ratio of {actual:.4g}, but ratio {stated:g} allows "
            f"{budget:,}. Check the graph and its node order, or leave the ratio out."
        )
    return stated, budget


def _check_split(path: Path, graph: Graph, flips: np.ndarray) -> None:
    """Poisoning gathers on the training nodes. Flips that gather elsewhere suit another split."""
    if len(flips) < 30:
        return
    per_node = np.bincount(flips.ravel(), minlength=graph.num_nodes)
    degrees = np.diff(graph.adjacency.indptr)
    if_random = per_node.mean() * (1 + degrees / max(degrees.mean(), 1e-9)) / 2
    gathered = np.mean((per_node - if_random) ** 2 / if_random) > 2
    chance = 1 - (1 - len(graph.split.train) / graph.num_nodes) ** 2
    touching = np.isin(flips, graph.split.train).any(axis=1).mean()
    if gathered and touching < (1 + chance) / 2:
        log.warning(
            "%.0f%% of the flips in %s touch a training node, where chance gives %.0f%%. They were "
            "probably made for another split or node order, and will look harmless on this one.",
            100 * touching,
            path.name,
            100 * chance,
        )
