"""Adversarial training (Gosch et al., NeurIPS 2023): each epoch sees a newly attacked graph."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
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
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.attacks.task import AttackTask
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import toggle
from graphrobust.graphs.features import edited
from graphrobust.graphs.split import UNLABELLED, Phase, Split
from graphrobust.graphs.threat_model import CLASS, ThreatModel, checked_words, with_budget
from graphrobust.graphs.views import View, view, visible_nodes
from graphrobust.metrics.metric import Metric
from graphrobust.models.base import Loss, Model, tensors_of
from graphrobust.models.layer_cache import remembering
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.options import TRAINING_RATIO
from graphrobust.tasks import task_of
from graphrobust.tasks.nodes import NodeItems
from graphrobust.training.defence import Defence
from graphrobust.training.trainer import FinalCheck, Supervision, Trainer, class_weights
from graphrobust.training.weights import copy_weights

log = logging.getLogger(__name__)

DEFAULT_THREAT = {"ratio": 0.05, "local_budget": 0.5}
_LEAST_BLOCK = 20_000


class Adversarial(Defence):
    """Hardening by `AdversarialTrainer`."""

    def threat_model(self, graph: Graph) -> dict[str, Any]:
        """Controlled nodes that are no class come as their numbers, so that no file is needed."""
        assert self.entry.hardening
        given = dict(self.entry.hardening.against or DEFAULT_THREAT)
        ratio = given.pop("ratio", None)
        words = with_budget(checked_words(given), ratio is not None)
        if "controlled_direction" in words and not graph.schema:
            raise NotApplicableError(
                "Adversarial training flips pairs, so it cannot honour --controlled-direction. "
                "Leave that out, to train against both directions."
            )
        if "new_nodes" in words:
            raise NotApplicableError("Adversarial training adds no nodes. Leave out --new-nodes.")
        named = threat_model_for(graph, words)
        if named.sets_edge_values:
            raise NotApplicableError(
                "Adversarial training gives new edges the typical values, so it cannot honour "
                "--edge-values. Leave that out."
            )
        named = replace(named, edge_values=())
        if not (named.target_nodes or CLASS).startswith(CLASS):
            raise InputError(
                "A model must not be fitted to the targets that will test it. For adversarial "
                "training, give --target-nodes a class."
            )
        found = named.words
        if not (named.controlled or CLASS).startswith(CLASS):
            found["controlled"] = list(named.controlled_nodes)
        return found if ratio is None else {"ratio": TRAINING_RATIO.check(ratio), **found}

    def trainer(self, member: Model, graph: Graph, device: torch.device) -> Trainer:
        if not graph.split.inductive:
            member.warn(
                "The split is transductive, so adversarial training saw the clean graph around "
                "the test nodes, and the model may only have memorised it. Test it on a graph "
                "generated with --inductive.",
                is_fault=True,
            )
        against = self.threat_model(graph)
        return AdversarialTrainer(member, graph, self.params, device, against, self.seed)


class AdversarialTrainer(Trainer):
    """Trains and validates on attacked graphs, so the best epoch is the best under attack."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        params: Mapping[str, Any],
        device: torch.device,
        against: Mapping[str, Any],
        seed: int,
    ) -> None:
        super().__init__(model, graph, params, device)
        self._graph = graph
        self._device = device
        self._against = against
        self._rng = np.random.default_rng(seed)
        self._validation_seed = self._next_seed()  # one for all epochs, so that they compare

    def fit(self, description: str) -> int:
        graph, device = self._graph, self._device
        labels = self._assumed_labels()
        task = task_of(graph)
        shown = task.shown("train")
        is_taught = (labels["train"] != UNLABELLED) & ~np.isin(shown, task.split.val)
        taught = replace(task.items("train", shown[is_taught]), labels=labels["train"][is_taught])
        self._train = Supervision(taught, device, class_weights(self.model, self.params, graph))
        goals: dict[Phase, np.ndarray] = {"train": taught.nodes, "val": task.items("val").nodes}
        self._adversaries = {
            phase: Adversary(graph, phase, goal, labels[phase], self._against, device)
            for phase, goal in goals.items()
        }
        for _ in range(self.params["warm_up"]):
            self.model.train().train_epoch(self._train_input, self._train.loss, self._optimizer)
        return self.params["warm_up"] + super().fit(description)

    def loss_on(self, labelled: Supervision) -> Loss:
        """An attack leaves some nodes far wrong, and their cross-entropy would drown the rest."""
        return labelled.margin_loss if self.params["margin_loss"] else labelled.loss

    def training_input(self) -> Any:
        return self._attacked("train", self._next_seed())

    def validation_logits(self) -> Tensor:
        return self.model(self._attacked("val", self._validation_seed))

    @torch.no_grad()
    def final_check(self) -> FinalCheck:
        logits, validation = self.validation_logits(), self.validation
        score = (
            validation.score(self.metric, logits) if self.metric else validation.accuracy(logits)
        )
        return replace(super().final_check(), score_under_attack=score)

    def _attacked(self, phase: Phase, seed: int) -> Any:
        seen = self._adversaries[phase].attacked(self.model, self.params["attack_steps"], seed)
        return self.model.prepare_view(seen, self._device)

    def _next_seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _assumed_labels(self) -> dict[Phase, np.ndarray]:
        """In each phase's view: the known labels, and for the rest a plainly trained model's."""
        graph, model = self._graph, self.model
        untrained = copy_weights(model)
        if self.params["self_training"]:
            Trainer(model, graph, self.params, self._device).fit("Training the teacher")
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
                    guessed = items.scores(model.eval()(prepared)).argmax(1).cpu().numpy()
            labels[phase] = np.where(np.isin(shown, known[phase]), items.labels, guessed)
        model.load_state_dict(untrained, strict=False)
        return labels


class Adversary:
    """The attacker inside adversarial training: PRBCD on the model as it is at that moment.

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
    ) -> None:
        self._graph = graph
        self._seen = seen = view(graph, phase)
        self._labels = labels
        self._device = device
        words = {word: value for word, value in against.items() if word != "ratio"}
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
            arcs=seen.arcs if graph.schema else None,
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

    def attacked(self, model: Model, steps: int, seed: int) -> View:
        task = replace(self._task, seed=seed)
        block = max(_LEAST_BLOCK, 20 * task.budget)
        ascent = partial(ascend_in_blocks, task, steps=steps, step_size=None, block_size=block)
        with _frozen(model), remembering(model, self._x), torch.enable_grad():
            found = with_edits(task, self._objective(self._reachable(model)), ascent)
        seen = self._seen
        if self._graph.schema:
            return replace(seen.flipped(found.flips), x=edited(seen.x, found.edits))
        return replace(
            seen,
            adjacency=toggle(seen.adjacency, found.flips),
            x=edited(seen.x, found.edits),
            arcs=seen.arcs and seen.arcs.flipped(found.flips, single=False),
        )

    def _objective(self, model: Model) -> Objective:
        items = NodeItems(self._labels[self._goal], self._goal)
        loss, tensors = "probability-margin", (self._x, self._adjacency)
        return Objective.on(self._seen, model, items, self._device, loss, Metric(), tensors)

    def _reachable(self, model: Model) -> Model:
        if self._has_gradient is None:
            clean = SoftFlips.on(self._seen)
            gradient = self._objective(model).gradient_at(clean, clean.pairs[:0])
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
