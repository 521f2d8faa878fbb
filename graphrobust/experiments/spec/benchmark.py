"""A spec read and checked as a whole. Every fault is found here, before any work, and named with its line."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS
from graphrobust.data.datasets import NAMES
from graphrobust.experiments.spec import choices
from graphrobust.experiments.spec.attacks import AttackChoice, attack_choice
from graphrobust.experiments.spec.choices import C, matching
from graphrobust.experiments.spec.datasets import DatasetChoice, dataset_choice
from graphrobust.experiments.spec.models import ModelChoice, model_choice, params_by_model
from graphrobust.experiments.spec.schema import PACKAGED, GateSpec, Spec, parse_spec
from graphrobust.experiments.spec.yaml_file import YamlFile
from graphrobust.models import MODELS
from graphrobust.support.errors import InputError
from graphrobust.training.tuning import candidates


@dataclass(frozen=True)
class Settings:
    """Of one model on one dataset. `points` are the resolved settings that validation chooses from."""

    params: Mapping[str, Any]
    tune: Mapping[str, Sequence[Any]]
    points: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Benchmark:
    """The spec's paths start from `folder`."""

    name: str
    spec: Spec
    file: YamlFile
    folder: Path
    datasets: list[DatasetChoice]
    attacks: list[AttackChoice]
    models: list[ModelChoice]
    seeds: list[int]

    @staticmethod
    def read(path: Path) -> "Benchmark":
        return Benchmark.of(
            YamlFile.read(path), path.stem, Path() if path.parent == PACKAGED else path.parent
        )

    @staticmethod
    def of(file: YamlFile, default_name: str, folder: Path) -> "Benchmark":
        spec = parse_spec(file)

        def resolved(key: str, choose: Callable[[Any, Path], C]) -> list[C]:
            found = []
            for number, part in enumerate(getattr(spec, key)):
                with file.at(key, number):
                    found.append(choose(part, folder))
            return choices.named(found)

        datasets, attacks = (
            resolved("datasets", dataset_choice),
            resolved("attacks", attack_choice),
        )
        models, seeds = resolved("models", model_choice), list(dict.fromkeys(spec.seeds))
        benchmark = Benchmark(
            spec.name or default_name, spec, file, folder, datasets, attacks, models, seeds
        )
        benchmark._check()
        return benchmark

    def narrowed(
        self, only: Sequence[str], without: Sequence[str], seeds: Sequence[int]
    ) -> "Benchmark":
        """The same benchmark with fewer datasets, attacks or models, or with other seeds."""
        matching(
            [*only, *without],
            [*self.datasets, *self.attacks, *self.models],
            "dataset, attack or model",
        )

        def kept(listed: list[C]) -> list[C]:
            wanted = [choice for choice in listed if any(map(choice.answers_to, only))] or listed
            return [choice for choice in wanted if not any(map(choice.answers_to, without))]

        return replace(
            self,
            datasets=kept(self.datasets),
            attacks=kept(self.attacks),
            models=kept(self.models),
            seeds=list(seeds or self.seeds),
        )

    def settings(self, dataset: DatasetChoice) -> dict[str, Settings]:
        """By model name. The dataset's parameters outrank the model's, and those the spec's."""
        with self.file.at("params"):
            shared = params_by_model(self.spec.params, self.models)
        with self.file.at("datasets", self.datasets.index(dataset), "params"):
            own = params_by_model(dataset.spec.params, self.models)
        found = {}
        for number, model in enumerate(self.models):
            params, tune = (
                {**shared[model.name], **model.spec.params, **own[model.name]},
                model.spec.tune,
            )
            by_default = tune is None and self.spec.tune and model.entry.grid and not model.weights
            with self.file.at("models", number, "tune"):
                if by_default or str(tune).lower() == "default":
                    candidates(model.entry, params, True)
                    tune = {
                        key: values
                        for key, values in model.entry.grid.items()
                        if key not in map(str.lower, params)
                    }
                elif tune not in (None, False) and not isinstance(tune, dict):
                    raise InputError(
                        "'tune' takes lists of values, as in {lr: [0.01, 0.05]}, or default."
                    )
                tune = {
                    key: values
                    for key, values in (tune or {}).items()
                    if key not in own[model.name]
                }
                found[model.name] = Settings(params, tune, candidates(model.entry, params, tune))
        return found

    def gates(self, results: Path) -> list[dict[str, Any]]:
        """As a results folder stores them: with each baseline's path starting from that folder."""
        gates = [gate.model_dump(exclude_none=True) for gate in self.spec.gates]
        for number, gate in enumerate(gates):
            if "baseline" in gate:
                baseline = (self.folder / gate["baseline"]).resolve()
                if baseline == results.resolve():
                    raise self.file.error(
                        ("gates", number, "baseline"),
                        "The baseline is --out itself. Copy it first.",
                    )
                gate["baseline"] = Path(os.path.relpath(baseline, results.resolve())).as_posix()
        return gates

    def _check(self) -> None:
        listed: dict[str, list[Any]] = {
            "datasets": self.datasets,
            "attacks": self.attacks,
            "models": self.models,
        }
        for key, parts in listed.items():
            seen: dict[str, Any] = {}
            for number, part in enumerate(parts):
                with self.file.at(key, number, "datasets"):
                    matching(getattr(part.spec, "datasets", None), self.datasets, "dataset")
                earlier = seen.setdefault(part.name.lower(), part)
                # One attack may be listed again for other ratios or datasets.
                if earlier is not part and (
                    key != "attacks" or (earlier.base, earlier.traits) != (part.base, part.traits)
                ):
                    raise self.file.error(
                        (key, number), f"'{part.name}' is listed twice. Remove one, or rename it."
                    )
        for number, gate in enumerate(self.spec.gates):
            with self.file.at("gates", number):
                self._check_gate(gate)

    def _check_gate(self, gate: GateSpec) -> None:
        if gate.min_accuracy is None and gate.max_drop is None and gate.baseline is None:
            raise InputError("This gate has no limit. Give min_accuracy, max_drop or baseline.")
        if gate.tolerance is not None and gate.baseline is None:
            raise InputError("'tolerance' needs a 'baseline'.")
        # A real name that the spec does not use is no typing error. Its gate matches nothing, and fails.
        for kind, words, parts, real in (
            ("dataset", gate.dataset, self.datasets, NAMES),
            ("attack", gate.method, self.attacks, (*ATTACKS.builtin, "clean")),
            ("model", gate.model, self.models, MODELS.builtin),
        ):
            matching([word for word in words or () if word.lower() not in real], parts, kind)
