"""`attack`: set the budget, hide what the attacker may not know, run the method and check its flips."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import numpy as np
from pydantic import Field

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.verify import verified
from graphrobust.data.pyg import as_graph
from graphrobust.errors import InputError, choose
from graphrobust.graph import THREATS, UNLABELLED, AttackInfo, Graph, Perturbation, Threat
from graphrobust.params import Seed, checked
from graphrobust.runtime import check_runtime
from graphrobust.views import visible_nodes

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

G = TypeVar("G", Graph, "Data")
Ratio = Annotated[float, Field(ge=0, le=1000)]


def attack(
    graph: G,
    method: str,
    *,
    ratio: float,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> G:
    """The graph with up to ⌊ratio · edges⌋ edges flipped. A PyG `Data` in gives a `Data` out.

    `threat` defaults to the method's own, and `seed` to the graph's.
    """
    (attacked,) = attack_series(
        as_graph(graph),
        method,
        [ratio],
        threat=threat,
        seed=seed,
        params=params,
        device=device,
        threads=threads,
    )
    return attacked if isinstance(graph, Graph) else attacked.to_pyg()


def attack_series(
    graph: Graph,
    method: str,
    ratios: Sequence[float],
    *,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Iterator[Graph]:
    """One attacked graph for each ratio, each the same as `attack` alone would give."""
    entry = ATTACKS[method]
    settings = entry.resolve(params)
    ratios = [checked("ratio", ratio, Ratio) for ratio in ratios]
    seed = graph.seed if seed is None else checked("seed", seed, Seed)
    kind = cast(Threat, choose("threat", threat or entry.threat, THREATS))
    check_runtime(device, threads)
    require_clean(graph)
    known = graph if entry.knows_test_labels else _without_test_labels(graph)
    nodes = _reachable(graph, kind)
    propose = entry.load()
    for ratio in ratios:
        task = AttackTask(known, budget_of(ratio, graph), kind, nodes, seed, device)
        started = time.perf_counter()
        flips = verified(entry.name, propose(task, **settings), task)
        seconds = time.perf_counter() - started
        if len(flips) < task.budget:
            log.warning(
                "%s at ratio %g made %d of %d flips: no other is left.",
                entry.name,
                ratio,
                len(flips),
                task.budget,
            )
        elif ratio > 0 and not task.budget:
            log.warning("Ratio %g of %d edges is less than one flip.", ratio, graph.num_edges)
        info = AttackInfo(
            entry.name,
            kind,
            ratio,
            task.budget,
            seed,
            settings,
            "native",
            entry.aim,
            entry.knows_test_labels,
            seconds,
        )
        yield graph.perturbed(Perturbation(flips, info))


def budget_of(ratio: float, graph: Graph) -> int:
    """⌊ratio · m⌋ for the ratio as written: in floating point 0.29 · 100 is below 29."""
    return math.floor(Fraction(repr(ratio)) * graph.num_edges)


def require_clean(graph: Graph) -> None:
    if graph.perturbation:
        raise InputError(
            f"This graph was already attacked, by {graph.perturbation.attack.method}. Attack the clean graph; "
            "for several strengths, list the ratios."
        )


def _without_test_labels(graph: Graph) -> Graph:
    known = np.concatenate([graph.split.train, graph.split.val])
    y = np.full_like(graph.y, UNLABELLED)
    y[known] = graph.y[known]
    return replace(graph, y=y)


def _reachable(graph: Graph, threat: Threat) -> np.ndarray:
    """The part of the graph that the attacked phase sees, so that separate graphs are never joined."""
    nodes = visible_nodes(graph, "test" if threat == "evasion" else "train")
    if len(nodes) < graph.num_nodes:
        log.warning(
            "The split is inductive, so the flips stay among the %d nodes that %s sees. The ratio still "
            "counts all %d edges.",
            len(nodes),
            "testing" if threat == "evasion" else "training",
            graph.num_edges,
        )
    return nodes
