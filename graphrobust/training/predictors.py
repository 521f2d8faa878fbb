"""Taking in a predictor, which has no weights to store, and so is known by how it answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.views import View, subgraph, view
from graphrobust.models.base import EDGES
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.models.user.module_state import other_generators_seeded
from graphrobust.models.user.predictor import PredictorError, PredictorModel
from graphrobust.support.errors import InputError
from graphrobust.support.sketch import sketch, sketches_agree
from graphrobust.tasks import task_of
from graphrobust.training.examination import STATEFUL, Finding, clean_and_changed
from graphrobust.training.info import Answers
from graphrobust.training.restoring import StoredModel, inner_model

_ROUNDING = 1e-4  # another machine may compute them
_CPU = torch.device("cpu")


@contextmanager
def refusing_fixed_sizes(entry: ModelEntry) -> Iterator[None]:
    """Around its first calls. If an exported model fails in them, the fault is in the export."""
    try:
        yield
    except PredictorError as error:
        if _export_remedy(entry):
            raise InputError(str(error)) from error
        raise


def first_answers(trained: StoredModel, graph: Graph) -> Answers:
    """What its checkpoint keeps. Refuses a predictor that no attack could be aimed at."""
    model = _instance(trained)
    outputs = _outputs(model, view(graph, "train"))
    given = outputs.exp() if model.gives_probability else outputs
    if given.allclose(given.round()) and 1 < len(given.unique(dim=0)) <= graph.num_classes:
        raise InputError(
            f"{model.name} returns only its decisions, which hide from an attack how near it is "
            "to changing them. Return probabilities or logits, as predict_proba does."
        )
    if _export_remedy(trained.model_entry()):  # its number of nodes may be fixed
        task = task_of(graph)
        last = task.nodes_of(np.flatnonzero(task.labels != UNLABELLED)[-1:])
        others = np.delete(np.arange(graph.num_nodes), last)
        _outputs(model, subgraph(graph, others))
    return Answers(_sketch(model, graph), model.gives_probability)


def require_same_answers(trained: StoredModel, graph: Graph) -> None:
    """Or an attack on the earlier predictor would pass for one on this."""
    assert trained.info.answers
    model = _instance(trained)
    now = _sketch(model, graph)
    if sketches_agree(trained.info.answers.sketch, now, _ROUNDING):
        return
    # The examination reports one that never repeats its output.
    if sketches_agree(now, _sketch(model, graph), _ROUNDING):
        raise InputError(
            f"{model.name} does not answer as it did when this checkpoint was made, so it is "
            "another model. Give it to train again."
        )


def require_any_graph(trained: StoredModel, findings: list[Finding]) -> None:
    """Refuse an exported model in which the examination has found a graph."""
    has_graph = any(each.code in (STATEFUL, f"ignores-{EDGES}") for each in findings)
    if has_graph and (remedy := _export_remedy(trained.model_entry())):
        raise InputError(
            f"{trained.info.model} does not follow the graph that it is given, so it was exported "
            f"with one inside. {remedy} If it is meant to ignore the edges or to tell nodes by "
            "their numbers, call it from a function that says so."
        )


def _export_remedy(entry: ModelEntry) -> str | None:
    exported = entry.exported() if isinstance(entry, UserEntry) and entry.is_predictor else None
    return exported.remedy if exported else None


def _instance(trained: StoredModel) -> PredictorModel:
    model: Any = inner_model(trained, _CPU)
    model = model.members[0] if model.wraps else model  # one that shows it no edges
    assert isinstance(model, PredictorModel)
    return model


def _sketch(model: PredictorModel, graph: Graph) -> list[float]:
    versions = clean_and_changed(view(graph, "train"))
    return sketch(torch.cat([_outputs(model, each) for each in versions]))


@torch.no_grad()
def _outputs(model: PredictorModel, seen: View) -> torch.Tensor:
    with running_on("cpu", None, 0), other_generators_seeded(0):
        return model(model.prepare_view(seen, _CPU))
