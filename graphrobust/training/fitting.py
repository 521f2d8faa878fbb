"""`train`: fit a model on the graph that its threat model calls for."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.pyg import as_graph
from graphrobust.data.splits import random_recipe
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import training_digest
from graphrobust.models import model_entry
from graphrobust.models.entry import ModelEntry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.support.files import PathLike
from graphrobust.support.params import Seed, checked
from graphrobust.training.checkpoint import TrainedModel, TrainingInfo, Weights
from graphrobust.training.trainer import Trainer
from graphrobust.training.tuning import Tune, candidates
from graphrobust.training.weights import load_weights

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)


def train(
    graph: "Graph | Data",
    model: Any,
    *,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    tune: Tune = None,
    weights: PathLike | Weights | None = None,
    clean_twin: bool = True,
    device: str = "auto",
    threads: int | None = None,
    cache: dict[str, Any] | None = None,
) -> TrainedModel:
    """Fit on the clean graph inside an evasion graph, or on a poisoned graph as it is.

    `model` is a name, or the user's own class or module, which is copied. `tune` lists values to try, or is
    True for the model's own grid. With `weights`, a file or a state dict, nothing is fitted.
    Under poisoning `clean_twin` also fits the same model on the clean graph, for `clean_accuracy`.
    Calls that are given the same `cache`, at first an empty dict, never fit the same model twice.
    """
    graph, entry = as_graph(graph), model_entry(model)
    points = candidates(entry, params, tune)
    entry.require_applicable(graph, graph.threat)
    run_seed = graph.seed if seed is None else checked("seed", seed, Seed)
    fitted = cache if cache is not None and isinstance(model, str) else {}
    clean_digest = training_digest(graph.clean)
    on_clean = _Fitter(
        graph.clean, clean_digest, clean_digest, entry, run_seed, device, threads, fitted
    )
    if weights is not None:
        _require_given_weights_fit(graph, tuned=len(points) > 1)
        return on_clean.run(points[0], weights)
    if graph.threat != "poisoning":
        return on_clean.best_of(points)
    poisoned = replace(on_clean, graph=graph, graph_digest=training_digest(graph)).best_of(points)
    return (
        replace(poisoned, twin_weights=on_clean.fit(poisoned.info.params).weights)
        if clean_twin
        else poisoned
    )


@dataclass(frozen=True)
class _Fitter:
    graph: Graph
    graph_digest: str
    clean_digest: str
    entry: ModelEntry
    seed: int
    device: str
    threads: int | None
    cache: dict[str, TrainedModel]

    def best_of(self, points: list[dict[str, Any]]) -> TrainedModel:
        """By validation accuracy, and then by validation loss."""
        if len(points) == 1:
            return self.fit(points[0])
        varied = [key for key in points[0] if any(point[key] != points[0][key] for point in points)]
        fits: list[TrainedModel] = []
        trials: list[dict[str, Any]] = []
        for point in points:
            trials.append({"params": {key: point[key] for key in varied}, "val_accuracy": None})
            try:
                fits.append(self.fit(point))
                trials[-1]["val_accuracy"] = fits[-1].info.val_accuracy
            except WorkError as error:
                if point is points[-1] and not fits:
                    raise
                log.warning("%s with %s: %s", self.entry.name, trials[-1]["params"], error)
        best = max(fits, key=lambda fit: (fit.info.val_accuracy, -fit.info.val_loss))
        return replace(best, info=replace(best.info, tuning=trials))

    def fit(self, params: dict[str, Any]) -> TrainedModel:
        key = digest(
            self.graph_digest,
            self.clean_digest,
            self.entry.name,
            params,
            self.seed,
            self.device,
            self.threads,
        )
        if key not in self.cache:
            self.cache[key] = self.run(params)
        return self.cache[key]

    def run(
        self, params: dict[str, Any], weights: PathLike | Weights | None = None
    ) -> TrainedModel:
        graph, entry = self.graph, self.entry
        with running_on(self.device, self.threads, self.seed) as device:
            model = entry.build(params, graph.inputs.shape[1], graph.num_classes)
            started = time.perf_counter()
            trainer = Trainer(model, graph, params, device)
            if weights is not None:
                load_weights(getattr(model, "module", model), weights)
            outcome = (
                trainer.fit(f"Training {entry.name}") if weights is None else trainer.outcome(0)
            )
            info = TrainingInfo(
                model=entry.name,
                params=params,
                seed=self.seed,
                dataset=graph.origin.dataset,
                split_seed=graph.origin.seed,
                in_channels=graph.inputs.shape[1],
                out_channels=graph.num_classes,
                graph_digest=self.graph_digest,
                clean_digest=self.clean_digest,
                **vars(outcome),
                seconds=time.perf_counter() - started,
                device=device.type,
                threads=torch.get_num_threads(),
                torch_version=str(torch.__version__),
            )
        return TrainedModel(info, dict(model.cpu().state_dict()), entry=entry)


def _require_given_weights_fit(graph: Graph, *, tuned: bool) -> None:
    if tuned:
        raise InputError("With given weights nothing is fitted, so there is nothing to tune.")
    if graph.threat == "poisoning":
        raise NotApplicableError(
            "Poisoning acts through training, and given weights are not trained. Use evasion."
        )
    if random_recipe(graph.origin):
        raise InputError(
            "This graph has a random split, so its test nodes may be ones that the given weights were trained on. "
            "Generate it with the model's own split: a split column, or --split FILE."
        )
