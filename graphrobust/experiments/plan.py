"""From a benchmark to its cells. Steps with the same content have the same outputs, and so are run once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphrobust.experiments.execution.cell import CellStep, Measures
from graphrobust.experiments.execution.steps import (
    AdoptStep,
    AttackStep,
    CopyStep,
    Fit,
    GraphStep,
    Product,
    TrainStep,
    component_versions,
    machine,
)
from graphrobust.experiments.records import Record
from graphrobust.experiments.spec.attacks import AttackChoice
from graphrobust.experiments.spec.benchmark import Benchmark, Settings
from graphrobust.experiments.spec.choices import user_input
from graphrobust.experiments.spec.datasets import DatasetChoice
from graphrobust.experiments.spec.models import ModelChoice
from graphrobust.experiments.store import Manifest
from graphrobust.support.errors import InputError, NotApplicableError

MAX_CELLS = 200_000


@dataclass(frozen=True)
class Cell:
    """`identity` is its place in the grid. `skipped` says why it does not apply, where that is known beforehand."""

    identity: Record
    step: CellStep
    skipped: str | None = None


def plan(benchmark: Benchmark, chosen: Benchmark | None = None) -> list[Cell]:
    """The cells of `chosen`, a narrowed `benchmark`. Each model has a clean cell on each graph."""
    chosen = chosen or benchmark
    conditions = 1 + sum(len(attack.spec.ratio) for attack in chosen.attacks)
    if (
        size := len(chosen.datasets) * conditions * len(chosen.models) * len(chosen.seeds)
    ) > MAX_CELLS:
        raise benchmark.file.error(
            (), f"The grid has {size:,} cells, past the limit of {MAX_CELLS:,}. Split the spec."
        )
    cells = [
        cell
        for dataset in chosen.datasets
        for cell in _DatasetPlan(benchmark, chosen, dataset).cells()
    ]
    if not cells:
        raise InputError("No cell is left to run. Leave at least one dataset and one model.")
    return cells


def shard(cells: Sequence[Cell], text: str) -> list[Cell]:
    """Part i of n. Cells that share work stay together, as far as there are enough such groups."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"Cannot use --shard {text}. Write i/n with i from 1 to n, as in 1/4.")
    number, count = int(match[1]), int(match[2])
    for keys in (("dataset_name", "seed"), ("dataset_name", "seed", "model_name"), ("cell",)):
        groups: dict[tuple[object, ...], int] = {}
        owners = [
            groups.setdefault(tuple(cell.identity[key] for key in keys), len(groups))
            for cell in cells
        ]
        if len(groups) >= count:
            break
    return [cell for cell, owner in zip(cells, owners, strict=True) if owner % count == number - 1]


class _DatasetPlan:
    def __init__(self, benchmark: Benchmark, chosen: Benchmark, dataset: DatasetChoice) -> None:
        self._benchmark, self._dataset, self._seeds = benchmark, dataset, chosen.seeds
        self._settings: dict[str, Settings] = benchmark.settings(dataset)
        self._measures = Measures(
            benchmark.spec.hops, benchmark.spec.spectrum, benchmark.spec.peak_memory
        )
        self._models = [model for model in chosen.models if self._applies(model.spec.datasets)]
        self._conditions: dict[tuple[str, float], AttackChoice] = {}
        for attack in (attack for attack in chosen.attacks if self._applies(attack.spec.datasets)):
            for ratio in filter(None, attack.spec.ratio):
                if self._conditions.setdefault((attack.name, ratio), attack) is not attack:
                    place = ("attacks", benchmark.attacks.index(attack))
                    raise benchmark.file.error(
                        place, f"'{attack.name}' at {ratio:g} is listed twice. Remove one."
                    )
        self._clean, self._attacked, self._fit = (
            cache(self._make_clean),
            cache(self._make_attacked),
            cache(self._make_fit),
        )

    def cells(self) -> Iterator[Cell]:
        for seed in self._seeds:
            for condition in (None, *self._conditions):
                for number in range(len(self._models)):
                    yield self._cell(seed, condition, number)

    def _applies(self, datasets: Sequence[str] | None) -> bool:
        return datasets is None or any(map(self._dataset.answers_to, datasets))

    def _cell(self, seed: int, condition: tuple[str, float] | None, number: int) -> Cell:
        model, attack = self._models[number], self._conditions[condition] if condition else None
        poisoned = attack is not None and attack.threat == "poisoning"
        fit, twin = self._fit(seed, condition if poisoned else None, number), None
        if poisoned:
            twin = self._fit(seed, None, number)
            twin = (
                Fit(twin.step, model.code, fit)
                if len(self._settings[model.name].points) > 1
                else twin
            )
        victim = number if attack and attack.aim == "adaptive" else None
        step = CellStep(self._attacked(seed, condition, victim), fit, twin, self._measures)
        identity = {
            "cell": step.key,
            "dataset_name": self._dataset.name,
            "attack_name": attack and attack.name,
            "model_name": model.name,
            "seed": seed,
            "dataset": self._dataset.base,
            "method": attack and attack.base,
            "threat": attack and attack.threat,
            "aim": attack and attack.aim,
            "ratio": condition and condition[1],
            "model": model.base,
        }
        return Cell(identity, step, _known_obstacle(model, attack.threat if attack else None))

    def _make_clean(self, seed: int) -> Product:
        dataset = self._dataset
        return GraphStep(
            dataset.base, dataset.options, dataset.content, seed, dataset.spec.optional
        ).product

    def _make_attacked(
        self, seed: int, condition: tuple[str, float] | None, victim: int | None
    ) -> Product:
        if condition is None:
            return self._clean(seed)
        attack, ratio = self._conditions[condition], condition[1]
        if attack.code is None:
            return self._adopted(attack, ratio, seed)
        ratios = (
            [each for (_, each), other in self._conditions.items() if other is attack]
            if attack.greedy
            else [ratio]
        )
        options = {
            "threat": attack.threat,
            "seed": seed,
            "params": attack.params,
            "backend": attack.spec.backend,
        }
        aimed_at = None if victim is None else self._fit(seed, None, victim)
        step = AttackStep(self._clean(seed), attack.code, ratios, options, aimed_at)
        return Product(step.outputs[ratios.index(ratio)], step)

    def _adopted(self, attack: AttackChoice, ratio: float, seed: int) -> Product:
        benchmark = self._benchmark
        run = benchmark.seeds.index(seed) if seed in benchmark.seeds else "{run}"
        values = {"dataset": self._dataset.base, "ratio": f"{ratio:g}", "seed": seed, "run": run}
        name = re.sub(
            r"\{(\w+)\}",
            lambda match: str(values.get(match[1], match[0])),
            str(attack.spec.from_file),
        )
        with benchmark.file.at("attacks", benchmark.attacks.index(attack), "from"):
            file = user_input(name, benchmark.folder)
        options = {
            "threat": attack.threat,
            "method": attack.base,
            "ratio": ratio,
            "holds": attack.spec.from_holds,
        }
        return AdoptStep(self._clean(seed), file, options).product

    def _make_fit(self, seed: int, poisoning: tuple[str, float] | None, number: int) -> Fit:
        model = self._models[number]
        settings, graph = self._settings[model.name], self._attacked(seed, poisoning, None)
        weights = CopyStep("checkpoints", model.weights).product if model.weights else None
        step = TrainStep(
            graph, model.code, seed, settings.params, settings.points, settings.tune, weights
        )
        once = (
            self._benchmark.spec.tune_on == "first-seed"
            and len(settings.points) > 1
            and seed != self._seeds[0]
        )
        return Fit(step, model.code, self._fit(self._seeds[0], poisoning, number) if once else None)


def _known_obstacle(model: ModelChoice, threat: str | None) -> str | None:
    try:
        model.entry.require_threat(threat)
    except NotApplicableError as error:
        return str(error)
    return None


def manifest_of(benchmark: Benchmark, cells: Sequence[Cell], results: Path) -> Manifest:
    spec, versions = benchmark.spec, component_versions() | machine()
    gates, identities = benchmark.gates(results), [cell.identity for cell in cells]
    return Manifest(
        benchmark.name,
        spec.description.strip(),
        spec.metric,
        gates,
        benchmark.file.text,
        versions,
        identities,
    )
