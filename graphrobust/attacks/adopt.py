"""`adopt`: take on a perturbation that was made elsewhere."""

import logging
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
    """`graph` with the perturbation in `file`: an adjacency, an `edge_index` or a list of flips.

    `method` and `ratio` are what its maker says that it is. `holds` says whether a list of pairs is the
    'flips' or all 'edges' of the attacked graph.
    """
    graph = as_graph(graph)
    require_clean(graph)
    if not isinstance(file, str | os.PathLike):
        raise InputError(
            f"A file's path is needed, not a {type(file).__name__}. Save the perturbation first."
        )
    kind = cast(Threat, choose("threat", threat, THREATS))
    path, edges = local_or_published(file), edge_keys(graph.adjacency)
    keys, form = read_perturbation(path, graph)
    kept = contains(keys, edges).mean() if len(edges) else 0.0
    if holds is None and form is None and kept > 0.5:
        raise InputError(
            f"{path} lists {kept:.0%} of the graph's edges. Say whether it is the whole attacked graph or only the "
            "changes: --from-holds edges or --from-holds flips."
        )
    whole = (form if holds is None else choose("content", holds, ("edges", "flips"))) == "edges"
    flips = key_pairs(
        np.setxor1d(keys, edges, assume_unique=True) if whole else keys, graph.num_nodes
    )
    actual = len(flips) / max(graph.num_edges, 1)
    stated = actual if ratio is None else checked("ratio", ratio, Ratio)
    budget = len(flips) if ratio is None else budget_of(stated, graph)
    if len(flips) > budget:
        raise InputError(
            f"{path} has {len(flips):,} flips, a ratio of {actual:.4g}, but ratio {stated:g} allows {budget:,}. "
            "Check the graph and its node order, or leave the ratio out."
        )
    if whole and kept < 0.1:
        log.warning(
            "%s has only %.0f%% of the graph's edges. Its node order is probably another.",
            path.name,
            100 * kept,
        )
    elif kind == "poisoning":
        _check_split(path, graph, flips)
    params = {"from": path.name}
    info = AttackInfo(
        method.strip().lower(),
        kind,
        stated,
        budget,
        graph.seed,
        params,
        "adopted",
        None,
        None,
        None,
    )
    return graph.perturbed(Perturbation(flips, info))


def _check_split(path: Path, graph: Graph, flips: np.ndarray) -> None:
    """Poisoning gathers on the training nodes. Flips that gather elsewhere were aimed at another split."""
    if len(flips) < 30:
        return
    per_node, degrees = (
        np.bincount(flips.ravel(), minlength=graph.num_nodes),
        np.diff(graph.adjacency.indptr),
    )
    blind = (
        per_node.mean() * (1 + degrees / max(degrees.mean(), 1e-9)) / 2
    )  # what random flips would give each node
    gathered = np.mean((per_node - blind) ** 2 / blind) > 2
    chance = 1 - (1 - len(graph.split.train) / graph.num_nodes) ** 2
    touching = np.isin(flips, graph.split.train).any(axis=1).mean()
    if gathered and touching < (1 + chance) / 2:
        log.warning(
            "%.0f%% of the flips in %s touch a training node, where chance gives %.0f%%. They were probably made "
            "for another split or node order, and will look harmless on this one.",
            100 * touching, path.name, 100 * chance,
        )  # fmt: skip
