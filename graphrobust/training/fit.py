"""One fit: a model with one set of settings on one graph, by whichever procedure it has."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.kept import kept_by
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import training_digest, view
from graphrobust.models.base import Model, tensors_of
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.own.sizes import Sizes
from graphrobust.models.own.state import reinitialize
from graphrobust.models.user import UserModel
from graphrobust.support.digest import digest
from graphrobust.support.sources import code_digest
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.final_check import FinalCheck
from graphrobust.training.info import TrainingInfo
from graphrobust.training.matching import graph_parts, meanings
from graphrobust.training.own_procedure import run_procedure
from graphrobust.training.restoring import other_generators_seeded
from graphrobust.training.targets import Targets
from graphrobust.training.trainer import Trainer
from graphrobust.training.weights import ModuleWeights, copy_weights, load_weights


@dataclass(frozen=True)
class Fitter:
    """`graph` is the one to fit on: clean, or poisoned."""

    graph: Graph
    entry: ModelEntry
    seed: int
    device: str
    threads: int | None
    cache: dict[str, TrainedModel] | None = None

    @cached_property
    def clean_digest(self) -> str:
        return training_digest(self.graph.clean)

    @cached_property
    def graph_digest(self) -> str:
        return training_digest(self.graph) if self.graph.perturbation else self.clean_digest

    def fit(self, params: dict[str, Any]) -> TrainedModel:
        key = None if self.cache is None else self._key(params)
        if self.cache is None or key is None:
            return self._run(params)
        if key not in self.cache:
            self.cache[key] = self._run(params)
        return self.cache[key]

    def adopt(self, params: dict[str, Any], weights: Any) -> TrainedModel:
        """Take these weights, and fit nothing."""
        return self._run(params, weights)

    def _key(self, params: dict[str, Any]) -> str | None:
        """None for code that was passed as an object, which may have changed unseen."""
        entry = self.entry
        users_code = [entry] if isinstance(entry, UserEntry) else []
        sources: list[Any] = [*users_code, *([entry.procedure] if entry.procedure else [])]
        if any(source.given is not None for source in sources):
            return None
        # A package that was edited runs as it was until it is reloaded, which its id shows.
        code = [(each.name, code_digest(each.target), id(each.load())) for each in sources]
        graphs = [self.graph_digest, self.clean_digest]
        runtime = [self.seed, self.device, self.threads]
        return digest(graphs, entry.name, code, entry.graph_input, params, runtime)

    def _run(self, params: dict[str, Any], weights: Any = None) -> TrainedModel:
        graph = self.graph
        with (
            running_on(self.device, self.threads, self.seed) as device,
            other_generators_seeded(self.seed),
        ):
            arguments = self.entry.model_arguments(params)
            sizes = Sizes(graph.inputs.shape[1], graph.num_classes, graph.clean.num_nodes)
            model = self.entry.construct(arguments, sizes)
            started = time.perf_counter()
            if weights is None:
                epochs_run, check = self._train(model, params, device)
            else:
                epochs_run, check = 0, self._load(model, weights, device)
            info = TrainingInfo(
                model=self.entry.name,
                params=params,
                seed=self.seed,
                dataset=graph.origin.dataset,
                split_seed=graph.origin.seed,
                in_channels=sizes.features,
                out_channels=sizes.classes,
                num_nodes=sizes.nodes,
                graph_digest=self.graph_digest,
                clean_digest=self.clean_digest,
                epochs_run=epochs_run,
                **check.findings(model, self.entry.name, kept_by(graph.arcs)),
                seconds=time.perf_counter() - started,
                device=device.type,
                threads=torch.get_num_threads(),
                torch_version=str(torch.__version__),
                path=model.path,
                procedure=self.entry.procedure.name if self.entry.procedure else None,
                model_arguments=arguments if self.entry.procedure else None,
                graph_input=self.entry.graph_input,
                imported=weights is not None,
                warnings=model.warnings,
                graph_parts=graph_parts(graph.clean),
                feature_meanings=meanings(graph),
            )
            state = {name: tensor.cpu() for name, tensor in copy_weights(model.owner).items()}
            is_users = isinstance(model, UserModel)
            trained = TrainedModel(
                info, ModuleWeights(state) if is_users else state, None, self.entry
            )
            if is_users and self.entry.procedure:
                check.require_saved(model, trained, device)
        return trained

    def _train(
        self, model: Model, params: Mapping[str, Any], device: torch.device
    ) -> tuple[int | None, FinalCheck]:
        entry = self.entry
        is_built = isinstance(entry, UserEntry) and entry.is_built()
        if is_built and (left := reinitialize(model.owner)):
            model.warn(
                f"{entry.name} starts from the same {', '.join(left[:3])} for every seed, since "
                "no reset_parameters() draws them. Add that method, or pass the class."
            )
        if entry.procedure:
            run_procedure(entry, model, self.graph, params, self.seed, device)
            return None, self._check(model, device)
        trainer = Trainer(model, self.graph, params, device)
        epochs_run = trainer.fit(f"Training {entry.name}")
        return epochs_run, FinalCheck(trainer.validation_input, trainer.validation, trainer.metric)

    def _load(self, model: Model, weights: Any, device: torch.device) -> FinalCheck:
        model.to(device).begin_training(*tensors_of(view(self.graph, "train"), device))
        load_weights(model.owner, weights)
        return self._check(model, device)

    def _check(self, model: Model, device: torch.device) -> FinalCheck:
        has_validation = len(self.graph.split.val) > 0
        seen = view(self.graph, "val" if has_validation else "test")
        validation = Targets(seen, device) if has_validation else None
        return FinalCheck(model.to(device).prepare_view(seen, device), validation)
