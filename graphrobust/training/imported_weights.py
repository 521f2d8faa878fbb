"""Checks on weights that were trained elsewhere, so that their test is fair."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphrobust.data.graph import Graph
from graphrobust.data.splits import random_recipe
from graphrobust.models.entry import ModelEntry
from graphrobust.models.hardening import ADVERSARIAL
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.user_code import names_users_own
from graphrobust.training.checkpoint import TrainedModel, is_checkpoint, load_checkpoint
from graphrobust.training.graph_checks import require_same_inputs
from graphrobust.training.info import Threshold

log = logging.getLogger(__name__)

_LABEL_DIGITS = 4
_LEAVE_THE_OUTPUTS = {None, ADVERSARIAL}


def opened(weights: Any) -> Any:
    """A checkpoint's file as a `TrainedModel`, and anything else as it is."""
    is_ours = isinstance(weights, str | Path) and is_checkpoint(weights)
    return load_checkpoint(weights) if is_ours else weights


def stored_settings(weights: Any, entry: ModelEntry) -> dict[str, Any]:
    """Those with which a checkpoint's built-in model was built, so that none need be repeated."""
    if not isinstance(weights, TrainedModel) or names_users_own(weights.info.model):
        return {}
    return entry.model_arguments(weights.info.params) if weights.info.model == entry.name else {}


def given_weights(
    weights: Any, entry: ModelEntry, params: Mapping[str, Any], graph: Graph
) -> tuple[Any, Threshold | None]:
    """With their threshold. A checkpoint says what its weights mean, so it is held to that."""
    if entry.hardening:
        entry.hardening.check(params, "given weights")
    if not isinstance(weights, TrainedModel):
        return weights, None
    info = weights.info
    require_same_inputs(info, graph)
    then = info.model_arguments
    if then is None:
        then = entry.model_arguments(info.params)
    now = entry.model_arguments(params)
    needed = [f"--set {key}={value}" for key, value in then.items() if now.get(key) != value]
    if info.graph_input not in (None, entry.graph_input):
        needed.append(f"--graph-input {info.graph_input}")
    if not names_users_own(info.model) and info.model != entry.name:
        needed = [f"--model {info.model}"]
    if needed:
        raise InputError(f"The checkpoint was trained otherwise. Give {' '.join(needed)}.")
    if info.harden not in _LEAVE_THE_OUTPUTS and not entry.hardening:
        log.warning(
            "The checkpoint was hardened, and only the plain model inside it is taken. "
            "To test it as it was, add --harden %s and its settings.",
            info.harden,
        )
    # Votes, and the scores without edges, are on other scales than the plain outputs.
    method = entry.hardening.method if entry.hardening else None
    is_alike = info.harden == method or {info.harden, method} <= _LEAVE_THE_OUTPUTS
    return weights.weights, info.threshold if is_alike else None


def labels_as_outputs(graph: Graph) -> list[int] | None:
    """The classes' names as places among a model's outputs, if they are numbers that skip some."""
    names = [name.removesuffix(".0") for name in graph.class_names]
    if not all(name.isdecimal() and len(name) <= _LABEL_DIGITS for name in names):
        return None
    numbers = list(map(int, names))
    return numbers if numbers == sorted(set(numbers)) and numbers[-1] >= len(numbers) else None


def report_outputs(model: str, outputs: list[int]) -> None:
    log.info(
        "%s has %d outputs, and the graph has %d classes. Output k is taken for the class k, so "
        "%s is for one that no node has. If that is wrong, list them all in --class-order.",
        model,
        outputs[-1] + 1,
        len(outputs),
        min(set(range(outputs[-1])) - set(outputs)),
    )


def require_fair_test(graph: Graph, *, trained_on_split: bool, trained_on_poisoned: bool) -> None:
    is_poisoned = graph.threat == "poisoning"
    if is_poisoned and not trained_on_poisoned:
        raise NotApplicableError(
            "Poisoning acts through training, and given weights are not trained. Use evasion, or "
            "if they were trained on this poisoned graph, say so with --trained-on-poisoned."
        )
    if trained_on_poisoned and not is_poisoned:
        raise NotApplicableError(
            "The weights are said to be trained on a poisoned graph, and this one is not poisoned. "
            "Give that graph, or leave out --trained-on-poisoned."
        )
    # A poisoned graph is made for one split, so weights trained on it were trained on that.
    if random_recipe(graph.origin) and not (trained_on_split or trained_on_poisoned):
        raise InputError(
            "This graph has a random split, so its test nodes may be ones that the given weights "
            "were trained on. Generate it with the model's own split, as a column or with --split "
            "FILE. If they were trained on this very split, say so with --trained-on-split."
        )
