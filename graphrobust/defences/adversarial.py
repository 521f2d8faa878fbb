"""Adversarial training (Gosch et al., NeurIPS 2023): each epoch sees a newly attacked graph."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.allowed_changes import edge_count, total_budget
from graphrobust.attacks.gradient.feature_edits import with_edits
from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.relaxation import SoftFlips
from graphrobust.attacks.methods.prbcd import ascend_in_blocks
from graphrobust.attacks.run import attack_series
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.features import edited
from graphrobust.graphs.split import UNLABELLED, Phase, Split
from graphrobust.graphs.threat_model import CLASS, WORDS, ThreatModel, checked_words, with_budget
from graphrobust.graphs.views import View, view, visible_nodes
from graphrobust.metrics.losses import at_threshold
from graphrobust.metrics.metric import OF_THE_RANKING, Metric, checked_metric
from graphrobust.metrics.thresholds import BOUGHT_BY_A_THRESHOLD, OperatingPoint
from graphrobust.models.base import Loss, Model, tensors_of
from graphrobust.models.hardening import AIM, START
from graphrobust.models.layer_cache import remembering
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.options import TRAINING_RATIO
from graphrobust.support.progress import without_notices
from graphrobust.tasks import task_of
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.carrying_over import carried_over
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.defence import Defence
from graphrobust.training.info import Threshold
from graphrobust.training.trainer import FinalCheck, Supervision, Trainer, class_weights
from graphrobust.training.weights import copy_weights, load_weights

log = logging.getLogger(__name__)

DEFAULT_THREAT = {"ratio": 0.05, "local_budget": 0.5}
_LEAST_BLOCK = 20_000
_JUDGING_PASSES = 300


class Adversarial(Defence):
    """Hardening by `AdversarialTrainer`."""

    def threat_model(self, graph: Graph) -> dict[str, Any]:
        """Controlled nodes that are no class come as their numbers, so that no file is needed."""
        assert self.entry.hardening
        given = dict(self.entry.hardening.against)
        further = {key: given.pop(key) for key in (AIM, START) if key in given}
        _metric_of(further, graph)
        if self.start is None:
            further.pop(START, None)
        given = given or dict(DEFAULT_THREAT)
        ratio = given.pop("ratio", None)
        words = with_budget(checked_words(given), ratio is not None)
        named = threat_model_for(graph, words)
        if self.start is None:
            _require_within_reach_of_prbcd(named, graph)
            named = replace(named, edge_values=())
        if not (named.target_nodes or CLASS).startswith(CLASS):
            raise InputError(
                "A model must not be fitted to the targets that will test it. For adversarial "
                "training, give --target-nodes a class."
            )
        found = named.words
        if not (named.controlled or CLASS).startswith(CLASS):
            found["controlled"] = list(named.controlled_nodes)
        budget = {} if ratio is None else {"ratio": TRAINING_RATIO.check(ratio)}
        return budget | found | further

    def trainer(self, member: Model, graph: Graph, device: torch.device) -> Trainer:
        if not graph.split.inductive:
            member.warn(
                "The split is transductive, so adversarial training saw the clean graph around "
                "the test nodes, and the model may only have memorised it. Test it on a graph "
                "generated with --inductive.",
                is_fault=True,
            )
        against = self.threat_model(graph)
        return AdversarialTrainer(
            member, graph, self.params, device, against, self.seed, self.start
        )


def _require_within_reach_of_prbcd(named: ThreatModel, graph: Graph) -> None:
    remedy = "or go on from trained --weights"
    if named.one_way and not graph.schema:
        raise NotApplicableError(
            "Adversarial training flips pairs, so it cannot honour --controlled-direction. "
            f"Leave that out, to train against both directions, {remedy}."
        )
    if named.new_nodes:
        raise NotApplicableError(
            f"Adversarial training adds no nodes. Leave out --new-nodes, {remedy}."
        )
    if named.sets_edge_values:
        raise NotApplicableError(
            "Adversarial training gives new edges the typical values, so it cannot honour "
            f"--edge-values. Leave that out, {remedy}."
        )


def _metric_of(against: Mapping[str, Any], graph: Graph) -> Metric:
    aim = dict(against.get(AIM, {}))
    return checked_metric(graph.class_names, aim.pop("metric", None), **aim)


class AdversarialTrainer(Trainer):
    """Trains and validates on attacked graphs, so the best epoch is the best under attack.

    Recall could be bought with precision. So each epoch is judged at the threshold that keeps the
    clean precision of the `start`, or else of a plain training, and the model gets that threshold.
    """

    def __init__(
        self,
        model: Model,
        graph: Graph,
        params: Mapping[str, Any],
        device: torch.device,
        against: Mapping[str, Any],
        seed: int,
        start: TrainedModel | None = None,
    ) -> None:
        super().__init__(model, graph, params, device)
        self._graph = graph
        self._device = device
        self._against = against
        self._start = start
        self._aim = _metric_of(against, graph)
        if start:  # preparing for training may have fitted scales, which belong to the weights
            load_weights(model.owner, start.weights)
            self._train_input = model.prepare_view(view(graph, "train"), device)
            self.validation_input = model.prepare_view(view(graph, "val"), device)
            self._aim = start.info.deciding(self._aim)
        self._is_aimed = AIM in against or start is not None
        if self._is_aimed and self.metric is None:  # it is scored on logits that are `_shifted`
            self.metric = replace(self._aim, threshold=None)
        self._rng = np.random.default_rng(seed)
        self._validation_seed = self._next_seed()  # one for all epochs, so that they compare
        self._final_score: float | None = None

    def fit(self, description: str) -> int:
        graph, device = self._graph, self._device
        labels = self._learn_from_a_plain_model()
        task = task_of(graph)
        shown = task.shown("train")
        is_taught = (labels["train"] != UNLABELLED) & ~np.isin(shown, task.split.val)
        taught = replace(task.items("train", shown[is_taught]), labels=labels["train"][is_taught])
        self._train = Supervision(taught, device, class_weights(self.model, self.params, graph))
        goals: dict[Phase, np.ndarray] = {"train": taught.nodes, "val": task.items("val").nodes}
        self._adversaries = {
            phase: Adversary(graph, phase, goal, labels[phase], self._against, device, self._start)
            for phase, goal in goals.items()
        }
        before = self._worst_in_validation() if self._start else None
        for _ in range(self.params["warm_up"]):
            self.model.train().train_epoch(self._train_input, self._train.loss, self._optimizer)
        epochs = self.params["warm_up"] + super().fit(description)
        self._final_score = self._worst_in_validation()
        if before is not None:
            self._require_no_loss(before, self._final_score)
        return epochs

    def loss_on(self, labelled: Supervision) -> Loss:
        """An attack leaves some nodes far wrong, and their cross-entropy would drown the rest."""
        attacked = labelled.margin_loss if self.params["margin_loss"] else labelled.loss
        if labelled is self.validation or not self._is_aimed:
            return attacked
        # Alone, the attacked graph teaches that an attack's own edges mark the attacked class.
        return lambda logits: attacked(logits) + labelled.loss(self.model(self._train_input))

    def training_input(self) -> Any:
        return self._attacked("train", self._deciding(), self._next_seed())

    def validation_logits(self) -> Tensor:
        metric = self._deciding()
        return _shifted(metric, self.model(self._attacked("val", metric, self._validation_seed)))

    def final_check(self) -> FinalCheck:
        threshold, metric = None, self._deciding()
        if self._point.held and metric.threshold and metric.positive is not None:
            name = self._graph.class_names[metric.positive]
            threshold = Threshold(metric.positive, name, metric.threshold, self._point.at_precision)
            notice = "The hardened model's threshold is %.4g, for a %s of %.3f in validation."
            log.info(notice, metric.threshold, self._point.held, self._point.least)
        check = super().final_check()
        return replace(check, score_under_attack=self._final_score, threshold=threshold)

    @torch.no_grad()
    def _worst_in_validation(self) -> float:
        """After given weights it takes a longer attack, whose flips no epoch has been chosen by."""
        metric, adversary = self._deciding(), self._adversaries["val"]
        steps = _JUDGING_PASSES if self._start else self.params["attack_steps"]
        adversary.forget()
        seen = adversary.attacked(self.model, steps, self._validation_seed, metric)
        logits = _shifted(metric, self.model(self.model.prepare_view(seen, self._device)))
        return self.validation.score(self.metric or Metric(), logits)

    def _require_no_loss(self, before: float, after: float) -> None:
        assert self.metric
        held = f" at equal {self._point.held}" if self._point.held else ""
        change = f"{self.metric.name} under attack{held} went from {before:.3f} to {after:.3f}"
        if after < before:
            raise WorkError(
                f"Adversarial training made the model worse: in validation its {change}. Lower "
                "lr, or let `graphrobust remedy` try other models."
            )
        log.info("In validation the model's %s.", change)

    def _attacked(self, phase: Phase, metric: Metric, seed: int) -> Any:
        steps = self.params["attack_steps"]
        seen = self._adversaries[phase].attacked(self.model, steps, seed, metric)
        return self.model.prepare_view(seen, self._device)

    def _deciding(self) -> Metric:
        """The aim, at the threshold that suits the model as it is now."""
        return self._point.metric_for(*self._clean_scores()) if self._point.held else self._aim

    @torch.no_grad()
    def _clean_scores(self) -> tuple[np.ndarray, np.ndarray]:
        items = task_of(self._graph).items("val")
        return items.scores(self.model.eval()(self.validation_input)).cpu().numpy(), items.labels

    def _next_seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _learn_from_a_plain_model(self) -> dict[Phase, np.ndarray]:
        """Sets the operating point, and gives labels for each phase's view.

        They are the known ones, and for the rest those of the `start` or of a plain training.
        """
        graph, model = self._graph, self.model
        first_weights = copy_weights(model)
        needs_point = self._aim.name in BOUGHT_BY_A_THRESHOLD and not self._aim.at_precision
        if (self.params["self_training"] or needs_point) and not self._start:
            Trainer(model, graph, self.params, self._device).fit("Training the teacher")
        self._point = OperatingPoint.like(self._aim, *self._clean_scores())
        metric = self._deciding()
        inputs: dict[Phase, Any] = {"train": self._train_input, "val": self.validation_input}
        task = task_of(graph)
        known = {"train": task.split.train, "val": np.append(task.split.train, task.split.val)}
        labels = {}
        for phase, prepared in inputs.items():
            shown = task.shown(phase)
            items = task.items(phase, shown)
            guessed: Any = UNLABELLED
            if self.params["self_training"]:
                with torch.no_grad():
                    guessed = metric.decisions(items.scores(model.eval()(prepared)).cpu().numpy())
            labels[phase] = np.where(np.isin(shown, known[phase]), items.labels, guessed)
        model.load_state_dict(first_weights, strict=False)
        return labels


def _shifted(metric: Metric, logits: Tensor) -> Tensor:
    """Such that the highest is the class that the metric's threshold decides on."""
    return logits if metric.name in OF_THE_RANKING else at_threshold(metric, logits)


class Adversary:
    """The attacker inside adversarial training: PRBCD on the model as it is at that moment.

    For a model that goes on from a `start` it is the search, which needs no gradient and keeps
    any threat model. Each of its attacks goes on from the last one's flips.

    It attacks the `goal`, which are positions in the phase's view, and knows their `labels`.
    `labels` has an entry for each node of that view, and no test node's true one.
    """

    def __init__(
        self,
        graph: Graph,
        phase: Phase,
        goal: np.ndarray,
        labels: np.ndarray,
        against: Mapping[str, Any],
        device: torch.device,
        start: TrainedModel | None = None,
    ) -> None:
        self._graph = graph
        self._seen = seen = view(graph, phase)
        self._labels = labels
        self._device = device
        words = {word: value for word, value in against.items() if word in WORDS}
        named = _among(visible_nodes(graph, phase), graph, goal, labels, words)
        self._goal = np.array(named.targets) if named.targets else goal
        own = replace(
            graph,
            adjacency=seen.adjacency,
            x=seen.x,
            y=labels,
            split=Split(goal[:0], goal[:0], self._goal),
            perturbation=None,
            names=replace(graph.names, nodes=None),
            arcs=seen.arcs if graph.schema or start else None,
        )
        budget = total_budget(None, named, own)
        if "ratio" in against:
            # A tester's flips fall on the test nodes. As many for each node are made here.
            own_edges = edge_count(own, single_arcs=False)
            edges = own_edges * graph.num_nodes / own.num_nodes
            each = against["ratio"] * edges / max(len(task_of(graph).split.test), 1)
            budget = max(1, min(round(each * len(goal)), own_edges))
        on_one_graph = replace(named, target_nodes=None, targets=(), flips_per_target=None)
        nodes = np.arange(own.num_nodes)
        self._task = AttackTask(
            own, budget, "evasion", nodes, 0, device.type, threat_model=on_one_graph
        )
        self._x, self._adjacency = tensors_of(seen, device)
        self._has_gradient: bool | None = None
        self._start = start and carried_over(start, own, device.type, None)
        self._last: Graph | None = None

    def forget(self) -> None:
        self._last = None

    def attacked(self, model: Model, steps: int, seed: int, metric: Metric | None = None) -> View:
        metric = metric or Metric()
        if self._start:
            return self._searched(model, steps, seed, metric)
        task = replace(self._task, seed=seed)
        block = max(_LEAST_BLOCK, 20 * task.budget)
        ascent = partial(ascend_in_blocks, task, steps=steps, step_size=None, block_size=block)
        with _frozen(model), remembering(model, self._x), torch.enable_grad():
            found = with_edits(task, self._objective(self._reachable(model), metric), ascent)
        seen = self._seen
        if self._graph.schema:
            return replace(seen.flipped(found.flips), x=edited(seen.x, found.edits))
        return replace(
            seen,
            adjacency=toggle(seen.adjacency, found.flips),
            x=edited(seen.x, found.edits),
            arcs=seen.arcs and seen.arcs.flipped(found.flips, single=False),
        )

    def _searched(self, model: Model, passes: int, seed: int, metric: Metric) -> View:
        assert self._start
        task, graph = self._task, self._task.graph
        weights = {name: each.cpu() for name, each in copy_weights(model.owner).items()}
        victim = replace(self._start, weights=type(self._start.weights)(weights))
        positive = None if metric.positive is None else graph.class_names[metric.positive]
        aim = {**asdict(metric), "positive": positive}
        params = {"metric": aim.pop("name"), **aim, "passes": passes, "true_labels": True}
        ratio = (task.budget + 0.5) / max(edge_count(graph, graph.directed), 1)
        with without_notices(attack_series), torch.enable_grad():
            (self._last,) = attack_series(
                graph,
                "search",
                [ratio],
                seed=seed,
                params=params,
                victim=victim,
                start=self._last,
                device=task.device,
                threat_model=task.threat_model,
            )
        return view(self._last, "test")

    def _objective(self, model: Model, metric: Metric) -> Objective:
        items = NodeItems(self._labels[self._goal], self._goal)
        loss, tensors = "probability-margin", (self._x, self._adjacency)
        return Objective.on(self._seen, model, items, self._device, loss, metric, tensors)

    def _reachable(self, model: Model) -> Model:
        if self._has_gradient is None:
            clean = SoftFlips.on(self._seen)
            gradient = self._objective(model, Metric()).gradient_at(clean, clean.pairs[:0])
            is_usable = gradient is not None and np.isfinite(gradient).all() and gradient.any()
            self._has_gradient = bool(is_usable or not self._task.budget)
            if not self._has_gradient:
                log.warning(
                    "The model gives no gradient for the edges, so it trains on attacks on a GCN. "
                    "An edge_weight argument would let them aim at the model itself."
                )
        return model if self._has_gradient else self._surrogate

    @cached_property
    def _surrogate(self) -> Model:
        nodes = np.arange(self._graph.num_nodes)
        task = AttackTask(self._graph, 0, "evasion", nodes, 0, self._device.type)
        return task.surrogate(self._device).frozen()


def _among(
    nodes: np.ndarray, graph: Graph, goal: np.ndarray, labels: np.ndarray, words: Mapping[str, Any]
) -> ThreatModel:
    """With positions among `nodes`. A class stands for the nodes that `labels` puts in it."""
    y = np.full_like(graph.y, UNLABELLED)
    y[nodes] = labels
    as_known = replace(graph, y=y, split=Split(goal[:0], goal[:0], nodes[goal]))
    named = threat_model_for(as_known, words)
    controlled = np.flatnonzero(np.isin(nodes, named.controlled_nodes))
    if named.controlled is not None and not len(controlled):
        raise NotApplicableError(
            "Training sees none of the controlled nodes. Name their class in --controlled."
        )
    targets = np.searchsorted(nodes, named.targets)
    return replace(
        named, targets=tuple(targets.tolist()), controlled_nodes=tuple(controlled.tolist())
    )


@contextmanager
def _frozen(model: Model) -> Iterator[None]:
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.eval().requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad = True
