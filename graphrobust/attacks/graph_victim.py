"""A model of whole graphs as a function of moves. One call scores many copies of many graphs."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.graph_moves import NO_MOVE, CollectionMoves, GraphMoves
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.data.edge_attributes import EDGE_FEATURES, WEIGHTS
from graphrobust.graphs.batches import (
    BATCH_NODES,
    batch_of,
    in_batches,
    with_dense_features,
    with_flips,
)
from graphrobust.graphs.views import View
from graphrobust.metrics.losses import at_threshold, margins
from graphrobust.metrics.metric import OF_THE_RANKING
from graphrobust.metrics.scores import are_probabilities
from graphrobust.support.progress import track
from graphrobust.training.examination import are_same

_CLEARLY = 1e-4  # of a lead: rounding differs from batch to batch by less
_DRAWS = 4

# The work on one graph. It yields sets of moves, and is sent the label's lead after each.
Questions = Generator[np.ndarray, np.ndarray, None]


@dataclass(eq=False)
class Contest:
    """One graph under attack, with the `best` moves so far and the label's `lead` after them.

    If it `ends_by_turning`, the best are the fewest that make the model wrong. Else, and until
    there are any, they are those that leave the least lead. Where the leads are `noisy`, the least
    of many says little, so a larger set always counts as better.
    """

    moves: GraphMoves
    label: int
    clean_lead: float
    ends_by_turning: bool
    noisy: bool
    best: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    lead: float = np.inf

    @property
    def is_turned(self) -> bool:
        return self.ends_by_turning and min(self.lead, self.clean_lead) < -_CLEARLY

    @property
    def most_useful(self) -> int:
        """The most moves in a set that could still be better."""
        return len(self.best) - 1 if self.is_turned else self.moves.budget

    def note(self, sets: np.ndarray, leads: np.ndarray) -> None:
        counts = (sets != NO_MOVE).sum(axis=1)
        turns = (leads < -_CLEARLY) & self.ends_by_turning
        ranks = -counts if self.noisy else np.where(turns, counts, np.inf)
        place = np.lexsort([leads, ranks])[0]
        own = -len(self.best) if self.noisy else len(self.best) if self.is_turned else np.inf
        if (ranks[place], leads[place]) < (own, self.lead):
            self.best, self.lead = sets[place][sets[place] != NO_MOVE], float(leads[place])


def _agree(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-3, equal_nan=True)


class GraphVictim:
    """The task's model on copies of the graphs under attack, each of which has a `Contest`.

    A random model's lead is a mean over draws. Unless the model `is_steady` from call to call and
    from batch to batch, no graph counts as turned for good.
    """

    def __init__(
        self, task: AttackTask, device: torch.device, chooses_values: bool = False
    ) -> None:
        self.task, self.device = task, device
        self.tested = task.under_test(device)
        self.seen = with_dense_features(task.view)
        reads_values = {WEIGHTS, EDGE_FEATURES} & set(self.tested.trained.info.kept_used)
        self.moves = CollectionMoves(task, chooses_values and bool(reads_values))
        self._model = self.tested.frozen()
        clean = self.tested.outputs(self.seen)
        first, again = (self._outputs(self.seen) for _ in range(2))
        self._draws = 1 if are_same(first, again) else _DRAWS
        others = np.r_[0, len(clean) - 1 : -1 : -1]
        moved = self._outputs(batch_of(self.seen, others))
        self.is_steady = self._draws == 1 and _agree(first[others], moved)
        self._gives_probabilities = are_probabilities(clean)
        labels = task.assumed_labels(self._model, device)
        leads = self.leads_of(torch.as_tensor(clean), labels).tolist()
        by_turning = task.metric.name not in OF_THE_RANKING and self.is_steady
        self.contests = [
            Contest(each, int(labels[each.place]), leads[each.place], by_turning, self._draws > 1)
            for each in self.moves.graphs
        ]

    @property
    def open(self) -> list[Contest]:
        """Those that have a budget, and have not turned."""
        return [each for each in self.contests if each.moves.budget and not each.is_turned]

    def found(self, exact: bool = False) -> Found:
        """Where every allowed move helps the model, the graph is left as it is."""
        chosen = [
            each.best[: len(each.best) * (each.noisy or each.lead <= each.clean_lead + _CLEARLY)]
            for each in self.contests
        ]
        if not any(map(len, chosen)):  # or it would seem that nothing was tried
            chosen = [each.best for each in self.contests]
        return self.moves.found(chosen, exact and self._is_borne_out(chosen))

    def _is_borne_out(self, chosen: list[np.ndarray]) -> bool:
        """Whether the graphs that turned in their copies do so in the batch that is scored."""
        found = self.moves.found(chosen)
        flips = np.searchsorted(self.task.nodes, found.flips)
        outputs = self._outputs(with_flips(self.seen, flips, found.edge_values))
        turned = [each for each in self.contests if each.is_turned]
        places, labels = (
            np.array([(each.moves.place, each.label) for each in turned], int).reshape(-1, 2).T
        )
        return not turned or bool((self.leads_of(outputs[places], labels) < 0).all())

    def logits_of(self, outputs: Tensor) -> Tensor:
        """In which the class that the metric decides on leads."""
        logits = outputs.clamp_min(1e-38).log() if self._gives_probabilities else outputs
        return at_threshold(self.task.metric, logits - logits.detach().amax(1, keepdim=True))

    def leads_of(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """How far each label leads. An output that is no number counts as wrong."""
        leads = margins(self.logits_of(outputs), torch.as_tensor(labels, device=outputs.device))
        return leads.where(outputs.isfinite().all(1), -1e30)

    def answer(self, work: Sequence[tuple[Contest, Questions]], description: str = "") -> bool:
        """Do the work on all these graphs, in shared batches. False if time ran out."""
        waiting = [(contest, questions, None) for contest, questions in reversed(work)]
        with track(description, len(work)) as advance:
            while waiting and not self.task.out_of_time():
                asked, nodes = [], 0
                while waiting and nodes < BATCH_NODES:
                    contest, questions, reply = waiting.pop()
                    try:
                        sets = questions.send(reply)  # type: ignore[arg-type]
                    except StopIteration:
                        advance(1)
                        continue
                    asked.append((contest, questions, sets))
                    nodes += len(sets) * contest.moves.size
                replies = self.tried([(contest, sets) for contest, _, sets in asked])
                waiting += [(*each[:2], reply) for each, reply in zip(asked, replies, strict=True)]  # type: ignore[misc]
        return not waiting

    @torch.no_grad()
    def tried(self, asked: Sequence[tuple[Contest, np.ndarray]]) -> list[np.ndarray]:
        """The lead after each of each graph's allowed sets, of which its contest takes note."""
        counts = [len(sets) for _, sets in asked]
        if not sum(counts):
            return [np.empty(0) for _ in asked]
        places = np.repeat([contest.moves.place for contest, _ in asked], counts)
        labels = np.repeat([contest.label for contest, _ in asked], counts)
        sizes = np.repeat([contest.moves.size for contest, _ in asked], counts)
        parts = []
        for (contest, sets), first in zip(asked, np.cumsum(counts) - counts, strict=True):
            rows, columns = np.nonzero(sets != NO_MOVE)
            moves = sets[rows, columns]
            parts.append((first + rows, contest.moves.ends(moves), moves % contest.moves.kinds))
        copies, pairs, kinds = map(np.concatenate, zip(*parts, strict=True))
        leads = np.empty(len(places))
        for part in in_batches(
            sizes, max(sizes.sum() // max(round(sizes.sum() / BATCH_NODES), 1), 1)
        ):
            batch = batch_of(self.seen, places[part])
            assert batch.items
            own = slice(*np.searchsorted(copies, [part[0], part[-1] + 1]))
            flips = pairs[own] + batch.items.starts[copies[own] - part[0], None]
            values = None if self.moves.values is None else self.moves.values[kinds[own]]
            changed = with_flips(batch, flips, values)
            draws = (self._outputs(changed) for _ in range(self._draws))
            leads[part] = np.mean(
                [self.leads_of(each, labels[part]).cpu().numpy() for each in draws], 0
            )
        replies = np.split(leads, np.cumsum(counts)[:-1])
        for (contest, sets), reply in zip(asked, replies, strict=True):
            if len(sets):
                contest.note(sets, reply)
        return replies

    @torch.no_grad()
    def _outputs(self, seen: View) -> Tensor:
        return self._model(self._model.prepare_view(seen, self.device))
