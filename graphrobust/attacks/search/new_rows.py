"""The search for new nodes' features, given their links.

Where the model has a gradient for its features, the rows climb it first. A gradient may be missing
or masked, so they then try changes by forward passes: many nodes at once, each of which keeps a
change that lowers the loss near it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, softmax
from torch import Tensor

from graphrobust.attacks.gradient.objective import gradient_of
from graphrobust.attacks.search.evaluator import Evaluator
from graphrobust.attacks.search.objective import NodeLoss, margins_and_rivals, node_losses
from graphrobust.attacks.search.probing import ProbedVictim
from graphrobust.attacks.search.proposals import geometric
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.victim import rows_joiner
from graphrobust.graphs.features import dense_rows
from graphrobust.metrics.losses import attack_loss, read_as_whole
from graphrobust.support.errors import WorkError

_SOFTNESS = 0.5
_ASCENT_SHARE = 0.75  # of the passes, if there is a gradient
_STEP = (0.3, 0.03)  # the first and the last, as a share of a feature's range
_MOMENTUM = 0.6
_CHECK_EVERY = 4
_MOST_SHARED = 0.3  # of the counted nodes near a new node, that others in the pass may be near too
_WRONG_WEIGHT = 0.05  # how much a node that is far wrong counts, against a right one


class RowSearch:
    """Improves the new nodes' rows. Every trial goes through the evaluator, which keeps the best.

    `likeness` is how much the ascent favours rows like those of a new node's neighbours.
    """

    def __init__(
        self, task: AttackTask, probed: ProbedVictim, evaluator: Evaluator, rng: np.random.Generator
    ) -> None:
        assert task.new_node_rules
        self._task = task
        self._rules = task.new_node_rules
        self._probed = probed
        self._evaluator = evaluator
        self._rng = rng
        self._count = len(task.new_nodes)
        self._has_gradient = True  # until it turns out to have none
        self.likeness = 0.0

    def improved(self, flips: np.ndarray, rows: np.ndarray, passes: int) -> np.ndarray:
        """Better rows for the graph with these flips, after about so many more passes."""
        evaluator = self._evaluator
        last = evaluator.passes + passes
        current = _BestRows(evaluator, flips, rows)
        reach = self._reach(flips)
        if reach.nnz:
            if self._has_gradient:
                self._ascend(current, int(_ASCENT_SHARE * passes * 4 / 5))
            if not self._has_gradient:
                self._follow_probes(current, reach)
            while evaluator.goes_on(last):
                self._try_changes(current, reach)
        evaluator.outputs(flips, rows=current.rows)  # among equals it keeps the latest
        return current.rows

    def like_neighbours(self, flips: np.ndarray) -> np.ndarray:
        """Valid rows like those of each new node's neighbours."""
        rules, means = self._rules, self._means(flips)
        # Rounding would leave a bag of words empty, so the commonest are set.
        words = means * (rules.binary & ~rules.one_hot)
        ranks = np.argsort(-words, axis=1, kind="stable").argsort(axis=1)
        is_set = (ranks < words.sum(axis=1, keepdims=True).round()) & (words > 0)
        return rules.nearest(np.where(rules.binary & ~rules.one_hot, is_set, means))

    def _means(self, flips: np.ndarray) -> np.ndarray:
        """Of each new node's neighbours, within the bounds."""
        links = self._links(flips)
        degrees = links.sum(axis=1)[:, None]
        sums = links @ self._evaluator.space.victim.view.x
        means = (sums.toarray() if sparse.issparse(sums) else sums) / np.maximum(degrees, 1)
        means = np.where(degrees > 0, means, self._rules.typical)
        return np.clip(means, self._rules.low, self._rules.high).astype(np.float32)

    def _ascend(self, current: "_BestRows", steps: int) -> None:
        """Steps by the gradient's sign. It is taken at the valid rows nearest to where they are."""
        rules, gradient_at = self._rules, self._gradient(current.flips)
        span = rules.high - rules.low
        wanted = _unit(self._means(current.flips))
        rows, momentum = current.rows, np.zeros_like(current.rows)
        position = np.where(rules.binary, 0.3 + 0.4 * rows, rows)  # so that a few steps turn a bit
        for step in range(steps):
            if self._task.out_of_time():
                return
            # The plain margin moves a node that the model is sure of, where the other is flat.
            gradient = gradient_at(rows, "margin" if 3 * step < steps else "probability-margin")
            self._evaluator.count_passes()
            if gradient is None:
                self._has_gradient = False
                return
            own = _unit(rows)
            towards = wanted - own * (own * wanted).sum(axis=1, keepdims=True)
            momentum = _MOMENTUM * momentum + _unit(gradient) + self.likeness * towards
            size = geometric(*_STEP, step / steps)
            position = np.clip(position + size * span * np.sign(momentum), rules.low, rules.high)
            rows = rules.nearest(np.where(rules.one_hot, momentum, position))
            if (steps - 1 - step) % _CHECK_EVERY == 0:
                current.offer(rows)

    def _gradient(self, flips: np.ndarray) -> Callable[[np.ndarray, str], np.ndarray | None]:
        """Of a named loss by the rows. None if the model has none."""
        victim = self._evaluator.victim_with(self._evaluator.best_edits)
        objective, metric = self._evaluator.objective, self._task.metric
        joined = rows_joiner(victim.view.x[: -self._count], self._count, victim.device)
        run = victim.by_features(flips)
        nodes = torch.as_tensor(objective.nodes, device=victim.device)
        labels = torch.as_tensor(self._probed.truth[objective.nodes], device=victim.device)

        def gradient_at(rows: np.ndarray, loss: str) -> np.ndarray | None:
            varied = torch.tensor(rows, device=victim.device, requires_grad=True)
            try:
                with torch.enable_grad():
                    outputs: Tensor = run(joined(varied))
                    scores = read_as_whole(metric, outputs[nodes], outputs)
                    gradient = gradient_of(attack_loss(metric, loss, scores, labels), varied)
            except WorkError:
                raise
            except RuntimeError:  # torch's own, for a model that leaves autograd on the way
                return None
            return None if gradient is None else gradient.nan_to_num(0, 0, 0).cpu().numpy()

        return gradient_at

    def _follow_probes(self, current: "_BestRows", reach: sparse.csr_array) -> None:
        """To the corner that the probed effects favour, and halfway there."""
        start, corner = current.rows, self._rules.best(self._slopes(current, reach))
        for share in (1, 0.5):
            current.offer(self._rules.nearest(start + share * (corner - start)))

    def _try_changes(self, current: "_BestRows", reach: sparse.csr_array) -> None:
        chosen = self._apart(reach)
        tried = current.rows.copy()
        tried[chosen] = self._changed(current, reach, chosen)
        logits = current.logits_of(tried)
        gains = reach[chosen] @ (current.losses - node_losses(current.loss, logits))
        if (gains >= 0).all():
            current.offer(tried, logits)
        elif (gains > 0).any():
            tried[chosen[gains <= 0]] = current.rows[chosen[gains <= 0]]
            current.offer(tried)

    def _changed(
        self, current: "_BestRows", reach: sparse.csr_array, chosen: np.ndarray
    ) -> np.ndarray:
        """For each chosen row, a random part of its features moves towards another valid row."""
        rules, rng, rows = self._rules, self._rng, current.rows[chosen]
        count, width = rows.shape
        x = self._evaluator.space.victim.view.x
        aims = [
            rules.best(self._slopes(current, reach)[chosen]),
            rules.best(rng.standard_normal(rows.shape)),
            rules.nearest(rules.low + rules.high - rows),
            dense_rows(x, rng.integers(x.shape[0], size=count)),
            current.rows[rng.integers(self._count, size=count)],
        ]
        kinds = rng.choice(len(aims), count, p=[0.3, 0.3, 0.2, 0.1, 0.1])
        aim = np.stack(aims)[kinds, np.arange(count)]
        order = rng.random(rows.shape) + (aim == rows)
        sizes = (width ** rng.random(count)).astype(int)
        moves = order.argsort(axis=1).argsort(axis=1) < sizes[:, None]
        shares = np.where(rng.random((count, 1)) < 0.5, 1, rng.random((count, 1)) ** 2)
        shares = np.where(rules.binary, 1, shares)
        # A category that is switched on must outdo the one that was.
        return rules.nearest(rows + moves * shares * (aim - rows) * (1 + rules.one_hot))

    def _slopes(self, current: "_BestRows", reach: sparse.csr_array) -> np.ndarray:
        """What raising each feature of each new node is expected to gain."""
        logits, loss = current.logits, current.loss
        is_label = np.eye(logits.shape[1], dtype=bool)[loss.labels]
        rivals = softmax(np.where(is_label, -np.inf, 2 * logits), axis=1)
        margins, _ = margins_and_rivals(logits, loss.labels)
        promise = (_WRONG_WEIGHT + expit(2 * margins + 2)) * loss.weights
        return reach @ (promise[:, None] * (rivals - is_label)) @ self._effects.T

    @cached_property
    def _effects(self) -> np.ndarray:
        effects = self._probed.feature_effects(self._evaluator.objective)
        varies = self._rules.high > self._rules.low
        # On a graph with types, no neighbour may have logits.
        return effects.indirect if effects.indirect[varies].any() else effects.direct

    def _links(self, flips: np.ndarray) -> sparse.csr_array:
        """A row for each new node, which marks its neighbours."""
        return self._evaluator.space.graph.toggled(flips).matrix()[-self._count :]

    def _reach(self, flips: np.ndarray) -> sparse.csr_array:
        """A row for each new node, which marks the counted nodes within one hop, or else two."""
        adjacency = self._evaluator.space.graph.toggled(flips).matrix()
        counted = np.zeros(adjacency.shape[0], np.float32)
        counted[self._evaluator.objective.counted] = 1
        near = adjacency @ sparse.diags_array(counted)
        is_far = near[-self._count :].sum(axis=1) == 0
        further = sparse.diags_array(is_far.astype(np.float32)) @ adjacency[-self._count :] @ near
        return sparse.csr_array((near[-self._count :] + further) > 0, dtype=np.float32)

    def _apart(self, reach: sparse.csr_array) -> np.ndarray:
        """Random new nodes that share few of their counted nodes."""
        taken, chosen = np.zeros(reach.shape[1], dtype=bool), []
        for row in self._rng.permutation(self._count):
            near = reach.indices[reach.indptr[row] : reach.indptr[row + 1]]
            if len(near) and taken[near].mean() <= _MOST_SHARED:
                taken[near] = True
                chosen.append(row)
        return np.array(chosen)


class _BestRows:
    """The `rows` with the lowest smooth loss so far on the graph with these `flips`."""

    def __init__(self, evaluator: Evaluator, flips: np.ndarray, rows: np.ndarray) -> None:
        self._evaluator = evaluator
        self.flips, self.rows = flips, rows
        self.logits = self.logits_of(rows)
        self.loss: NodeLoss = evaluator.objective.loss(self.logits, _SOFTNESS)
        self.losses = node_losses(self.loss, self.logits)

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        return self._evaluator.logits(self.flips, rows=rows)

    def offer(self, rows: np.ndarray, logits: np.ndarray | None = None) -> None:
        logits = self.logits_of(rows) if logits is None else logits
        losses = node_losses(self.loss, logits)
        if losses.sum() <= self.losses.sum():
            self.rows, self.logits, self.losses = rows, logits, losses


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
