"""Random flips and edits: the control that a real attack must beat. DICE draws in the same way."""

from typing import NamedTuple

import numpy as np

from graphrobust.attacks.allowed_changes import PairTest, flippable_edges
from graphrobust.attacks.relations import no_flips
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.edges import PairSpace, contains
from graphrobust.graphs.features import NO_EDITS, Edits


def random(task: AttackTask) -> Found:
    """Flips that are blind to labels and splits. Free edge values are a random real edge's."""
    found = _flips_and_edits(task)
    if rules := task.value_rules:
        stream = 8 + task.graph.num_nodes + (0 if task.goal is None else int(task.goal[0]))
        return found._replace(edge_values=rules.drawn(found.flips, task.rng(stream)))
    return found


def _flips_and_edits(task: AttackTask) -> Found:
    if rules := task.new_node_rules:
        rows = rules.random(len(task.new_nodes), task.rng(5))
        return Found(_with_links(task), edits=_random_edits(task), exhausted=True, new_nodes=rows)
    if task.is_restricted:
        return Found(drawn_at_goal(task, task.nodes), edits=_random_edits(task), exhausted=True)
    edges = flippable_edges(task.graph)
    edges = edges[task.mask(task.nodes)[edges].all(axis=1)]
    choices = Choices(edges, PairSpace.within(task.nodes), edges, task.graph.directed)
    return Found(coin_flips(task, choices), exhausted=True)


def drawn_at_goal(
    task: AttackTask, anchors: np.ndarray, suits: PairTest | None = None
) -> np.ndarray:
    """Allowed flips at the goal, or for want of one at `anchors`, as many as the budget has."""
    touched = task.mask(anchors if (goal := task.goal_nodes) is None else goal)
    none = np.empty((0, 2), np.int64)
    return task.random_flips(task.budget, none, task.graph.directed, touched, suits)


def _with_links(task: AttackTask) -> np.ndarray:
    """Half of the budget is offered to the new nodes first, or they would get few flips."""
    is_aimed_at = task.mask(task.nodes if (goal := task.goal_nodes) is None else goal)
    single, none = task.graph.directed, no_flips(task.graph)
    if relations := task.rules.relations:  # the goal's type may not link to its own
        is_aimed_at = is_aimed_at | (relations.types != relations.schema.labelled)
    links = task.random_flips(
        (task.budget + 1) // 2,
        none,
        single,
        task.mask(task.new_nodes),
        lambda pairs, _: is_aimed_at[pairs[:, 0]] | is_aimed_at[pairs[:, 1]],
    )
    others = task.random_flips(task.budget - len(links), links, single, is_aimed_at)
    return np.concatenate([links, others])


class Choices(NamedTuple):
    """Edges to remove, and a space of pairs to add, of which `taken` (sorted) are edges already.

    If `directed`, the edges are arcs, and each pair of the space stands for two.
    """

    removable: np.ndarray
    space: PairSpace
    taken: np.ndarray
    directed: bool

    @property
    def addable(self) -> int:
        return (2 if self.directed else 1) * self.space.size - len(self.taken)

    def free(self, at_least: int, rng: np.random.Generator) -> np.ndarray:
        """A random sample of what can be added."""
        # Drawing as many extra as there are edges to hit leaves enough free pairs in one round.
        count = at_least + len(self.taken)
        if self.directed:
            forward = _heads(count, self.space.size, self.space.size, rng)
            backward = self.space.sample(count - forward, rng)[:, ::-1]
            drawn = np.concatenate([self.space.sample(forward, rng), backward])
        else:
            drawn = np.sort(self.space.sample(count, rng), axis=1)
        return drawn[~contains(arc_keys(self.taken), arc_keys(drawn))]


def coin_flips(task: AttackTask, choices: Choices) -> np.ndarray:
    """A fair coin decides between removing and adding, until one kind runs out."""
    rng = task.rng()
    budget = min(task.budget, len(choices.removable) + choices.addable)
    removals = _heads(budget, len(choices.removable), choices.addable, rng)
    free = choices.free(budget - removals, rng)
    removed = rng.choice(choices.removable, removals, replace=False)
    added = rng.choice(free, budget - removals, replace=False)
    return np.concatenate([removed, added])


def _heads(tosses: int, most_heads: int, most_tails: int, rng: np.random.Generator) -> int:
    return int(np.clip(rng.binomial(tosses, 0.5), tosses - most_tails, most_heads))


def _random_edits(task: AttackTask) -> Edits:
    rules = task.feature_rules
    if rules is None:
        return NO_EDITS
    nodes = np.flatnonzero(rules.editable)
    if (goal := task.goal_nodes) is not None and task.threat_model.controlled is None:
        nodes = np.intersect1d(nodes, goal)
    rules.require_room(len(nodes))
    gains = task.rng(4).standard_normal((len(nodes), task.graph.num_features), np.float32)
    _, low, high = rules.bounds(nodes)
    return rules.best(nodes, gains / np.where(high > low, high - low, 1), least=-np.inf)
