"""What `remedy` tries for a model, and the validation that stands in for the test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from graphrobust.analysis.mlp_floor import best_mlp, stop_on
from graphrobust.attacks.target_nodes import is_recipe, threat_model_for
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import edge_pairs, toggle
from graphrobust.graphs.split import UNLABELLED, Phase, Split
from graphrobust.graphs.threat_model import CLASS, TYPE, Words
from graphrobust.metrics.metric import Metric
from graphrobust.models.entry import CLASS_WEIGHTS, ModelEntry
from graphrobust.models.hardening import ADVERSARIAL, NO_EDGES
from graphrobust.support.errors import NotApplicableError
from graphrobust.training.carrying_over import class_weights_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.train import train
from graphrobust.verdicts.audit_budgets import AuditLevel

ROBUST_BUILT_INS = ("rung", "gnnguard", "evennet")
_LEAST_TARGETS = 20  # on fewer, chance would choose
_FEW_FEATURES = 64  # of so few, a model cannot do without half


class Remedy(NamedTuple):
    """One thing to try. A floor reads no edge."""

    name: str
    make: Callable[[], TrainedModel]
    is_floor: bool = False


@dataclass(frozen=True, eq=False)
class Remedies:
    """Those for the model `shipped` on `graph`, against the audit's largest `level`."""

    shipped: TrainedModel
    graph: Graph
    metric: Metric
    level: AuditLevel
    seed: int
    runtime: Runtime

    def __iter__(self) -> Iterator[Remedy]:
        """The floors come first, since they win a tie, and the slowest training comes last."""
        yield Remedy("mlp", self._mlp, is_floor=True)
        yield Remedy(NO_EDGES, self._without_edges, is_floor=True)
        yield Remedy("monotone", self._monotone)
        yield Remedy("unchanged", lambda: self.shipped)
        yield from (Remedy(name, partial(self._built_in, name)) for name in ROBUST_BUILT_INS)
        yield Remedy(ADVERSARIAL, self._adversarial)

    @cached_property
    def _training_graph(self) -> Graph:
        """Training sees no validation or test node, so it cannot memorise their edges."""
        return replace(self.graph, split=replace(self.graph.split, inductive=True))

    @property
    def _positive(self) -> str | None:
        positive = self.metric.positive
        return None if positive is None else self.graph.class_names[positive]

    def _train(self, graph: Graph, model: Any, **options: Any) -> TrainedModel:
        return train(graph, model, seed=self.seed, **options, **self.runtime._asdict())

    def _mlp(self) -> TrainedModel:
        return best_mlp(self._training_graph, self.metric, self.seed, *self.runtime)

    def _from_its_weights(self, graph: Graph, **options: Any) -> TrainedModel:
        info = self.shipped.info
        entry: ModelEntry = replace(self.shipped.model_entry().hardened_by(None), procedure=None)
        own = entry.model_arguments(info.params) if info.procedure is None else info.model_arguments
        params = {**(own or {}), **options.pop("params", {})}
        weights = None if info.answers else self.shipped
        return self._train(
            graph, entry, params=params, weights=weights, trained_on_split=True, **options
        )

    def _without_edges(self) -> TrainedModel:
        return self._from_its_weights(self.graph, harden=NO_EDGES)

    def _monotone(self) -> TrainedModel:
        if self._positive is None:
            raise NotApplicableError("It guards one class. Name that with --positive.")
        if self.level.words.get("flips") == "remove":
            raise NotApplicableError("It guards against additions, and this attacker removes.")
        params = {"positive": self._positive}
        return self._train(self._training_graph, "monotone", params=params, tune={"layers": [3, 2]})

    def _built_in(self, name: str) -> TrainedModel:
        graph = self._training_graph
        params: dict[str, Any] = {}
        if self.metric.name != "accuracy":
            params |= {"class_weights": "balanced", "stop_on": stop_on(graph, self.metric)}
        if not sparse.issparse(graph.inputs) and graph.num_features < _FEW_FEATURES:
            params["dropout"] = 0.0
        return self._train(graph, name, params=params)

    def _adversarial(self) -> TrainedModel:
        if self.shipped.info.answers:
            raise NotApplicableError("A function or an exported model has no weights to train.")
        level = standing_in(self.level, self.graph, self.metric, ("train", "val"))
        words = dict(level.words)
        if not str(words.get("target_nodes", CLASS)).startswith(CLASS):
            # Any node may be a target, with as many flips as one has.
            flips = words.pop("flips_per_target", None)
            words = {word: words[word] for word in words.keys() - {"target_nodes", "joint"}}
            if flips is not None:
                words.setdefault("local_budget", flips if isinstance(flips, int) else 1.0)
        weights = class_weights_of(self.shipped, self.shipped, self.graph, *self.runtime)
        metric = self.metric
        cut = {"at_precision": metric.at_precision}
        if metric.at_precision is None:
            cut = {"threshold": metric.threshold}
        return self._from_its_weights(
            self._training_graph,
            harden=ADVERSARIAL,
            params={CLASS_WEIGHTS.name: weights} if weights else {},
            metric=metric.name,
            positive=self._positive,
            ratio=self.level.ratio,
            **cut,
            **words,
        )


def validation_as_test(graph: Graph) -> Graph:
    """The validation nodes take the place of the test nodes, whose labels are gone.

    Those keep their edges unless the split is inductive, so that a threshold is chosen at the
    degrees that the model will meet.
    """
    split, y = graph.split, graph.y.copy()
    tested = split.used_in("test")
    y[tested] = UNLABELLED
    graph = replace(graph, y=y, split=Split(split.train, split.val[:0], split.val, split.inductive))
    if not split.inductive:
        return graph
    pairs, arcs = edge_pairs(graph.adjacency), graph.arcs
    adjacency = toggle(graph.adjacency, pairs[np.isin(pairs, tested).any(axis=1)])
    arcs = arcs and arcs.select(np.isin(arcs.index, tested).sum(axis=0) == 0)
    return replace(graph, adjacency=adjacency, arcs=arcs)


def standing_in(
    level: AuditLevel, graph: Graph, metric: Metric, phases: Sequence[Phase] = ("val",)
) -> AuditLevel:
    """The same attacker for the nodes of these phases.

    Each validation node gets a test node's share of a ratio. Listed test nodes give way to as
    large a share of each phase's nodes, among which the positive class comes first.
    """
    split, words = graph.split, dict(level.words)
    ratio = level.ratio
    if ratio:
        ratio = max(ratio * len(split.val) / len(split.test), 1.5 / graph.num_edges)
    listed: Words = {
        name: words[name]
        for name in ("target_nodes", "controlled")
        if name in words and not is_recipe(words[name])
    }
    resolved = threat_model_for(graph, listed)
    for name, word, nodes in (
        ("target_nodes", resolved.target_nodes, resolved.targets),
        ("controlled", resolved.controlled, resolved.controlled_nodes),
    ):
        if word is None or word.startswith((CLASS, TYPE)):
            words |= {name: word} if word else {}
            continue
        others = np.setdiff1d(nodes, split.test)
        share = (len(nodes) - len(others)) / len(split.test)
        for own in (np.random.default_rng(0).permutation(split[phase]) for phase in phases):
            ranked = own[np.argsort(graph.y[own] != metric.positive, kind="stable")]
            least = _LEAST_TARGETS if name == "target_nodes" and share else 0
            others = np.union1d(others, ranked[: max(int(np.ceil(share * len(own))), least)])
        words[name] = others.astype(int).tolist()
    return AuditLevel(ratio, words)
