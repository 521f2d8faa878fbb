"""`adopt`: take on a perturbation that was made elsewhere."""

import logging
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from graphrobust.attacks.allowed_changes import budget_of, edge_count, total_budget
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.relations import no_flips
from graphrobust.attacks.run import require_clean
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.attacks.task import AttackTask
from graphrobust.data.download import local_or_published
from graphrobust.data.graph import Graph, as_graph
from graphrobust.data.readers.flips_file import Flips, read_flips
from graphrobust.data.readers.label_changes import read_label_changes, refuse_changed_labels
from graphrobust.data.readers.split_file import read_split
from graphrobust.graphs.items import require_task
from graphrobust.graphs.perturbation import THREATS, AttackInfo, Perturbation
from graphrobust.graphs.threat_model import ThreatModel, checked_words, threat_under
from graphrobust.support.errors import InputError, choose
from graphrobust.support.files import PathLike
from graphrobust.support.options import RATIO, Threat

log = logging.getLogger(__name__)

_PRO_GNN_NETTACK = re.compile(r"(.+)_nettack_adj_(\d+)(?:\.0)?\.npz")


def adopt(
    graph: Graph,
    file: PathLike,
    *,
    threat: str,
    method: str = "adopted",
    ratio: float | None = None,
    holds: str | None = None,
    **threat_model: Any,
) -> Graph:
    """Apply to a clean graph an attack that was made elsewhere.

    Args:
        graph: The clean graph, with the node order and the split that the attack was made for.
        file: The path of a matrix (.npz, .npy, .mtx or .mat), an `edge_index` (.pt), a list of
            pairs (a table or .npy), or a file such as GraphML. It may also name a published graph.
            On a directed graph each pair is one arc, unless the file is a symmetric adjacency.
            A graph with types needs a table with the columns source, target and relation. With a
            `label_budget` it has labels: a table with the columns id and label, or a .npy with
            each node's class number.
        threat: "evasion" or "poisoning".
        method: The attack's name in records. The default is "adopted".
        ratio: The budget that the attack had, as a fraction of the edges. A file with far fewer
            flips shows as unspent. The default is what the threat model allows, or else the share
            that the file really flips.
        holds: Whether the file has the "flips" or all "edges" of the attacked graph. By default a
            list is taken for flips and a matrix or an `edge_index` for the graph, and each is
            refused if it could be the other.
        **threat_model: Those of `attack`, such as `target_nodes`, which are then scored on this
            one graph, or `controlled`, which the flips must obey. Pro-GNN's Nettack graphs get
            the targets in the `*_nettacked_nodes.json` beside them.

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
    if graph.task == "graph":
        require_task(
            "Adopting an attack with --from", (), graph.task, ["an attack function of your own"]
        )
    if not isinstance(file, str | os.PathLike):
        raise InputError(
            f"A file's path is needed, not a {type(file).__name__}. Save the perturbation first."
        )
    kind = cast(Threat, choose("threat", threat, THREATS))
    path = local_or_published(file)
    if threat_model.get("label_budget") is not None:
        others = {"ratio": ratio, "holds": holds, **checked_words(threat_model)}
        return _with_labels(graph, path, method, kind, others)
    refuse_changed_labels(path, graph)
    read = read_flips(path, graph, holds)
    rows, single_arcs, other_order = read
    flips, relations = rows[:, :2], rows[:, 2] if graph.schema else None
    allowed = _threat_model(path, graph, threat_model, has_ratio=ratio is not None)
    stated, budget = _ratio_and_budget(path, graph, read, ratio, allowed)
    # Flips that are aimed at targets gather there, and not on the training nodes.
    if allowed.targets:
        _check_targets(path, flips, allowed)
    elif kind == "poisoning" and not (other_order or _PRO_GNN_NETTACK.fullmatch(path.name)):
        _check_split(path, graph, flips)
    info = replace(
        _described(graph, path, method, kind),
        ratio=stated,
        budget=budget,
        possible=min(budget, math.comb(graph.num_nodes, 2) * (1 + single_arcs)),
        simple_view=graph.arcs is not None and not single_arcs,
        threat_model=allowed,
    )
    done = Perturbation(flips, info, single_arcs=single_arcs, relations=relations)
    task = AttackTask(graph, budget, kind, np.arange(graph.num_nodes), graph.seed)
    task = replace(task, threat_model=allowed)
    task.rules.require_obeyed(str(path), done)
    done = _with_values(path, done, task)
    if allowed.limits and allowed.flips_per_target is None:
        possible = task.possible_flips(rows, single_arcs)
        done = replace(done, attack=replace(info, possible=possible))
    return graph.perturbed(done)


def _described(graph: Graph, path: Path, method: str, threat: Threat) -> AttackInfo:
    """With no budget for flips. What the attack knew is not known."""
    name, params = method.strip().lower(), {"from": path.name}
    return AttackInfo(name, threat, None, 0, graph.seed, params, "adopted", None, None, None)


def _with_labels(
    graph: Graph, path: Path, method: str, threat: Threat, given: dict[str, Any]
) -> Graph:
    words = {word: value for word, value in given.items() if value is not None}
    threat_under(words, threat, threat)
    if words.keys() - {"label_budget", "controlled", "target_nodes", "joint"}:
        raise InputError(
            "With --label-budget the file has labels, and no flips. Beside it give only "
            "--controlled or --target-nodes."
        )
    allowed = threat_model_for(graph, {**words, "joint": "target_nodes" in words})
    nodes, labels = read_label_changes(path, graph)
    if fault := LabelRules(allowed, graph).fault(nodes, labels):
        raise InputError(
            f"{path} has {fault}. Check the graph and its split, and give the threat model that "
            "it was made under."
        )
    info = replace(_described(graph, path, method, threat), threat_model=allowed)
    changes = np.column_stack([nodes, graph.y[nodes], labels])
    return graph.perturbed(Perturbation(no_flips(graph), info, label_changes=changes))


def _with_values(path: Path, done: Perturbation, task: AttackTask) -> Perturbation:
    """Only the flips are read, so what their edges carry has to be stated."""
    graph, rules = task.graph, task.value_rules
    if rules and rules.has_choice:
        raise InputError(
            "Only flips can be adopted, so --edge-values can leave no column free. Add typical."
        )
    if rules:
        return replace(done, values=rules.default(done.rows))
    if graph.arcs and graph.arcs.value_names and not graph.has(done.rows, done.single_arcs).all():
        log.warning(
            "The edges that %s adds get a typical edge's weight and features, whatever the file "
            "gives them. To state others, use --edge-values typical,NAME=VALUE.",
            path.name,
        )
    return done


def published_targets(path: Path) -> Path | None:
    """The list of targets that `adopt` reads beside one of Pro-GNN's Nettack graphs."""
    published = _PRO_GNN_NETTACK.fullmatch(path.name)
    return listed if published and (listed := _beside(path, published)).is_file() else None


def _beside(path: Path, published: re.Match[str]) -> Path:
    return path.with_name(f"{published[1]}_nettacked_nodes.json")


def _threat_model(path: Path, graph: Graph, given: dict[str, Any], has_ratio: bool) -> ThreatModel:
    if published := _PRO_GNN_NETTACK.fullmatch(path.name):
        listed = _beside(path, published)
        if listed.is_file():
            _check_published_split(listed, graph)
        if given.get("target_nodes") is None and listed.is_file():
            per_target = None if has_ratio else int(published[2])
            given = {"flips_per_target": per_target, **checked_words(given), "target_nodes": listed}
        elif given.get("target_nodes") is None:
            raise InputError(
                f"{path.name} is an attack on a few targets, which all test nodes would hide. "
                f"Put {listed.name} beside it, or give --target-nodes."
            )
    words = checked_words(given)
    if "feature_budget" in words:
        raise InputError("Only edges can be adopted. Leave out --feature-budget.")
    if "new_nodes" in words:
        raise InputError("Only edges can be adopted. Leave out --new-nodes.")
    if has_ratio and "flips_per_target" in words:
        raise InputError("--ratio and --flips-per-target each state the budget. Give one.")
    return threat_model_for(graph, {**words, "joint": "target_nodes" in words})


def _check_published_split(listed: Path, graph: Graph) -> None:
    try:
        published = read_split(listed, graph.num_nodes, None).sets
    except InputError:  # a list of targets need not hold a split
        return
    if set(published.train) != set(graph.split.train):
        log.warning(
            "The attack was made for another split, and may look harmless on this one. "
            "Generate the graph with --split %s.",
            listed,
        )


def _check_targets(path: Path, flips: np.ndarray, threat_model: ThreatModel) -> None:
    touched = np.isin(threat_model.targets, flips)
    if len(flips) and not touched.any():
        log.warning("No flip in %s touches a target. Are these the attack's targets?", path.name)
    elif len(flips) and threat_model.flips_per_target and touched.mean() < 0.9:
        message = "%d of the %d targets have no flip in %s. Are these the attack's targets?"
        log.warning(message, np.sum(~touched), len(touched), path.name)


def _ratio_and_budget(
    path: Path, graph: Graph, read: Flips, ratio: float | None, threat_model: ThreatModel
) -> tuple[float | None, int]:
    flips = len(read.pairs)
    actual = flips / max(edge_count(graph, read.single_arcs), 1)
    if not flips and ratio != 0:
        log.warning("%s changes no edge of the graph.", path.name)
    if threat_model.flips_per_target is not None:
        budget = total_budget(None, threat_model, graph)
        if flips > budget:
            raise InputError(
                f"{path} has {flips:,} flips, but --flips-per-target allows {budget:,} in all. "
                "Check the graph and its node order, or leave that out."
            )
        return None, budget
    if ratio is None and threat_model.bounds_each_node:
        return None, total_budget(None, threat_model, graph, read.single_arcs)
    if ratio is None:  # an attack had one flip at least, so a file with none is unspent
        return actual, max(flips, 1)
    stated = RATIO.check(ratio)
    budget = budget_of(stated, graph, read.single_arcs)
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
