"""A spec's models: their keys, and what they resolve to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.steps import Input, entry_of
from graphrobust.experiments.spec.choices import Choice, matching, user_input
from graphrobust.experiments.spec.parts import Name, Names, Part
from graphrobust.models import MODELS
from graphrobust.models.entry import ModelEntry
from graphrobust.support.errors import InputError, unknown_name


class ModelSpec(Part):
    """A built-in model, or your own as file.py:Class or module:Class."""

    bare = "model"

    model: Name
    name: Name | None = None
    params: dict[str, Any] = {}
    tune: Any = None
    """Lists of values to choose from by validation, `default` for the model's own grid, or false."""
    weights: str | None = None
    """Trained weights to use. Nothing is fitted."""
    datasets: Names | None = None
    """Only on these."""


@dataclass(frozen=True)
class ModelChoice(Choice):
    code: Code
    entry: ModelEntry
    weights: Input | None
    spec: ModelSpec


def model_choice(spec: ModelSpec, folder: Path) -> ModelChoice:
    code = Code.named(spec.model, folder, MODELS.__getitem__)
    entry, weights = entry_of(code), user_input(spec.weights, folder) if spec.weights else None
    if weights and spec.tune:
        raise InputError("With 'weights' nothing is fitted, so there is nothing to tune.")
    resolved = {
        key: value
        for key, value in entry.resolve(spec.params).items()
        if key in map(str.lower, spec.params)
    }
    traits = {
        **(spec.params if ":" in entry.name else resolved),
        "tune": spec.tune,
        "weights": spec.weights,
    }
    return ModelChoice(spec.name or "", code.name, traits, code, entry, weights, spec)


def params_by_model(
    given: Mapping[str, Any], models: Sequence[ModelChoice]
) -> dict[str, dict[str, Any]]:
    """`key` is for each model that declares it, and `model.key`, which outranks it, for one."""
    found: dict[str, dict[str, Any]] = {model.name: {} for model in models}
    for text, value in sorted(given.items(), key=lambda item: "." in item[0]):
        owner, _, key = text.rpartition(".")
        declared = {model.name: [param.name for param in model.entry.params] for model in models}
        takers = (
            matching([owner], models, "model")
            if owner
            else [m for m in models if key.lower() in declared[m.name]]
        )
        if not takers:
            raise unknown_name(
                "parameter",
                key,
                dict.fromkeys(name for names in declared.values() for name in names),
            )
        for model in takers:
            model.entry.resolve({key: value})
            found[model.name][key.lower() if key.lower() in declared[model.name] else key] = value
    return found
