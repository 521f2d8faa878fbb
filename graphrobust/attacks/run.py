"""`attack`: set the budget, hide what the attacker may not know, run the method and check its flips."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from graphrobust.attacks import ATTACKS, TRUE_LABELS, AttackEntry, attack_entry, reference
from graphrobust.attacks.greedy import GreedyRun
from graphrobust.attacks.task import AttackTask, Injection, attacked_phase
from graphrobust.attacks.verify import verified
from graphrobust.compute.runtime import check_runtime
from graphrobust.data.pyg import as_graph
from graphrobust.graphs.graph import THREATS, UNLABELLED, AttackInfo, Graph, Perturbation, Threat
from graphrobust.graphs.views import visible_nodes
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike
from graphrobust.support.params import Ratio, Seed, checked
from graphrobust.support.version import __version__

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
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> G:
    """The graph with up to ⌊ratio · edges⌋ edges flipped. A PyG `Data` in gives a `Data` out.

    `method` is a name, or the user's own function.
    `threat` defaults to the method's own, and `seed` to the graph's. With a `victim` the attack is aimed at that
    model itself. Metattack keeps its progress in the folder `resume`, and goes on from there when called again.
    """
    (attacked,) = attack_series(
        as_graph(graph), method, [ratio],
        threat=threat, seed=seed, params=params, backend=backend, victim=victim, resume=resume,
        device=device, threads=threads,
    )  # fmt: skip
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
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Iterator[Graph]:
    """One attacked graph for each ratio, each the same as `attack` alone would give."""
    entry = attack_entry(method)
    settings = entry.resolve(params)
    ratios = [checked("ratio", ratio, Ratio) for ratio in ratios]
    seed = graph.seed if seed is None else checked("seed", seed, Seed)
    kind = cast(Threat, choose("threat", threat or entry.threat, THREATS))
    backend = choose("backend", backend, BACKENDS)
    check_runtime(device, threads)
    require_clean(graph)
    knows = entry.knows_test_labels or settings.get(TRUE_LABELS.name, False)
    budgets = [budget_of(ratio, graph) for ratio in ratios]
    known = graph if knows else _without_test_labels(graph)
    if (
        entry.name not in ATTACKS.builtin
    ):  # whatever a user's code does to it must not reach the result
        known = copy.deepcopy(known)
    if max(ratios) > 2:
        log.warning(
            "A ratio is a fraction of the edges, so %g is %g%% of them.",
            max(ratios),
            100 * max(ratios),
        )
    largest = AttackTask(known, max(budgets), kind, _reachable(graph, kind), seed, device, threads)
    if victim is not None:
        entry.require_aimable(kind, backend)
        largest = _aimed(largest, entry, graph, victim)
    aim: Any = "adaptive" if largest.victim else entry.aim
    aimed_at = largest.victim.digest if largest.victim else None
    propose = _proposer(entry, settings, backend, largest, resume)
    for ratio, budget in zip(ratios, budgets, strict=True):
        task = replace(largest, budget=budget)
        proposed, seconds = propose(task) if budget else ([], 0.0)
        flips = verified(entry.name, proposed, task)
        if len(flips) < budget:
            level = (
                logging.WARNING if len(flips) < 0.95 * budget else logging.INFO
            )  # rounding leaves a little
            log.log(
                level, "%s at ratio %g made %d of %d flips.", entry.name, ratio, len(flips), budget
            )
        elif ratio > 0 and not budget:
            log.warning("Ratio %g of %d edges is less than one flip.", ratio, graph.num_edges)
        info = AttackInfo(
            entry.name, kind, ratio, budget, seed, settings, backend, aim, knows, seconds, aimed_at
        )
        new_x = proposed.x if isinstance(proposed, Injection) else None
        yield graph.perturbed(Perturbation(flips, info, 0 if new_x is None else len(new_x)), new_x)


def _aimed(
    task: AttackTask, entry: AttackEntry, graph: Graph, victim: "TrainedModel"
) -> AttackTask:
    from graphrobust.attacks.gradient.probe import edge_gradient_size
    from graphrobust.training.checkpoint import as_trained

    as_trained(victim).model_entry().require_threat("evasion")
    victim.require_match(graph)
    aimed = replace(task, victim=victim)
    if entry.injects or edge_gradient_size(aimed) is not None:
        return aimed
    log.warning(
        "%s gives no gradient for the edges, so the attacks on it are transferred from a GCN. "
        "A model that uses the graph needs a differentiable edge_weight to be attacked directly.",
        victim.info.model,
    )
    return task


def _proposer(
    entry: AttackEntry,
    settings: dict[str, Any],
    backend: str,
    largest: AttackTask,
    resume: PathLike | None,
) -> Callable[[AttackTask], tuple[Any, float]]:
    """A function from a task to its flips and the seconds that they took."""
    own = {name: value for name, value in settings.items() if name != TRUE_LABELS.name}
    if backend == "deeprobust":
        reference.check(entry, settings)
    method = partial(
        entry.load() if backend == "native" else partial(reference.propose, entry.name), **own
    )
    if entry.greedy and backend == "native":
        conditions = (largest.threat, largest.seed, largest.device, largest.threads, __version__)
        name = digest(largest.graph.digest, entry.name, settings, *conditions)
        run = GreedyRun(entry.name, None if resume is None else Path(resume) / f"{name}.npz")
        run.extend(largest, method)
        return lambda task: run.first(task.budget)

    def timed(task: AttackTask) -> tuple[Any, float]:
        started = time.perf_counter()
        return method(task), time.perf_counter() - started

    return timed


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
    nodes = visible_nodes(graph, attacked_phase(threat))
    if len(nodes) < graph.num_nodes:
        log.warning(
            "The split is inductive, so the flips stay among the %d nodes that %s sees. The ratio still "
            "counts all %d edges.",
            len(nodes),
            "testing" if threat == "evasion" else "training",
            graph.num_edges,
        )
    return nodes
