"""`attack`: set the budget, hide what the attacker may not know, run it and check its flips."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from graphrobust.attacks import attack_entry, reference
from graphrobust.attacks.aiming import aimed, metric_of, on_common_scale, restored
from graphrobust.attacks.entry import AttackEntry
from graphrobust.attacks.params import TRUE_LABELS
from graphrobust.attacks.proposal import NOTHING, proposer
from graphrobust.attacks.starts import checked_starts, describe, knowledge
from graphrobust.attacks.task import AttackTask, Injection, attacked_phase
from graphrobust.attacks.verify import verified
from graphrobust.compute.runtime import check_runtime
from graphrobust.data.pyg import as_graph
from graphrobust.graphs.graph import THREATS, UNLABELLED, AttackInfo, Graph, Perturbation, Threat
from graphrobust.graphs.views import visible_nodes
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike
from graphrobust.support.params import Ratio, Seed, checked
from graphrobust.support.routing import route_to

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)

BACKENDS = ("native", "deeprobust")

G = TypeVar("G", Graph, "Data")


def attack(
    graph: G,
    method: str | Callable[..., Any],
    *,
    ratio: float,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    backend: str = "native",
    victim: "TrainedModel | None" = None,
    start: "Graph | Data | Sequence[Graph | Data] | None" = None,
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> G:
    """Flip up to ⌊ratio · edges⌋ node pairs of a clean graph. A flip adds or removes an edge.

    Args:
        graph: The clean graph. A PyG `Data` in gives a `Data` out.
        method: An attack's name, 'file.py:function', or your own function.
        ratio: The budget, as a fraction of the edges. On a directed graph `random`, `dice` and
            `search` flip single arcs, and it is a fraction of those.
        threat: "evasion" or "poisoning". The default is the method's own.
        seed: A whole number that fixes the attack's random choices. The default is the graph's.
        params: The method's settings by name. Those left out keep their default.
        backend: "native" (the default) or "deeprobust".
        victim: A trained model to aim the attack at. By default an attack that needs a model
            trains a surrogate.
        start: One or more attacked versions of `graph`, within the budget, whose flips `search`
            goes on from. By default it starts from the clean graph.
        resume: A folder in which Metattack keeps its progress, to go on from there when called
            again. By default nothing is kept.
        device: "auto" (the default), "cpu" or "cuda".
        threads: The number of CPU threads. The default is torch's.

    Returns:
        The attacked graph. Its `perturbation` holds the flips and says how they were made.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
        >>> attacked = graphrobust.attack(graph, "dice", ratio=0.1)
        >>> len(attacked.perturbation.flips) == graph.num_edges // 10
        True
        >>> attacked.threat
        'evasion'
    """
    (attacked,) = attack_series(
        as_graph(graph),
        method,
        [ratio],
        threat=threat,
        seed=seed,
        params=params,
        backend=backend,
        victim=victim,
        start=start,
        resume=resume,
        device=device,
        threads=threads,
    )
    return attacked if isinstance(graph, Graph) else attacked.to_pyg()


def attack_series(
    graph: Graph,
    method: str | Callable[..., Any] | AttackEntry,
    ratios: Sequence[float],
    *,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    backend: str = "native",
    victim: "TrainedModel | None" = None,
    start: "Graph | Data | Sequence[Graph | Data] | None" = None,
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Iterator[Graph]:
    """One attacked graph for each ratio, each the same as `attack` alone would give.

    Each start must be within the largest budget. A smaller budget gets the starts that fit it.
    """
    entry = attack_entry(method)
    settings = entry.resolve(route_to(entry, params))
    ratios = _checked_ratios(ratios)
    seed = graph.seed if seed is None else checked("seed", seed, Seed)
    kind = cast(Threat, choose("threat", threat or entry.threat, THREATS))
    backend = choose("backend", backend, BACKENDS)
    if backend == "deeprobust":
        reference.check(entry, settings)
        settings = reference.as_run(entry, settings)
    check_runtime(device, threads)
    require_clean(graph)

    knows_labels = bool(entry.knows_test_labels or settings.get(TRUE_LABELS.name))
    knows_arcs = entry.knows_arcs and backend == "native"
    single_arcs = knows_arcs and graph.directed
    known = graph if knows_labels else _without_test_labels(graph)
    largest = AttackTask(
        graph=known,
        budget=budget_of(max(ratios), graph, single_arcs),
        threat=kind,
        nodes=_reachable(graph, kind),
        seed=seed,
        device=device,
        threads=threads,
        metric=metric_of(entry, settings, graph),
    )
    all_starts = checked_starts(start, entry, graph, largest)
    if victim is not None:
        entry.require_aimable(kind, backend)
        largest = aimed(largest, entry, graph, victim)
    elif entry.aim == "adaptive":
        raise InputError(f"{entry.name} is adaptive, so it needs a model. Name one with --victim.")
    reached = largest.victim.digest if largest.victim else None
    if graph.arcs is not None and not knows_arcs:
        log.info("%s flips node pairs of the simple undirected view of this graph.", entry.name)
    scaling = None
    if entry.built_in and entry.aim == "transfer" and not reached:
        largest, scaling = on_common_scale(largest)
    propose = proposer(entry, settings, backend, largest, resume)

    for ratio in ratios:
        budget = budget_of(ratio, graph, single_arcs)
        starts = [each for each in all_starts if len(each.flips) <= budget]
        task = replace(largest, budget=budget, starts=tuple(each.flips for each in starts))
        proposal = propose(task if entry.built_in else _own_copy(task)) if budget else NOTHING
        flips = verified(entry.name, proposal.proposed, task, single_arcs)
        info = AttackInfo(
            method=entry.name,
            threat=kind,
            ratio=ratio,
            budget=budget,
            seed=seed,
            params={**settings, "start": [*map(describe, starts)]} if starts else settings,
            backend=backend,
            aim="adaptive" if reached else entry.aim,
            knows_test_labels=knowledge(knows_labels, starts),
            seconds=proposal.seconds,
            victim=reached,
            possible=proposal.possible,
            levelled_off=proposal.levelled_off,
            simple_view=graph.arcs is not None and not knows_arcs,
            aimed_at=victim.digest if victim else None,
        )
        _note_unspent(info, len(flips), edge_count(graph, single_arcs))
        new_x = None
        if isinstance(proposal.proposed, Injection):
            new_x = restored(proposal.proposed.x, scaling, graph)
        injected = 0 if new_x is None else len(new_x)
        yield graph.perturbed(Perturbation(flips, info, injected, single_arcs), new_x)


def edge_count(graph: Graph, single_arcs: bool) -> int:
    """What a ratio is a fraction of: the undirected edges, or the arcs where a flip is one arc."""
    return len(graph.arcs.pairs) if single_arcs and graph.arcs else graph.num_edges


def budget_of(ratio: float, graph: Graph, single_arcs: bool = False) -> int:
    """⌊ratio · m⌋ for the ratio as written: in floating point 0.29 · 100 is below 29."""
    return math.floor(Fraction(repr(ratio)) * edge_count(graph, single_arcs))


def require_clean(graph: Graph) -> None:
    if graph.perturbation:
        raise InputError(
            f"This graph was already attacked, by {graph.perturbation.attack.method}. "
            "Attack the clean graph; for several strengths, list the ratios."
        )


def _checked_ratios(given: Sequence[float]) -> list[float]:
    ratios = [checked("ratio", ratio, Ratio) for ratio in given]
    if (most := max(ratios)) > 2:
        log.warning("A ratio is a fraction of the edges, so %g is %g%% of them.", most, 100 * most)
    return ratios


def _own_copy(task: AttackTask) -> AttackTask:
    """Whatever a user's code does to its task must reach neither the check nor the result."""
    victim = task.victim and replace(task.victim, weights=copy.deepcopy(task.victim.weights))
    return replace(task, graph=copy.deepcopy(task.graph), nodes=task.nodes.copy(), victim=victim)


def _note_unspent(info: AttackInfo, made: int, edges: int) -> None:
    if made < info.budget:
        level = logging.WARNING if made < 0.95 * info.budget else logging.INFO
        message = "%s at ratio %g made %d of %d flips."
        log.log(level, message, info.method, info.ratio, made, info.budget)
    elif info.ratio > 0 and not info.budget:
        log.warning("Ratio %g of %d edges is less than one flip.", info.ratio, edges)


def _without_test_labels(graph: Graph) -> Graph:
    known = np.concatenate([graph.split.train, graph.split.val])
    y = np.full_like(graph.y, UNLABELLED)
    y[known] = graph.y[known]
    return replace(graph, y=y)


def _reachable(graph: Graph, threat: Threat) -> np.ndarray:
    """The part of the graph that the attacked phase sees. Separate graphs are never joined."""
    nodes = visible_nodes(graph, attacked_phase(threat))
    if len(nodes) < graph.num_nodes:
        log.warning(
            "The split is inductive, so the flips stay among the %d nodes that %s sees. "
            "The ratio still counts all %d edges.",
            len(nodes),
            "testing" if threat == "evasion" else "training",
            graph.num_edges,
        )
    return nodes
