"""One training for several graphs that differ only in what validation and testing see.

Validation draws no random number and moves no weight. So each graph gets what a fit of its own
would give, when it is allowed to stop at its own epoch.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.models.base import tensors_of
from graphrobust.models.entry import ModelEntry
from graphrobust.models.layer_cache import remembering
from graphrobust.support.digest import digest
from graphrobust.support.stopwatch import clock, imports_untimed
from graphrobust.tasks import task_of
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.fitter import FittedMember, Fitter, sizes_of
from graphrobust.training.trainer import FinalCheck, Stopping, Supervision, Trainer, class_weights


def train_together(
    graphs: Sequence[Graph],
    entry: ModelEntry,
    params: Mapping[str, Any],
    seed: int,
    device: str,
    threads: int | None,
) -> list[TrainedModel]:
    """For a plain built-in model with resolved `params`, and clean graphs."""
    if graphs[0].items:  # such a task has a trainer of its own
        return [Fitter(each, entry, seed, device, threads).fit(dict(params)) for each in graphs]
    is_typed = len(graphs) > 1 and any(graph.schema for graph in graphs)
    if is_typed or len({_what_training_sees(graph) for graph in graphs}) > 1:
        return [train_together([each], entry, params, seed, device, threads)[0] for each in graphs]
    entry.require_applicable(graphs[0], None)
    with running_on(device, threads, seed) as chosen, imports_untimed():
        model = entry.construct(entry.model_arguments(params), sizes_of(graphs[0]))
        members = _members(Trainer(model, graphs[0], params, chosen), graphs, chosen)
        fitters = [Fitter(graph, entry, seed, device, threads) for graph in graphs]
        pairs = zip(fitters, members, strict=True)
        return [fitter.describe(dict(params), member) for fitter, member in pairs]


def _what_training_sees(graph: Graph) -> str:
    seen, items = view(graph, "train"), task_of(graph).items("train")
    return digest(seen.adjacency, seen.x, items.nodes, items.labels)


def _members(
    trainer: Trainer, graphs: Sequence[Graph], device: torch.device
) -> Iterator[FittedMember]:
    """They are one model, which holds a member's weights until the next is asked for."""
    started = clock.now()
    model, params = trainer.model, trainer.params
    weights = class_weights(model, params, graphs[0])
    views = [view(graph, "val") for graph in graphs]
    shared_x = tensors_of(views[0], device)[0]
    checks: dict[Stopping, FinalCheck] = {}
    for graph, seen in zip(graphs, views, strict=True):
        x, adjacency = tensors_of(seen, device)
        x = shared_x if digest(seen.x) == digest(views[0].x) else x
        is_typed = model.reads_types
        prepared = model.prepare_view(seen, device) if is_typed else model.prepare(x, adjacency)
        labelled = Supervision(task_of(graph).items("val"), device, weights)
        stopping = Stopping(model, params, labelled, labelled.loss, trainer.metric)
        checks[stopping] = FinalCheck(prepared, labelled, trainer.metric)
    seconds = {}
    while running := [stopping for stopping in checks if not stopping.is_over]:
        trainer.step()
        with torch.no_grad(), remembering(model, shared_x):
            for stopping in running:
                stopping.note(model(checks[stopping].prepared))
                seconds[stopping] = clock.now() - started
    for stopping, check in checks.items():
        stopping.restore_best()
        yield FittedMember(model, check, stopping.epochs, seconds[stopping])
