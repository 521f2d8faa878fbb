"""Whether a graph suits a trained model, and if not, what differs."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from graphrobust.data.edge_attributes import EDGE_FEATURES, WEIGHTS, kept_by
from graphrobust.data.graph import Graph
from graphrobust.data.graph_file import changes_digest
from graphrobust.data.pyg import DROPPED, KEPT_BY
from graphrobust.graphs.items import TITLES
from graphrobust.graphs.split import PHASES
from graphrobust.graphs.views import training_digest, view
from graphrobust.models.base import Model
from graphrobust.models.typed import type_difference
from graphrobust.models.user import UserModel
from graphrobust.models.user.forward_call import meaning_of
from graphrobust.models.user.module_state import words_in_forward
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.training.info import TrainingInfo
from graphrobust.training.predictors import require_same_answers
from graphrobust.training.restoring import StoredModel, restore_model

_DIGITS = 12


def require_match(trained: StoredModel, graph: Graph) -> None:
    """Refuse a graph that this model cannot be tested on."""
    require_same_task(trained.info, graph.task)
    trained.model_entry().require_applicable(graph, graph.threat)
    _require_trained_on(trained.info, graph)
    require_inputs_of(trained, graph)
    if trained.info.answers:
        require_same_answers(trained, graph.for_training)


def require_same_task(info: TrainingInfo, task: str) -> None:
    if info.task != task:
        raise InputError(
            f"The model {info.model} was trained for {TITLES[info.task]}, and this graph is for "
            f"{TITLES[task]}. Train a model on this graph, or give one of the model's own task."
        )


def graph_parts(graph: Graph) -> dict[str, str]:
    """A short digest of each part. As in `training_digest`, the test labels are left out."""
    whole = {
        "edges": [graph.adjacency],
        "features": [graph.inputs],
        "split": [*(graph.split[phase] for phase in PHASES), graph.split.inductive],
        "labels": [graph.y[graph.split["train"]], graph.y[graph.split["val"]], graph.num_classes],
    }
    if graph.arcs:
        whole["edges"] += graph.arcs.content
    return {part: digest(*content)[:_DIGITS] for part, content in whole.items()}


def meanings(graph: Graph) -> dict[str, str]:
    """Digests of what the features stand for, as far as the graph says."""
    known = {"encoding": graph.encoding, "names": graph.names.features}
    return {name: digest(value)[:_DIGITS] for name, value in known.items() if value}


def require_same_inputs(info: TrainingInfo, graph: Graph) -> None:
    """Refuse another graph whose numbers do not mean what the model's did."""
    require_same_task(info, graph.task)
    _require_same_types(info, graph)
    width = graph.inputs.shape[1]
    found = meanings(graph)
    remedy = "To encode a table as the first one was, generate it with --like FIRST_GRAPH."
    if width != info.in_channels:
        raise InputError(
            f"The model takes {info.in_channels:,} features, and this graph gives {width:,}. "
            f"{remedy}"
        )
    if any(found.get(name, known) != known for name, known in info.feature_meanings.items()):
        raise InputError(
            f"This graph's features have other names, order or scales than the model's. {remedy}"
        )
    kept = list(kept_by(graph.arcs))
    if info.kept_used and kept != info.kept:
        raise InputError(
            f"The model was trained on a graph that keeps {_listed(info.kept)}, and this one keeps "
            f"{_listed(kept)}. Generate it with --keep {','.join(info.kept)}."
        )


def _require_same_types(info: TrainingInfo, graph: Graph) -> None:
    reads_values = bool({WEIGHTS, EDGE_FEATURES} & set(info.kept_used))
    if info.schema and (change := type_difference(info.schema, graph.schema, reads_values)):
        raise InputError(
            f"The model was trained on a graph with other types: {change}. Give a graph with the "
            "same types and relations, in the same order, or train the model on this one."
        )


def copies_digest(graph: Graph) -> str:
    assert graph.perturbation
    return changes_digest(graph.perturbation)


def _require_trained_on(info: TrainingInfo, graph: Graph) -> None:
    needs_copies = graph.separate and graph.threat == "poisoning"
    has_all_fits = not needs_copies or info.copies_digest == copies_digest(graph)
    if has_all_fits and info.graph_digest == training_digest(graph.for_training):
        return
    if info.clean_digest != training_digest(graph.clean):
        _require_same_types(info, graph)
        raise InputError(
            f"The model was trained on another graph or split: {_difference(info, graph.clean)}. "
            "Train it on this graph."
        )
    if graph.threat == "poisoning":
        may_evade = graph.threat_model.label_budget is None
        raise InputError(
            "This graph is poisoned, and the model was not trained on it. Train after the attack"
            f"{', or attack with --threat evasion' * may_evade}."
        )
    raise InputError(
        "The model was trained on a poisoned version of this graph. Evaluate it on that version."
    )


def _difference(info: TrainingInfo, graph: Graph) -> str:
    then_and_now = {
        "the dataset {}": (info.dataset, graph.origin.dataset),
        "{:,} nodes": (info.num_nodes or graph.num_nodes, graph.num_nodes),
        "{:,} features": (info.in_channels, graph.inputs.shape[1]),
        "{:,} classes": (info.out_channels, graph.num_classes),
        "{} kept": (_listed(info.kept), _listed(list(kept_by(graph.arcs)))),
        "seed {}": (info.split_seed, graph.origin.seed),
    }
    changed = {text: pair for text, pair in then_and_now.items() if pair[0] != pair[1]}
    facts = []
    if changed:
        then, now = (
            _listed([text.format(pair[side]) for text, pair in changed.items()]) for side in (0, 1)
        )
        facts.append(f"its graph had {then}, and this one has {now}")
    found = graph_parts(graph)
    parts = [part for part in found if info.graph_parts.get(part, found[part]) != found[part]]
    if "split" in parts and "labels" in parts:  # other nodes bring other labels with them
        parts.remove("labels")
    if parts:
        facts.append(f"the two differ in their {_listed(parts)}")
    return "; ".join(facts) or "the two differ in their edges, features, labels or split"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]])) or "nothing"


def require_nothing_dropped(graph: Graph, build: Callable[[], Model], *, is_given: bool) -> None:
    """Refuse a model that asks for an attribute which its graph dropped: it would run without.

    `build` makes a model to try. One trained here never learnt to need the edges' values.
    """
    names = [
        name for name in graph.origin.settings.get(DROPPED, ()) if is_given or name not in KEPT_BY
    ]
    if not names:
        return
    with torch.random.fork_rng(devices=[]):
        users = (each for each in build().modules() if isinstance(each, UserModel))
        model = next(users, None)
        asked = _asked_for(model, graph, names) if model else []
    if model and asked:
        raise InputError(
            f"{model.name} asks for '{asked[0]}', which the graph dropped from its PyG Data, so "
            f"it would be scored without. {_remedy(asked[0])} If the model does not need it, "
            f"`del data.{asked[0]}` first."
        )


def require_inputs_of(trained: StoredModel, graph: Graph) -> None:
    """The same for a model that is trained already, perhaps on another graph."""
    build = partial(restore_model, trained, torch.device("cpu"))
    require_nothing_dropped(graph, build, is_given=trained.info.imported)


def _remedy(name: str) -> str:
    if name in KEPT_BY:
        return f"Make the graph with Graph.from_pyg(data, keep='{KEPT_BY[name]}')."
    return (
        "Make a node's values columns of x, or an edge's values edge_attr with "
        "keep='directions,edge-features', and let forward read them there."
    )


def _asked_for(model: UserModel, graph: Graph, names: Sequence[str]) -> list[str]:
    """Those that `forward` has as arguments, or looks up on its `Data`."""
    calling, asked = model.calling, []
    with suppress(ValueError):  # TorchScript's may have no signature
        asked = list(inspect.signature(model.module.forward).parameters)[len(calling.roles) :]
    asked = [name for name in map(meaning_of, asked) if name not in KEPT_BY or calling.takes(name)]
    if model.takes_dicts:  # a node type's attribute is listed as 'type.name'
        if "data" in calling.roles:
            asked += map(meaning_of, words_in_forward(model.module, with_attributes=True))
        return [name for name in names if name.rpartition(".")[2] in asked]
    if "data" in calling.roles:
        # It may well fail for want of the attribute, and any other fault shows in the real run.
        with suppress(Exception), torch.no_grad():
            inputs = model.eval().prepare_view(view(graph, "test"), torch.device("cpu"))
            (data,), named = calling.arguments(inputs.features.dense(), inputs)
            names = [name for name in names if name not in data]
            model.module(_watched(data, asked.append), **named)
    return [name for name in names if name in asked]


def _watched(data: Any, note: Callable[[str], None]) -> Any:
    """The same `Data`, which notes each name that is looked up."""
    from torch_geometric.data import Data

    class Watched(Data):
        def __getattribute__(self, name: str) -> Any:
            note(name)
            return super().__getattribute__(name)

        def __getitem__(self, name: str) -> Any:
            note(name)
            return super().__getitem__(name)

        def __contains__(self, name: str) -> bool:
            note(name)
            return super().__contains__(name)

    return Watched(**data.to_dict())
