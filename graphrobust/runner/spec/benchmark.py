"""A spec read and checked as a whole, from a YAML file or from a Python mapping.

Each fault is found before any work, and named by its line.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from graphrobust.attacks import ATTACKS
from graphrobust.data.datasets import NAMES
from graphrobust.data.graph import Graph, as_graph
from graphrobust.data.pyg import is_pyg
from graphrobust.models import MODELS
from graphrobust.runner.spec.entries import (
    AUDIT,
    AttackChoice,
    DatasetChoice,
    ModelChoice,
    attack_choice,
    dataset_choice,
    model_choice,
)
from graphrobust.runner.spec.keys import LABEL_BUDGET
from graphrobust.runner.spec.names import C, Choice, Objects, matching
from graphrobust.runner.spec.schema import PACKAGED, GateSpec, Spec, parse_spec, parsed
from graphrobust.runner.spec.sweeps import (
    Point,
    Sweep,
    at_point,
    for_variants,
    named_variants,
    points_of,
    sweeps_among,
    with_variants,
)
from graphrobust.runner.spec.yaml_file import MAX_DEPTH, YamlFile
from graphrobust.support.errors import InputError
from graphrobust.support.files import readable_name
from graphrobust.support.registry import route, route_to
from graphrobust.support.user_code import object_name
from graphrobust.training.tuning import candidates
from graphrobust.verdicts.measurement import Scoring, require_targets_for
from graphrobust.verdicts.records import Record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """One model's parameters on one dataset. Validation chooses among the resolved `points`."""

    params: Mapping[str, Any]
    tune: Mapping[str, Sequence[Any]]
    points: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Selection:
    """The names and seeds that are to be run now."""

    datasets: set[str]
    attacks: set[str]
    models: set[str]
    seeds: set[int]

    def has(self, dataset: str, attack: str | None, model: str | None, seed: int) -> bool:
        """None stands for no attack, and for any model."""
        if dataset not in self.datasets or seed not in self.seeds:
            return False
        return attack in (None, *self.attacks) and model in (None, *self.models)

    def covers(self, cell: Record) -> bool:
        return self.has(cell.dataset_name, cell.attack_name, cell.model_name, cell.seed)


@dataclass(frozen=True)
class Benchmark:
    """A checked spec, with its entries resolved. Its paths start from `folder`."""

    name: str
    spec: Spec
    file: YamlFile
    folder: Path
    scoring: Scoring
    datasets: list[DatasetChoice]
    attacks: list[AttackChoice]
    models: list[ModelChoice]
    seeds: list[int]

    @staticmethod
    def read(path: Path) -> "Benchmark":
        folder = Path() if path.parent == PACKAGED else path.parent
        return Benchmark.of(YamlFile.read(path), path.stem, folder)

    @staticmethod
    def of(
        file: YamlFile, default_name: str, folder: Path, objects: Objects | None = None
    ) -> "Benchmark":
        spec = _with_implied_metric(parse_spec(file))
        with file.at("metric"):
            scoring = Scoring.of(spec.metric, spec.positive, spec.threshold, spec.at_precision)
            if not any(
                each.task == "link" or "." in (each.dataset or "") for each in spec.datasets
            ):
                scoring.require_classes()

        def resolved(key: str, choose: Callable[..., C], *context: Any) -> list[C]:
            found: list[C] = []
            points: list[Point] = []
            for number, part in enumerate(getattr(spec, key)):
                file.origins[key, len(found)] = (key, number)
                with file.at(key, len(found), "sweep"):
                    points += (own := points_of(part))
                for point in own:
                    place = (key, len(found))
                    file.origins[place] = (key, number)
                    variant = (
                        parsed(type(part), at_point(part, point), file, place) if point else part
                    )
                    with file.at(*place):
                        found.append(choose(variant, folder, *context))
            return named_variants(found, points)

        benchmark = Benchmark(
            spec.name or default_name,
            spec,
            file,
            folder,
            scoring,
            resolved("datasets", dataset_choice),
            resolved("attacks", attack_choice, objects or {}, scoring),
            resolved("models", model_choice, objects or {}, scoring),
            list(dict.fromkeys(spec.seeds)),
        )
        benchmark._check()
        return benchmark

    @property
    def sweeps(self) -> list[Sweep]:
        return [*sweeps_among("model", self.models), *sweeps_among("attack", self.attacks)]

    def selection(
        self, only: Sequence[str] = (), without: Sequence[str] = (), seeds: Sequence[int] = ()
    ) -> Selection:
        everything = [*self.datasets, *self.attacks, *self.models]
        matching([*only, *without], everything, "dataset, attack or model")

        def kept(listed: Sequence[Choice]) -> set[str]:
            wanted = [choice for choice in listed if any(map(choice.answers_to, only))] or listed
            return {choice.name for choice in wanted if not any(map(choice.answers_to, without))}

        chosen_seeds = set(seeds or self.seeds)
        return Selection(kept(self.datasets), kept(self.attacks), kept(self.models), chosen_seeds)

    def starts_of(self, attack: AttackChoice) -> list[str]:
        """The names of the attacks that it goes on from."""
        if not attack.spec.start:
            return []
        usable = [
            other
            for other in self.attacks[: self.attacks.index(attack) + 1]
            if not other.audit and (other.aim != "adaptive" or attack.aim == "adaptive")
        ]
        found = matching(attack.spec.start, usable, "earlier attack")
        return list(dict.fromkeys(other.name for other in found))

    def settings(self, dataset: DatasetChoice) -> dict[str, Settings]:
        """By model name. Swept values rank first, then the dataset's, model's and spec's."""
        with self.file.at("params"):
            shared = self._routed(self.spec.params)
        with self.file.at("datasets", self.datasets.index(dataset), "params"):
            on_dataset = self._routed(dataset.spec.params)
        found = {}
        for number, model in enumerate(self.models):
            fixed = on_dataset[model.name] | route_to(model.entry, model.point)
            params = {**shared[model.name], **model.params, **fixed}
            with self.file.at("models", number, "tune"):
                grid = self._grid(model, params)
                if both := grid.keys() & route_to(model.entry, model.point).keys():
                    raise InputError(f"'{min(both)}' is both swept and tuned. Leave out one.")
                tune = {key: values for key, values in grid.items() if key not in fixed}
                found[model.name] = Settings(params, tune, candidates(model.entry, params, tune))
        return found

    def gates(self, results: Path) -> list[dict[str, Any]]:
        """As a results folder stores them: with each baseline's path starting from that folder."""
        gates = [gate.model_dump(exclude_none=True) for gate in self.spec.gates]
        for number, gate in enumerate(gates):
            if "metric" in gate:
                gate["metric"] = Scoring.of(gate["metric"], **self.scoring.options).metric
            if "label_budget" in gate:
                gate["label_budget"] = list(map(LABEL_BUDGET.check, gate["label_budget"]))
            if self.spec.allow_unspent:
                gate.setdefault("allow_unspent", True)
            for key, choices in (("model", self.models), ("method", self.attacks)):
                if key in gate:
                    gate[key] = with_variants(gate[key], choices)
            if "baseline" in gate:
                baseline = (self.folder / gate["baseline"]).resolve()
                if baseline == results.resolve():
                    place = ("gates", number, "baseline")
                    raise self.file.error(place, "The baseline is --out itself. Copy it first.")
                gate["baseline"] = Path(os.path.relpath(baseline, results.resolve())).as_posix()
        return gates

    def _routed(self, given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        entries = {model.name: model.entry for model in self.models}
        routed = route(for_variants(given, self.models), entries)
        for model in self.models:
            model.entry.resolve(routed[model.name])
        return routed

    def _grid(self, model: ModelChoice, params: Mapping[str, Any]) -> dict[str, Any]:
        tune = model.spec.tune
        if isinstance(tune, dict):
            return route_to(model.entry, tune)
        is_given = model.spec.weights or model.entry.comes_trained(params)
        if tune is None and self.spec.tune and not is_given:
            if not model.entry.grid:
                log.warning(
                    "%s has no default grid, so `tune: default` leaves it untuned. To treat it "
                    "like the others, give it a `tune` of its own, as in {lr: [0.01, 0.001]}.",
                    model.name,
                )
        elif str(tune).lower() == "default":
            candidates(model.entry, params, True)
        elif tune in (None, False):
            return {}
        else:
            raise InputError("'tune' takes lists of values, as in {lr: [0.01, 0.05]}, or default.")
        return {key: values for key, values in model.entry.grid.items() if key not in params}

    def _check(self) -> None:
        self._check_names("datasets", self.datasets)
        self._check_names("attacks", self.attacks)
        self._check_names("models", self.models)
        for number, attack in enumerate(self.attacks):
            with self.file.at("attacks", number, "start"):
                self.starts_of(attack)
        with self.file.at("metric"):  # a published file can bring its own targets
            specs = [attack.spec for attack in self.attacks]
            has_targets = any(each.target_nodes or each.from_file for each in specs)
            require_targets_for(self.spec.metric, has_targets)
        if report := self.spec.report:
            for choices in (report, *report.tables, *report.figures):
                with self.file.at("report"):
                    Scoring.of(choices.metric, **self.scoring.options)
        for number, gate in enumerate(self.spec.gates):
            if blank := [key for key in gate.model_fields_set if getattr(gate, key) is None]:
                message = f"There is nothing in '{blank[0]}'. Give a value, or leave it out."
                raise self.file.error(("gates", number, blank[0]), message)
            with self.file.at("gates", number):
                self._check_gate(gate)

    def _check_names(self, key: str, choices: Sequence[Any]) -> None:
        seen: dict[str, Choice] = {}
        for number, choice in enumerate(choices):
            with self.file.at(key, number, "datasets"):
                matching(getattr(choice.spec, "datasets", None), self.datasets, "dataset")
            earlier = seen.setdefault(choice.name.lower(), choice)
            # One attack may be listed again for other ratios or datasets.
            is_same = (earlier.base, earlier.traits) == (choice.base, choice.traits)
            if earlier is not choice and not (key == "attacks" and is_same):
                message = f"'{choice.name}' is listed twice. Remove one, or rename it."
                raise self.file.error((key, number), message)

    def _check_gate(self, gate: GateSpec) -> None:
        limits = ("min_accuracy", "max_drop", "min_flips", "max_attack_success_rate")
        if gate.model_fields_set.isdisjoint((*limits, "baseline")):
            raise InputError(f"This gate has no limit. Give {', '.join(limits)} or baseline.")
        of_attacks = gate.model_fields_set - {
            "name",
            "metric",
            "radius",
            "dataset",
            "model",
            "min_accuracy",
            "max_drop",
        }
        if gate.radius and of_attacks:
            raise InputError(
                f"A gate on a 'radius' tests no attack. Leave out '{min(of_attacks)}'."
            )
        for budget in gate.label_budget or ():
            LABEL_BUDGET.check(budget)
        if gate.metric:
            Scoring.of(gate.metric, **self.scoring.options)
            has_targets = any(each.target_nodes or each.from_file for each in self.spec.attacks)
            require_targets_for(gate.metric, has_targets)
        if gate.name and [other.name for other in self.spec.gates].count(gate.name) > 1:
            raise InputError(f"Two gates are called '{gate.name}'. Rename one.")
        if gate.tolerance is not None and gate.baseline is None:
            raise InputError("'tolerance' needs a 'baseline'.")
        # A real name that the spec does not use is no typing error. Its gate is missed.
        for kind, words, choices, real in (
            ("dataset", gate.dataset, self.datasets, NAMES),
            ("attack", gate.method, self.attacks, (*ATTACKS.builtin, "clean", AUDIT)),
            ("model", gate.model, self.models, MODELS.builtin),
        ):
            matching([word for word in words or () if word.lower() not in real], choices, kind)


def _with_implied_metric(spec: Spec) -> Spec:
    """A spec that names none has the one that all of its gates on attacks name."""
    on_attacks = [gate for gate in spec.gates if [*map(str.lower, gate.method or ())] != ["clean"]]
    named = {gate.metric for gate in on_attacks}
    is_implied = "metric" not in spec.model_fields_set and len(named) == 1
    metric = named.pop() if is_implied else None
    return spec.model_copy(update={"metric": metric}) if metric else spec


def benchmark_of(spec: Mapping[str, Any], scratch: Path) -> Benchmark:
    """Its graphs are saved in `scratch`, which must last as long as the run.

    In a mapping, classes, functions and graphs may stand for names.
    """
    converter = _Converter(scratch)
    value = converter.plain(spec, 0)
    text = yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=2**16)
    file = YamlFile("The spec", text.replace(f"{scratch}{os.sep}", ""), value)
    return Benchmark.of(file, "benchmark", Path(), converter.objects)


class _Converter:
    """Turns a mapping into plain values, keeping its classes and functions under names."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.objects: dict[str, Any] = {}

    def plain(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InputError(f"The spec nests deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Graph) or is_pyg(value):
            return self._saved(as_graph(value))
        if isinstance(value, Mapping):
            keys = [":".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in value]
            return {k: self.plain(v, depth + 1) for k, v in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple | range):
            return [self.plain(item, depth + 1) for item in value]
        if callable(value):
            return self._named(value)
        raise InputError(f"A spec cannot hold a {type(value).__name__}. Give plain values.")

    def _saved(self, graph: Graph) -> str:
        name = readable_name([graph.origin.dataset], "").rstrip("-")
        path = self._scratch / graph.digest[:12] / f"{name}.npz"
        graph.save(path)
        return str(path)

    def _named(self, code: Any) -> str:
        """Two objects of one class get names of their own."""
        name, copy = object_name(code), 1
        while self.objects.setdefault(name, code) is not code:
            copy += 1
            name = f"{object_name(code)} {copy}"
        return name
