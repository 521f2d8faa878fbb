"""Adversarial training (Gosch et al., NeurIPS 2023): each epoch sees a newly attacked graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrobust.attacks.threats import checked_words, threat_model_for, with_budget
from graphrobust.defences.adversary import Adversary
from graphrobust.graphs.graph import UNLABELLED, Graph, Phase
from graphrobust.graphs.threat_model import CLASS
from graphrobust.graphs.views import view, visible_nodes
from graphrobust.models.base import Loss, Model
from graphrobust.support.errors import InputError
from graphrobust.support.params import Positive, checked
from graphrobust.training.defence import Defence
from graphrobust.training.final_check import FinalCheck
from graphrobust.training.targets import Targets, class_weights
from graphrobust.training.trainer import Trainer
from graphrobust.training.weights import copy_weights

DEFAULT_THREAT = {"ratio": 0.05, "local_budget": 0.5}


class Adversarial(Defence):
    def threat_model(self, graph: Graph) -> dict[str, Any]:
        """Controlled nodes that are no class come as their numbers, so that no file is needed."""
        assert self.entry.hardening
        given = dict(self.entry.hardening.against or DEFAULT_THREAT)
        ratio = given.pop("ratio", None)
        words = with_budget(checked_words(given), ratio is not None)
        named = threat_model_for(graph, words)
        if not (named.target_nodes or CLASS).startswith(CLASS):
            raise InputError(
                "A model must not be fitted to the targets that will test it. For adversarial "
                "training, give --target-nodes a class."
            )
        found = named.words
        if not (named.controlled or CLASS).startswith(CLASS):
            found["controlled"] = list(named.controlled_nodes)
        return found if ratio is None else {"ratio": checked("ratio", ratio, Positive), **found}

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
    """The best epoch is the best under attack."""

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
        is_val = np.isin(visible_nodes(graph, "train"), graph.split.val)
        taught = np.flatnonzero((labels["train"] != UNLABELLED) & ~is_val)
        seen = replace(view(graph, "train"), y=labels["train"], targets=taught)
        self._train = Targets(seen, device, class_weights(self.model, self.params, graph))
        goals: dict[Phase, np.ndarray] = {"train": taught, "val": view(graph, "val").targets}
        self._adversaries = {
            phase: Adversary(graph, phase, goal, labels[phase], self._against, device)
            for phase, goal in goals.items()
        }
        for _ in range(self.params["warm_up"]):
            self.model.train().train_epoch(self._train_input, self._train.loss, self._optimizer)
        return self.params["warm_up"] + super().fit(description)

    def loss_on(self, targets: Targets) -> Loss:
        """An attack leaves some nodes far wrong, and their cross-entropy would drown the rest."""
        return targets.margin_loss if self.params["margin_loss"] else targets.loss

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
        known = {"train": graph.split.train, "val": np.append(graph.split.train, graph.split.val)}
        labels = {}
        for phase, prepared in inputs.items():
            nodes = visible_nodes(graph, phase)
            guessed: Any = UNLABELLED
            if self.params["self_training"]:
                with torch.no_grad():
                    guessed = model.eval()(prepared).argmax(1).cpu().numpy()
            labels[phase] = np.where(np.isin(nodes, known[phase]), graph.y[nodes], guessed)
        model.load_state_dict(untrained, strict=False)
        return labels
