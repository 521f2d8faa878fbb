"""The graphs at the edge of a threat model, on which a model is likeliest to break down.

An attack pursues a score, and steers away from a graph that has none. So these are tried apart.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from graphrobust.attacks.task import AttackTask
from graphrobust.graphs.edges import in_part
from graphrobust.graphs.features import edited, with_rows
from graphrobust.graphs.views import View
from graphrobust.models.user import UserModel
from graphrobust.support.memory import release_memory
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.examination import Finding, are_same, random_model
from graphrobust.training.model_under_test import ModelUnderTest

NOT_FINITE = "not-finite"

_MOST_TRIED = 2000  # nodes to isolate
_MOST_EDITED = 50  # of each type
_FOR_CRASHES = "Mend that, or if no attacker can do it, narrow the threat model."


def breakdowns(trained: TrainedModel, task: AttackTask, device: torch.device) -> list[Finding]:
    """The first allowed graph on which the model crashes, gives no number or turns random.

    Noise comes last, since an audit can pass a model that has nothing worse.
    """
    model, name = ModelUnderTest(trained, device).inner(), trained.info.model
    calls = 2 if isinstance(model, UserModel) else 1
    noise: list[Finding] = []

    def output_for(seen: View) -> torch.Tensor:
        release_memory()
        return model(model.prepare_view(seen, device)).clone()

    for description, remedy, seen in _extremes(task):
        where = f"when {description}, which the threat model allows"
        try:
            with torch.no_grad():
                outputs = [output_for(seen) for _ in range(calls)]
        except Exception as error:
            fault = f"fails ({type(error).__name__}: {textwrap.shorten(str(error), 120)})"
            return [Finding(NOT_FINITE, f"{name} {fault} {where}. {_FOR_CRASHES}")]
        if not outputs[0].isfinite().all():
            return [
                Finding(NOT_FINITE, f"{name} gives values that are not finite {where}. {remedy}")
            ]
        if not are_same(outputs[0], outputs[-1]):
            noise.append(random_model(name, f"gives another output each time {where}"))
    return noise[:1]


def _extremes(task: AttackTask) -> Iterator[tuple[str, str, View]]:
    if task.value_rules:
        task = task.carrying((), None, task.value_rules.defaults)
    seen, single = task.view, task.graph.directed and task.graph.task != "graph"
    remedy = "Guard its division by the degree, or if no attacker can do that, add --min-degree 1."
    for kind, pairs, receivers in _received(seen):
        if len(flips := _together(task, _isolating(task, pairs, receivers), True)):
            if kind:  # other relations may still give the node its neighbours
                remedy = "Guard its division by the degree, or leave that out of --relations."
            yield f"a node loses its last edge{kind}", remedy, seen.flipped(flips, single)
    remedy = "Bound what grows with the degree, or if no attacker can do that, add --local-budget."
    relations = task.rules.relations
    ways = (True, False) if task.threat_model.one_way or relations else (True,)
    for relation, incoming in product(relations.changeable if relations else [None], ways):
        if len(flips := _together(task, _crowding(task, relation, incoming), False)):
            yield f"a node gains {len(flips):,} edges", remedy, seen.flipped(flips, single)
    if task.threat_model.sets_edge_values:
        yield from _with_extreme_values(task)
    if rules := task.feature_rules:
        nodes = np.flatnonzero(rules.editable)
        filled = np.asarray((task.graph.x[nodes] != 0).sum(axis=1)).ravel()
        nodes = nodes[np.argsort(filled, kind="stable")]
        types = task.graph.node_types[nodes]
        of_each = [nodes[types == kind][:_MOST_EDITED] for kind in np.unique(types)]
        nodes = np.sort(np.concatenate([nodes[:0], *of_each]))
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
        linked = seen.flipped(in_part(links[: task.budget], task.nodes), single)
        remedy = "Guard its division by a node's features, or narrow --feature-range."
        for sign, bound in ((-1, "least"), (1, "greatest")):
            x = with_rows(old, rows.best(np.full((count, old.shape[1]), sign, "f4")))
            yield f"a new node's features take their {bound} values", remedy, replace(linked, x=x)


def _together(task: AttackTask, flips: np.ndarray, present: bool) -> np.ndarray:
    """In a collection, flips that are each allowed may not be allowed together."""
    if task.graph.task != "graph":
        return flips
    return flips[task.allowed_in_view().take(flips, np.array(present), task.budget)]


def _with_extreme_values(task: AttackTask) -> Iterator[tuple[str, str, View]]:
    """New edges all over the graph, and as many as can be at a node that has few to offset them."""
    rules, seen, single = task.value_rules, task.view, task.graph.directed
    assert rules and seen.arcs
    remedy = "Guard what it computes from them, or fix the columns with --edge-values NAME=VALUE."
    spread = task.random_additions()
    if not len(spread):
        return
    ends = np.unique(spread[:, :2])
    degrees = np.diff(task.graph.adjacency.indptr)[ends]
    for flips in (spread, task.random_additions(task.mask(ends[[degrees.argmin()]]))):
        low, high = rules.bounds(flips)
        mixed = np.where(task.rng().random(low.shape) < 0.5, low, high)
        in_view = in_part(flips, task.nodes)
        for which, values in (("least", low), ("greatest", high), ("most extreme", mixed)):
            arcs = seen.arcs.carrying(in_view, rules.nearest(flips, values), single)
            changed = replace(seen, arcs=arcs).flipped(in_view, single)
            yield f"new edges carry their {which} values", remedy, changed


def _received(seen: View) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Edges, each with a node that it comes into: all of them, and then those of each type."""
    arcs = seen.arcs
    if not (arcs and arcs.schema):
        pairs = (
            arcs.pairs if arcs and arcs.directed else np.stack(seen.adjacency.nonzero()[::-1], 1)
        )
        yield "", pairs, pairs[:, 1]
        return
    named, places = arcs.named_by(arcs.edges, single=True)
    yield "", arcs.edges[places], named[:, 1]
    for number, kind in enumerate(arcs.schema.edge_types):
        own = named[:, 2] == number
        yield f" of the type '{kind.name}'", arcs.edges[places[own]], named[own, 1]


def _isolating(task: AttackTask, pairs: np.ndarray, receivers: np.ndarray) -> np.ndarray:
    """Removals that leave as many nodes as can be with none of these edges coming in."""
    order = np.argsort(receivers, kind="stable")
    pairs, receivers = pairs[order], receivers[order]
    degrees = np.bincount(receivers, minlength=len(task.nodes))
    starts = np.cumsum(degrees) - degrees
    rules = task.allowed_in_view()
    barred = np.bincount(receivers, ~rules.allowed(pairs, np.array(True)), len(degrees)) > 0
    able = np.flatnonzero(~barred & (degrees > 0))
    most = rules.most_flips(removals=True)
    touched = np.zeros(len(degrees), bool)
    found, left = [pairs[:0]], task.budget
    # A type's last node comes first, since a model may count the nodes by the edges' ends.
    by_degree = able[np.lexsort([degrees[able], able != _last_of_type(task)[able]])]
    for node in by_degree[:_MOST_TRIED]:
        own = pairs[starts[node] : starts[node] + degrees[node]]
        has_room = len(own) <= min(left, most[node])
        if has_room and not touched[own[:, :2]].any():  # so no other end is short of a flip
            found.append(own)
            touched[own[:, :2]] = True
            left -= len(own)
    return np.concatenate(found)


def _last_of_type(task: AttackTask) -> np.ndarray:
    """For each node of the view, the last one of its type."""
    types = task.graph.node_types[task.nodes]
    last = np.zeros(types.max() + 1, np.int64)
    np.maximum.at(last, types, np.arange(len(types)))
    return last[types]


def _crowding(task: AttackTask, relation: int | None, incoming: bool) -> np.ndarray:
    """Additions that raise the highest degree as far as can be."""
    adjacency = task.view.adjacency
    rules = task.allowed_in_view()
    room = np.minimum(rules.most_flips(removals=False), task.budget)
    ends, way = rules.ends(relation), 1 if incoming else -1
    can_be_hub, can_be_other = (ends.targets, ends.sources)[::way]
    as_hub, as_other = (ends.as_target, ends.as_source)[::way]
    partners = np.where(as_hub, can_be_other.sum(), as_other.sum())
    hub = int(np.argmax((np.diff(adjacency.indptr) + np.minimum(room, partners)) * can_be_hub))
    others = np.setdiff1d(np.flatnonzero(can_be_other), [hub, *adjacency[[hub]].indices])
    columns = [others, np.full(len(others), hub)][::way]
    pairs = np.stack(columns if relation is None else [*columns, np.full(len(others), relation)], 1)
    return pairs[rules.allowed(pairs, np.array(False))][: room[hub]]
