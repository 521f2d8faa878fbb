"""New nodes' links in bulk: the plans that a search begins with, and changes of whole groups.

The annealing tests one flip at each node. A new node without a limit on its degree may have
thousands, which matter only together.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import margins_and_rivals, node_losses
from graphrobust.attacks.search.search_space import NO_FLIPS
from graphrobust.attacks.task import AttackTask

_MOST_PLANNED = 2_000_000  # links
_MOST_SIDES = 4  # that each get a plan of their own
_SOFTNESS = 0.5
_PATIENCE = 40  # trials of groups without a gain


class NewLinks:
    """Makes sets of flips, as sorted keys, that the evaluator's space allows."""

    def __init__(self, task: AttackTask, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._space = space = evaluator.space
        self._new = np.searchsorted(space.nodes, task.new_nodes)
        self._old = np.arange(self._new[0])
        self._adjacency = space.graph.matrix()
        # Messages follow the arcs, and the sides of those out of a new node come first.
        self._sides = np.flatnonzero(space.sides.able[:, self._new[0]])
        self._is_linkable = np.zeros(space.graph.nodes, dtype=bool)
        self._is_linkable[self._old] = self._keys(self._old * 0 + self._new[0], self._old) >= 0
        degree = task.threat_model.new_node_degree or space.budget
        self._room = min(space.budget, degree * len(self._new), _MOST_PLANNED)

    def plans(self) -> Iterator[np.ndarray]:
        """Links at the counted nodes that turn most easily: one, two or many at each.

        A node that cannot be linked is reached through its neighbours. Where budget is left, the
        last plan links everyone's neighbours too.
        """
        logits, count, room = self._evaluator.clean_logits, len(self._new), self._room
        loss = self._evaluator.objective.loss(logits, 1.0)
        margins, rivals = margins_and_rivals(logits, loss.labels)
        groups = rivals * logits.shape[1] + loss.labels
        degrees = np.diff(self._adjacency.indptr)
        right = np.flatnonzero((loss.weights > 0) & (margins > 0))
        cost = margins[right] * np.sqrt(degrees[right] + 1) / loss.weights[right]
        right = right[np.argsort(cost, kind="stable")]

        # Each neighbour serves the first of those nodes that it lies beside.
        rows = self._adjacency[right]
        beside, served = rows.indices, right.repeat(np.diff(rows.indptr))
        firsts = np.sort(np.unique(beside, return_index=True)[1])
        firsts = firsts[self._is_linkable[beside[firsts]] & (loss.weights[beside[firsts]] == 0)]
        beside, served = beside[firsts], served[firsts]
        groups[beside] = groups[served]
        ends = np.concatenate([right[self._is_linkable[right]], beside[~self._is_linkable[served]]])

        for turn in range(min(len(self._sides), _MOST_SIDES)):
            yield self._spread(ends, groups, 1, NO_FLIPS, turn)
        yield self._spread(ends, groups, min(2, count), NO_FLIPS)
        most = self._space.rules.most_flips(removals=False)[ends].max(initial=1)
        many = min(max(min(room // max(len(ends), 1), most), 3), count)
        # A node that is wrong already may be put right by the others' links.
        wrong = np.flatnonzero((loss.weights > 0) & (margins <= 0) & self._is_linkable)
        yield (plan := self._spread(np.append(ends, wrong), groups, many, NO_FLIPS))
        if (left := room - len(plan)) > len(plan) // 4:
            each = int(np.clip(left // max(len(beside), 1), 1, count))
            yield self._spread(beside[self._is_linkable[served]], groups, each, plan)

    def try_groups(self, passes: int, rng: np.random.Generator) -> None:
        """Link or unlink many old nodes at once, until the evaluator has counted so many passes."""
        evaluator = self._evaluator
        flips = evaluator.best_flips
        if self._room < 2 * len(flips):  # then each link must earn its place
            return
        logits = evaluator.logits(flips)
        loss = evaluator.objective.loss(logits, _SOFTNESS)
        losses, failures = node_losses(loss, logits), 0
        while evaluator.goes_on(passes) and failures < _PATIENCE:
            failures += 1
            margins, _ = margins_and_rivals(logits, loss.labels)
            nearness = loss.weights * (margins > 0) / (1 + margins**2)
            tried = self._toggled(flips, self._group(nearness, loss.weights > 0, rng), rng)
            if len(tried) == len(flips):
                continue
            after = evaluator.logits(tried)
            if (changed := node_losses(loss, after)).sum() < losses.sum():
                flips, logits, losses, failures = tried, after, changed, 0
        evaluator.outputs(flips)

    def _group(
        self, nearness: np.ndarray, is_counted: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Some neighbours of a node that is near to turning, or nodes that are alike in a feature.

        The second kind changes what a new node takes in, and so what it passes on.
        """
        if nearness.any() and rng.random() < 0.3:
            centre = np.argmax(nearness * rng.random(len(nearness)))
            nodes = rng.permutation(self._adjacency[[centre]].indices)
        else:
            x = self._space.victim.view.x
            column = x[:, [rng.integers(x.shape[1])]]
            values = (column.toarray() if sparse.issparse(column) else column).ravel()
            nodes = np.lexsort([rng.random(len(values)), rng.choice([-1, 1]) * values])
        nodes = nodes[self._is_linkable[nodes] & ~is_counted[nodes]]
        return nodes[: int(len(nodes) ** rng.uniform(0.4, 0.9))]

    def _toggled(
        self, flips: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """With these nodes linked to one new node or to all, or with those links undone."""
        new = self._new if rng.random() < 0.6 else rng.choice(self._new, 1)
        nodes = nodes[: _MOST_PLANNED // len(new)]
        ends = self._space.graph.pairs(flips)[:, :2]
        is_theirs = np.isin(ends.min(axis=1), nodes) & np.isin(ends.max(axis=1), new)
        if is_theirs.any() and rng.random() < 0.5:
            return flips[~is_theirs]
        return self._with(flips, np.tile(new, len(nodes)), nodes.repeat(len(new)))

    def _spread(
        self, nodes: np.ndarray, groups: np.ndarray, each: int, flips: np.ndarray, turn: int = 0
    ) -> np.ndarray:
        """With `each` more links at the first nodes, as far as there is room.

        A new node's neighbours share their rival class, so that one row misleads them all.
        """
        nodes = nodes[: max((self._room - len(flips)) // each, 1)]
        nodes = nodes[np.argsort(groups[nodes], kind="stable")]
        first = np.arange(len(nodes)) * (len(self._new) // each) // max(len(nodes), 1) * each
        new = self._new[first[:, None] + np.arange(each)].ravel()
        return self._with(flips, new, nodes.repeat(each), turn)

    def _with(
        self, flips: np.ndarray, new: np.ndarray, nodes: np.ndarray, turn: int = 0
    ) -> np.ndarray:
        keys = self._keys(new, nodes, turn)
        keys = keys[(keys >= 0) & ~np.isin(keys, flips)]
        return np.union1d(flips, self._space.take(keys, flips))

    def _keys(self, new: np.ndarray, nodes: np.ndarray, turn: int = 0) -> np.ndarray:
        """For each new node and old one, their first allowed link from that `turn` on, or −1."""
        space, keys = self._space, np.full(len(nodes), -1)
        sides = space.graph.sides
        for side in np.roll(self._sides, -turn).tolist():
            places = np.flatnonzero((keys < 0) & space.sides.ends[sides.opposites[side], nodes])
            own = space.graph.entry_keys(new[places], sides.entries(nodes[places], side))
            keys[places] = np.where(space.each_allowed(own, NO_FLIPS), own, -1)
        return keys
