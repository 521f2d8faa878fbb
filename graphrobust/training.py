"""`train`: fit a model on the graph that its threat model calls for."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from graphrobust.checkpoint import TrainedModel, TrainingInfo
from graphrobust.data.pyg import as_graph
from graphrobust.digest import digest
from graphrobust.graph import Graph
from graphrobust.models import MODELS, ModelEntry
from graphrobust.params import Seed, checked
from graphrobust.runtime import running_on
from graphrobust.trainer import Trainer, build_model
from graphrobust.views import training_digest

if TYPE_CHECKING:
    from torch_geometric.data import Data


def train(
    graph: "Graph | Data",
    model: str,
    *,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    clean_twin: bool = True,
    device: str = "auto",
    threads: int | None = None,
    cache: dict[str, Any] | None = None,
) -> TrainedModel:
    """Fit on the clean graph inside an evasion graph, or on a poisoned graph as it is.

    Under poisoning `clean_twin` also fits the same model on the clean graph, for `clean_accuracy`.
    Calls that are given the same `cache`, at first an empty dict, never fit the same model twice.
    """
    graph, entry = as_graph(graph), MODELS[model]
    settings = entry.resolve(params)
    run_seed = graph.seed if seed is None else checked("seed", seed, Seed)
    fitted = {} if cache is None else cache
    clean_digest = training_digest(graph.clean)

    def fit_once(seen: Graph, seen_digest: str) -> TrainedModel:
        key = digest(seen_digest, clean_digest, entry.name, settings, run_seed, device, threads)
        if key not in fitted:
            with running_on(device, threads, run_seed) as chosen:
                fitted[key] = _fit(seen, entry, settings, run_seed, chosen, (seen_digest, clean_digest))
        return fitted[key]

    if graph.threat != "poisoning":
        return fit_once(graph.clean, clean_digest)
    poisoned = fit_once(graph, training_digest(graph))
    return replace(poisoned, twin_weights=fit_once(graph.clean, clean_digest).weights) if clean_twin else poisoned


def _fit(
    graph: Graph,
    entry: ModelEntry,
    params: dict[str, Any],
    seed: int,
    device: torch.device,
    digests: tuple[str, str],
) -> TrainedModel:
    model = build_model(entry, params, graph.inputs.shape[1], graph.num_classes)
    started = time.perf_counter()
    outcome = Trainer(model, graph, params, device).fit(f"Training {entry.name}")
    info = TrainingInfo(
        model=entry.name,
        params=params,
        seed=seed,
        dataset=graph.origin.dataset,
        split_seed=graph.origin.seed,
        in_channels=graph.inputs.shape[1],
        out_channels=graph.num_classes,
        graph_digest=digests[0],
        clean_digest=digests[1],
        **vars(outcome),
        seconds=time.perf_counter() - started,
        device=device.type,
        threads=torch.get_num_threads(),
        torch_version=str(torch.__version__),
    )
    return TrainedModel(info, dict(model.cpu().state_dict()))
