"""The graphs at the edge of a threat model, on which a model is likeliest to break down.

An attack pursues a score, and steers away from a graph that has none. So these are tried apart.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.features import edited, with_rows
from graphrobust.graphs.views import View
from graphrobust.models.user import UserModel
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.examination import Finding, are_same, random_model
from graphrobust.training.model_under_test import ModelUnderTest

NOT_FINITE = "not-finite"

_MOST_TRIED = 2000  # nodes to isolate
_MOST_EDITED = 50
_FOR_CRASHES = "Mend that, or if no attacker can do it, narrow the threat model."


def breakdowns(trained: TrainedModel, task: AttackTask, device: torch.device) -> list[Finding]:
    """The first allowed graph on which the model crashes, gives no number or turns random."""
    model, name = ModelUnderTest(trained, device).inner(), trained.info.model
    calls = 2 if isinstance(model, UserModel) else 1
    for description, remedy, seen in _extremes(task):
        where = f"when {description}, which the threat model allows"
        try:
            with torch.no_grad():
                outputs = [model(model.prepare_view(seen, device)).clone() for _ in range(calls)]
        except Exception as error:
            fault = f"fails ({type(error).__name__}: {textwrap.shorten(str(error), 120)})"
            return [Finding(NOT_FINITE, f"{name} {fault} {where}. {_FOR_CRASHES}")]
        if not outputs[0].isfinite().all():
            return [
                Finding(NOT_FINITE, f"{name} gives values that are not finite {where}. {remedy}")
            ]
        if not are_same(outputs[0], outputs[-1]):
            return [random_model(name, f"gives another output each time {where}")]
    return []


def _extremes(task: AttackTask) -> Iterator[tuple[str, str, View]]:
    seen, single = task.view, task.graph.directed
    if len(flips := _isolating(task)):
        remedy = (
            "Guard its division by the degree, or if no attacker can do that, add --min-degree 1."
        )
        yield "a node loses its last edge", remedy, seen.flipped(flips, single)
    remedy = "Bound what grows with the degree, or if no attacker can do that, add --local-budget."
    for incoming in (True, False) if task.threat_model.one_way else (True,):
        if len(flips := _crowding(task, incoming)):
            yield f"a node gains {len(flips):,} edges", remedy, seen.flipped(flips, single)
    if rules := task.feature_rules:
        nodes = np.flatnonzero(rules.editable)
        filled = np.asarray((task.graph.x[nodes] != 0).sum(axis=1)).ravel()
        nodes = np.sort(nodes[np.argsort(filled, kind="stable")[:_MOST_EDITED]])
        remedy = "Guard its division by a node's features, or name the columns in --fixed-columns."
        for sign, bound in ((-1, "least"), (1, "greatest")):
            edits = rules.best(nodes, np.full((len(nodes), task.graph.num_features), sign, "f4"))
            x = edited(seen.x, edits._replace(nodes=np.searchsorted(task.nodes, edits.nodes)))
            yield f"features take their {bound} values", remedy, replace(seen, x=x)
    if rows := task.new_node_rules:
        count, old = len(task.new_nodes), seen.x[: -len(task.new_nodes)]
        links = task.random_flips(
            count, task.nodes[:0].reshape(0, 2), single, task.mask(task.new_nodes)
        )
        linked = seen.flipped(np.searchsorted(task.nodes, links[: task.budget]), single)
        remedy = "Guard its division by a node's features, or narrow --feature-range."
        for sign, bound in ((-1, "least"), (1, "greatest")):
            x = with_rows(old, rows.best(np.full((count, old.shape[1]), sign, "f4")))
            yield f"a new node's features take their {bound} values", remedy, replace(linked, x=x)


def _isolating(task: AttackTask) -> np.ndarray:
    """Removals that leave as many nodes as can be without an edge that comes in."""
    seen = task.view
    if seen.arcs and task.graph.directed:
        pairs = seen.arcs.pairs[np.argsort(seen.arcs.pairs[:, 1], kind="stable")]
    else:
        pairs = np.stack(seen.adjacency.nonzero()[::-1], axis=1)
    degrees = np.bincount(pairs[:, 1], minlength=len(seen.y))
    starts = np.cumsum(degrees) - degrees
    rules = task.allowed_in_view()
    barred = np.bincount(pairs[:, 1], ~rules.allowed(pairs, np.array(True)), len(degrees)) > 0
    able = np.flatnonzero(~barred & (degrees > 0))
    most = rules.most_flips(removals=True)
    touched = np.zeros(len(degrees), bool)
    found, left = [pairs[:0]], task.budget
    # The last node comes first, since a model may count the nodes by the edges' ends.
    by_degree = able[np.lexsort([degrees[able], able != len(degrees) - 1])]
    for node in by_degree[:_MOST_TRIED]:
        own = pairs[starts[node] : starts[node] + degrees[node]]
        has_room = len(own) <= min(left, most[node])
        if has_room and not touched[own].any():  # so no other end is short of a flip
            found.append(own)
            touched[own] = True
            left -= len(own)
    return np.concatenate(found)


def _crowding(task: AttackTask, incoming: bool) -> np.ndarray:
    """Additions that raise the highest degree as far as can be."""
    adjacency = task.view.adjacency
    rules = task.allowed_in_view()
    room = np.minimum(rules.most_flips(removals=False), task.budget)
    as_hub, as_other = (rules.as_target, rules.as_source)[:: 1 if incoming else -1]
    partners = np.where(as_hub, len(room), as_other.sum())
    hub = int(np.argmax(np.diff(adjacency.indptr) + np.minimum(room, partners)))
    others = np.setdiff1d(np.arange(len(room)), [hub, *adjacency[[hub]].indices])
    pairs = np.stack([others, np.full(len(others), hub)][:: 1 if incoming else -1], axis=1)
    return pairs[rules.allowed(pairs, np.array(False))][: room[hub]]
