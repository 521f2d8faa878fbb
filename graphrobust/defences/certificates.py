"""The certificates of voting, smoothing and `monotone`: what no attack in a radius can change."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

import numpy as np
import torch
from scipy.special import betaincinv
from scipy.stats import binom

from graphrobust.data.graph import Graph
from graphrobust.defences.ensemble import Ensemble, Whole
from graphrobust.defences.smoothing import FIRST_CERTIFYING_VERSION, Noise, Smoothed
from graphrobust.graphs.views import view
from graphrobust.metrics import scores
from graphrobust.metrics.metric import OF_THE_RANKING, Metric
from graphrobust.models.hardening import OWN_PART, TRAIN_ON, is_monotone, rising_class
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track
from graphrobust.tasks import task_of
from graphrobust.tasks.base import Items
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.model_under_test import ModelUnderTest

log = logging.getLogger(__name__)

LARGEST_RADIUS = 100  # smoothing certifies nothing beyond it
ANY_RADIUS = 10**6  # the largest that can be asked for
_ROUNDING = 1e-12
_BATCH = 250  # versions between two steps of the progress bar


@dataclass(frozen=True, eq=False)
class Guarantee:
    """What no attack within a radius can change, and the least score that follows in any metric.

    For each node and class it says whether that can be predicted, and bounds its share of votes.
    """

    possible: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray

    def among(self, items: Items) -> "Guarantee":
        return Guarantee(*map(items.scores, (self.possible, self.lowest, self.highest)))

    def stays_right(self, metric: Metric, labels: np.ndarray) -> np.ndarray:
        """For each node, whether no other class can be decided on."""
        is_own = np.arange(self.possible.shape[1]) == labels[:, None]
        return (self._decided_by(metric).possible == is_own).all(axis=1)

    def least_score(self, metric: Metric, labels: np.ndarray) -> float | None:
        """Each node does its worst at once, as if it had the whole radius to itself."""
        if metric.score(self.lowest, labels) is None:
            return None
        if metric.name in OF_THE_RANKING:
            return self._of_the_ranking(metric, labels)
        if metric.threshold is not None:
            return self._decided_by(metric).least_score(replace(metric, threshold=None), labels)
        if metric.name == "macro_f1":
            classes = np.union1d(labels, np.flatnonzero(self.possible.any(axis=0)))
            each = [scores.f1(self._called(k, labels == k), labels == k) for k in classes]
            return float(np.mean(each))
        if metric.name in ("accuracy", "balanced_accuracy"):
            rivals = self.possible & (np.arange(self.possible.shape[1]) != labels[:, None])
            return metric.score(self.possible.astype(int) + rivals, labels)
        assert metric.positive is not None
        actual = labels == metric.positive
        return getattr(scores, metric.name)(self._called(metric.positive, actual), actual)

    def _decided_by(self, metric: Metric) -> "Guarantee":
        """A threshold alone decides for the positive class, and else the best other one wins."""
        if metric.threshold is None:
            return self
        classes = np.arange(self.possible.shape[1])
        possible = np.zeros_like(self.possible)
        possible[self.lowest[:, metric.positive] < metric.threshold] = True
        for rival in classes[classes != metric.positive]:
            least = self.lowest[:, [rival]]
            possible &= (self.highest > least) | ((self.highest == least) & (classes <= rival))
        possible[:, metric.positive] = self.highest[:, metric.positive] >= metric.threshold
        return replace(self, possible=possible)

    def _called(self, label: int, actual: np.ndarray) -> np.ndarray:
        """The class's own nodes if they must be, and the others if they can be."""
        is_certain = self.possible.sum(axis=1) == 1
        return self.possible[:, label] & (is_certain | ~actual)

    def _worst_shares(self, label: int, actual: np.ndarray) -> np.ndarray:
        return np.where(actual, self.lowest[:, label], self.highest[:, label])

    def _of_the_ranking(self, metric: Metric, labels: np.ndarray) -> float | None:
        positive = 1 if metric.name == "roc_auc" else metric.positive
        assert positive is not None
        actual = labels == positive
        ranking = self._worst_shares(positive, actual)
        if metric.name == "average_precision" and (self.lowest != self.highest).any():
            # A tie among positives raises this score, and an attack could break it.
            ranking = np.lexsort([~actual, ranking]).argsort() / len(ranking)
        as_two_classes = np.stack([1 - ranking, ranking], axis=1)
        return Metric(metric.name, 1, None, metric.at_precision).score(as_two_classes, actual * 1)


@dataclass(frozen=True, eq=False)
class VoteCertificate:
    """The exact certificate of voting. `votes` has a count for each node and class."""

    votes: np.ndarray

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.votes.argmax(axis=1)

    @cached_property
    def _against(self) -> np.ndarray:
        """The most flips after which each rival still loses. A lower class wins a tie."""
        is_lower = np.arange(self.votes.shape[1]) < self.predicted[:, None]
        return (self.votes.max(axis=1, keepdims=True) - self.votes - is_lower) // 2

    @cached_property
    def radii(self) -> np.ndarray:
        is_winner = np.arange(self.votes.shape[1]) == self.predicted[:, None]
        return np.where(is_winner, self.votes.max(), self._against).min(axis=1)

    def at(self, radius: int) -> Guarantee:
        parts = int(self.votes[0].sum())

        def shares(votes: np.ndarray) -> np.ndarray:
            return votes.clip(0, parts).astype(np.float32) / np.float32(parts)

        possible = self._against < radius
        possible[np.arange(len(possible)), self.predicted] = True
        return Guarantee(possible, shares(self.votes - radius), shares(self.votes + radius))


def least_probability(p: np.ndarray, noise: Noise, additions: int, removals: int) -> np.ndarray:
    """ρ: the least chance on the attacked graph of an event with chance `p` on the clean one.

    All that tells the two apart is how many of the attacked pairs the noise moves away from their
    clean state. The fewer, the likelier the clean graph, so the worst event takes the low counts.
    """
    clean = _counts(additions, noise.p_add, removals, noise.p_remove)
    attacked = _counts(additions, 1 - noise.p_remove, removals, 1 - noise.p_add)
    occurs = clean > 0
    clean_mass, attacked_mass = (np.cumsum([0, *each[occurs]]) for each in (clean, attacked))
    return np.interp(p, clean_mass, attacked_mass)


def _counts(first: int, first_chance: float, second: int, second_chance: float) -> np.ndarray:
    return np.convolve(_binomial(first, first_chance), _binomial(second, second_chance))


@lru_cache(maxsize=1024)
def _binomial(trials: int, chance: float) -> np.ndarray:
    return binom.pmf(np.arange(trials + 1), trials, chance)


def lower_bound(hits: np.ndarray, trials: int, confidence: float) -> np.ndarray:
    """Clopper and Pearson's, one-sided."""
    counts, places = np.unique(hits, return_inverse=True)
    bounds = betaincinv(counts.clip(min=1), trials - counts + 1, 1 - confidence)
    return np.where(counts > 0, bounds, 0.0)[places].reshape(hits.shape)


@dataclass(frozen=True, eq=False)
class SmoothCertificate:
    """The certificate of sparse smoothing, which holds with this `confidence`.

    `predicted` comes from other noise than `votes`. `flips` is "add", "remove" or "both".
    """

    predicted: np.ndarray
    votes: np.ndarray
    noise: Noise
    confidence: float
    flips: str

    @cached_property
    def radii(self) -> np.ndarray:
        """−1 where not even the prediction on the clean graph is sure."""
        own = self._at_least(self.votes[np.arange(len(self.votes)), self.predicted])
        radii = np.full(len(own), -1)
        holding = np.arange(len(own))
        for radius in range(LARGEST_RADIUS + 1):
            holding = holding[self._within(own[holding], radius) > 0.5 + _ROUNDING]
            if not len(holding):
                break
            radii[holding] = radius
        return radii

    def at(self, radius: int) -> Guarantee:
        possible = np.arange(self.votes.shape[1]) == self.predicted[:, None]
        possible[self.radii < radius] = True
        lowest = self._within(self._at_least(self.votes), radius)
        others = self._within(self._at_least(self._trials - self.votes), radius)
        return Guarantee(possible, lowest, 1 - others)

    @property
    def _trials(self) -> int:
        return int(self.votes[0].sum())

    def _at_least(self, hits: np.ndarray) -> np.ndarray:
        return lower_bound(hits, self._trials, self.confidence)

    def _within(self, p: np.ndarray, radius: int) -> np.ndarray:
        """ρ for the worst mix of additions and removals. Fewer flips never lower it."""
        if radius > LARGEST_RADIUS:
            return np.zeros_like(p)
        mixes = {"add": [radius], "remove": [0], "both": range(radius + 1)}[self.flips]
        least = p
        for additions in mixes:
            least = np.minimum(
                least, least_probability(p, self.noise, additions, radius - additions)
            )
        return least


@dataclass(frozen=True, eq=False)
class MonotoneCertificate:
    """Against additions, which can raise the share of the `positive` class and never lower it."""

    shares: np.ndarray
    positive: int

    def decisions_and_radii(self, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        decided = metric.decisions(self.shares)
        return decided, np.where(self.at(1).stays_right(metric, decided), ANY_RADIUS, 0)

    def at(self, radius: int) -> Guarantee:
        classes = np.arange(self.shares.shape[1])
        possible = classes == self.shares.argmax(axis=1)[:, None]
        if not radius:
            return Guarantee(possible, self.shares, self.shares)
        rises = classes == self.positive
        return Guarantee(possible | rises, self.shares * rises, np.maximum(self.shares, rises))


Certificate = VoteCertificate | SmoothCertificate | MonotoneCertificate


def certificate_of(
    trained: TrainedModel,
    graph: Graph,
    device: torch.device,
    samples: int,
    confidence: float,
    flips: str = "both",
) -> Certificate:
    """For the nodes that testing sees. Only smoothing needs the last three."""
    tested = ModelUnderTest(trained, device)
    if is_monotone(trained.info.model, trained.info.harden):
        shares = scores.probabilities(tested.outputs(view(graph, "test")))
        return MonotoneCertificate(shares, rising_class(trained))
    model = tested.instance()
    assert isinstance(model, Ensemble)
    whole = model.prepare_view(view(graph, "test"), device)
    votes = _counted(model, whole, model.versions)
    if not isinstance(model, Smoothed):
        return VoteCertificate(votes)
    fresh = range(FIRST_CERTIFYING_VERSION, FIRST_CERTIFYING_VERSION + samples)
    counts = np.zeros_like(votes)
    with track(f"Certifying {trained.info.model}", samples) as advance:
        for start in range(0, samples, _BATCH):
            batch = fresh[start : start + _BATCH]
            counts += _counted(model, whole, batch)
            advance(len(batch))
    return SmoothCertificate(votes.argmax(axis=1), counts, model.noise, confidence, flips)


def decisions_and_radii(certificate: Certificate, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Each node's class, and the most flips that cannot change it. −1 is no certificate."""
    if isinstance(certificate, MonotoneCertificate):
        return certificate.decisions_and_radii(metric)
    if metric.threshold is None:
        return certificate.predicted, certificate.radii
    votes = certificate.votes.astype(np.float32)
    decided = metric.decisions(votes / votes.sum(axis=1, keepdims=True))
    radii = np.full(len(decided), -1)
    for radius in count():
        holds = certificate.at(radius).stays_right(metric, decided)
        if not holds.any():
            break
        radii[holds] = radius
    return decided, radii


def _counted(model: Ensemble, whole: Whole, versions: range) -> np.ndarray:
    votes = model.votes(whole, versions).cpu().numpy()
    if not np.isfinite(votes).all():
        raise WorkError(
            "The model gives values that are not finite on some versions of this graph, so it "
            "has no certificate. Check how it treats a node without edges."
        )
    return votes.astype(np.int64)


def poisoning_obstacle(trained: TrainedModel, graph: Graph) -> str | None:
    """Why one flip before training could change more than one vote, if it could."""
    info = trained.info
    if is_monotone(info.model, info.harden):
        return "its weights depend on the training edges"
    if info.params.get(TRAIN_ON) != OWN_PART or info.imported:
        return (
            "every vote depends on all the training edges. "
            f"Train with --harden vote --set {TRAIN_ON}={OWN_PART}"
        )
    if info.tuning:
        return "its settings were tuned on all the edges. Train again with --set for --tune"
    if graph.split.inductive:
        return "one flip can change which nodes testing sees. Use a transductive split"
    return None


def edgeless_score(
    trained: TrainedModel, graph: Graph, metric: Metric, device: str, threads: int | None
) -> float | None:
    """A floor that holds at every radius, because no edge is read. A certificate has to beat it.

    It is of the model inside, which then needs no noise and no votes. Several members still vote.
    """
    seen = view(graph, "test").without_edges()
    with ModelUnderTest.running(trained, device, threads) as tested, torch.no_grad():
        wrapped: Any = tested.instance()
        model = wrapped.member(0) if wrapped.wraps and len(wrapped.members) == 1 else wrapped
        try:
            outputs = model(model.prepare_view(seen, tested.device)).cpu().numpy()
        except Exception as error:  # a user's model need not cope with an empty graph
            log.info("The model cannot run without edges (%s), so that floor is left out.", error)
            return None
    if model is not wrapped:  # a threshold is a share of the votes, and these would all agree
        metric = replace(metric, threshold=None)
    items = task_of(graph).items("test")
    return metric.score(items.scores(outputs), items.labels)
