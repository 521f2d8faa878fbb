"""Earlier attacks whose flips a search goes on from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph, as_graph
from graphrobust.graphs.perturbation import Perturbation
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.tasks import task_of


def checked_starts(
    start: Any, entry: AttackEntry, graph: Graph, largest: AttackTask
) -> list[Perturbation]:
    """What was done to each of the graphs `start`, which are attacked versions of `graph`."""
    if start is None:
        return []
    several = isinstance(start, Sequence) and not isinstance(start, str)
    given = list(start) if several else [start]
    if given and not entry.takes_starts:
        raise InputError(
            f"{entry.name} cannot start from another attack's flips. "
            "Use search, or leave the start out."
        )
    return [_perturbation_of(as_graph(each), graph, largest) for each in given]


def _perturbation_of(start: Graph, graph: Graph, largest: AttackTask) -> Perturbation:
    made = start.perturbation
    if made is None:
        raise InputError("The start is a clean graph. Give an attacked one, or leave it out.")
    if made.label_changes is not None:
        raise InputError("The start has changed labels. Start from an attack that leaves them.")
    if made.injected not in (0, len(largest.new_nodes)):
        raise InputError(
            f"The start has {made.injected:,} injected nodes. Give --new-nodes {made.injected}, "
            "or start from an attack on the edges."
        )
    if start.clean.digest != graph.digest:
        raise InputError(
            "The start was made from another graph or split than the one to attack. "
            "Start from an attack on this graph."
        )
    per_target = largest.threat_model.flips_per_target is not None
    if per_target and made.owners is None:
        raise InputError("The start has no flips for each target. Make it with --flips-per-target.")
    if start.separate and not per_target:
        raise InputError("The start has a copy of the graph for each target. Make it with --joint.")
    if len(made.flips) > largest.budget and not per_target:
        raise InputError(
            f"The start has {len(made.flips):,} flips, but the budget is {largest.budget:,}. "
            "Raise the ratio, or start from a smaller attack."
        )
    if not np.isin(made.flips, largest.nodes).all():
        raise InputError(
            f"The start has flips outside the part of this inductive graph that {largest.threat} "
            f"reaches. Start from an attack with the threat {largest.threat}."
        )
    if graph.directed and not (made.single_arcs or graph.schema):
        return replace(made, flips=one_arc_each(made.flips, largest), single_arcs=True)
    return made


def one_arc_each(pairs: np.ndarray, task: AttackTask) -> np.ndarray:
    """Of each pair the arc that exists, if just one does.

    Of two alike it is the one that the attacker may flip, and else one into a test node.
    """
    graph, rules = task.graph, replace(task, as_pairs=False).allowed_changes()
    assert graph.arcs
    backward = pairs[:, ::-1]
    has_forward = graph.arcs.has(pairs)
    has_backward = graph.arcs.has(backward)
    predicted = task_of(graph)
    starts_at_test_node = np.isin(pairs[:, 0], predicted.nodes_of(predicted.split.test))
    owns_backward = rules.owns(backward)
    preferred = np.where(rules.owns(pairs) == owns_backward, starts_at_test_node, owns_backward)
    turned = np.where(has_forward == has_backward, preferred, has_backward)
    return np.where(turned[:, None], backward, pairs)


def describe(start: Perturbation) -> str:
    """For a record, as in 'prbcd 0.1 5f3a09c1'."""
    return f"{start.attack.method} {start.attack.strength} {digest(start.flips)[:8]}"


def knowledge(own: bool, starts: Sequence[Perturbation]) -> bool | None:
    """Whether the attack or a start knew the test labels. None if a start may have."""
    known = [own, *(start.attack.knows_test_labels for start in starts)]
    if True in known:
        return True
    return None if None in known else False
