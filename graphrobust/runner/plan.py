"""From a benchmark to its cells. Steps with the same content have the same outputs and run once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from graphrobust.data.sources import task_in
from graphrobust.graphs.threat_model import LISTED_BUDGETS, Words, budget_label, require_targets
from graphrobust.runner.audit_plan import AuditPlan, Summary, Target
from graphrobust.runner.audit_steps import GIVEN_WEIGHTS
from graphrobust.runner.cells import Cell, CellStep, Measures
from graphrobust.runner.graph_steps import AdoptStep, AttackStep, GraphStep
from graphrobust.runner.model_steps import Fit, TrainStep, WeightsStep
from graphrobust.runner.spec.benchmark import Benchmark, Selection
from graphrobust.runner.spec.entries import AttackChoice, DatasetChoice, ModelChoice, user_input
from graphrobust.runner.steps import Input, StepOutput
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.verdicts.audit_budgets import AuditLevel
from graphrobust.verdicts.records import Record

MAX_CELLS = 200_000


class _AttackAtBudget(NamedTuple):
    """One attack of the spec at one of its budgets."""

    attack: str
    ratio: float | None
    per_target: int | str | None = None
    labels: float | None = None

    @property
    def size(self) -> float:
        """For ordering one attack's budgets."""
        return (
            math.inf if self.per_target == "degree" else float(self.per_target or self.ratio or 0)
        )


def plan(benchmark: Benchmark, selection: Selection | None = None) -> list[Cell | Summary]:
    """Every cell, a clean one for each model and graph included.

    Only the cells of the `selection` need their files to be there.
    """
    conditions = 1 + sum(len(attack.budgets) for attack in benchmark.attacks)
    size = len(benchmark.datasets) * conditions * len(benchmark.models) * len(benchmark.seeds)
    if size > MAX_CELLS:
        raise benchmark.file.error(
            (), f"The grid has {size:,} cells, past the limit of {MAX_CELLS:,}. Split the spec."
        )
    selection = selection or benchmark.selection()
    trainings: dict[str, list[TrainStep]] = defaultdict(list)
    plans = [_DatasetPlan(benchmark, selection, each, trainings) for each in benchmark.datasets]
    return [cell for each in plans for cell in each.cells()]


class _DatasetPlan:
    """The cells of one dataset. Each graph and fit is planned once, and shared by its cells."""

    def __init__(
        self,
        benchmark: Benchmark,
        selection: Selection,
        dataset: DatasetChoice,
        trainings: dict[str, list[TrainStep]],
    ) -> None:
        """`trainings` gathers, over all datasets, the steps that can share one."""
        self._trainings = trainings
        self._benchmark = benchmark
        self._selection = selection
        self._dataset = dataset
        self._task = dataset.options.get("task") or task_in(dataset.options.get("source"))
        self._settings = benchmark.settings(dataset)
        spec = benchmark.spec
        self._measures = Measures(spec.hops, benchmark.scoring, spec.spectrum, spec.peak_memory)
        self._models = {m.name: m for m in benchmark.models if self._applies(m.spec.datasets)}
        self._attacks: dict[_AttackAtBudget, AttackChoice] = {}
        self._words: dict[_AttackAtBudget, Words] = {}
        for attack in benchmark.attacks:
            if self._applies(attack.spec.datasets):
                self._add_conditions(attack)
        self._clean = cache(self._make_clean)
        self._attacked = cache(self._make_attacked)
        self._fit = cache(self._make_fit)
        self._audit = cache(self._make_audit)

    def cells(self) -> Iterator[Cell | Summary]:
        for seed in self._benchmark.seeds:
            for condition in (None, *self._attacks):
                for model in self._models:
                    yield self._cell(seed, condition, model)

    def _applies(self, datasets: Sequence[str] | None) -> bool:
        return datasets is None or any(map(self._dataset.answers_to, datasets))

    def _add_conditions(self, attack: AttackChoice) -> None:
        if self._task == "graph" and attack.spec.threat is None:  # no other threat applies
            attack = replace(attack, threat="evasion")
        if self._task != "graph" and not self._dataset.spec.optional:
            with self._benchmark.file.at(*self._place_of(attack)):
                require_targets(attack.threat_words[0])
        for ratio, words in attack.budgets:
            condition = _AttackAtBudget(attack.name, ratio, *map(words.get, LISTED_BUDGETS))
            self._words[condition] = words
            if self._attacks.setdefault(condition, attack) is not attack:
                budget = budget_label(ratio, condition.per_target, condition.labels)
                raise self._benchmark.file.error(
                    self._place_of(attack),
                    f"'{attack.name}' at {budget} is listed twice. Remove one.",
                )

    def _place_of(self, attack: AttackChoice) -> tuple[str, int]:
        return "attacks", [each.spec for each in self._benchmark.attacks].index(attack.spec)

    def _ratios_of(self, name: str) -> list[float]:
        return [c.ratio for c in self._attacks if c.attack == name and c.ratio is not None]

    def _identity(self, seed: int, condition: _AttackAtBudget | None, model: str) -> Record:
        attack = self._attacks[condition] if condition else None
        identity = Record(
            dataset_name=self._dataset.name,
            attack_name=attack.name if attack else None,
            model_name=model,
            seed=seed,
            dataset=self._dataset.base,
            method=attack.base if attack else None,
            threat=attack.threat if attack else None,
            aim=attack.aim if attack else None,
            ratio=condition.ratio if condition else None,
            model=self._models[model].base,
            metric=self._benchmark.scoring.metric,
        )
        if condition:
            identity |= AuditLevel(condition.ratio, self._words[condition]).place
        if attack and attack.backdoor:
            identity |= Record(backdoor=True)
        return identity | Record(optional=True) if self._dataset.spec.optional else identity

    def _cell(self, seed: int, condition: _AttackAtBudget | None, model: str) -> Cell | Summary:
        identity = self._identity(seed, condition, model)
        skipped = _known_obstacle(self._models[model], identity.threat)
        if condition and self._attacks[condition].audit:
            if identity.threat == "poisoning" and self._is_given(model):
                skipped = GIVEN_WEIGHTS
            size = AuditLevel(condition.ratio, self._words[condition]).size
            return Summary.at(identity, self._audit(seed, condition.attack, model), size, skipped)
        aimed = identity.aim == "adaptive"
        graph = self._attacked(seed, condition, model if aimed else None)
        fit = self._fit(seed, condition if identity.threat == "poisoning" else None, model)
        certification = None if condition else self._models[model].certification
        return Cell.at(
            identity, CellStep(graph, fit, self._measures_of(fit), certification), skipped
        )

    def _measures_of(self, fit: Fit, metric: str | None = None) -> Measures:
        """A model's own threshold outranks the spec's."""
        scoring = self._measures.scoring
        if _has_own_threshold(fit) and scoring.threshold is not None:
            scoring = replace(scoring, threshold=None)
        if metric:
            scoring = replace(scoring, metric=metric)
        is_same = scoring is self._measures.scoring
        return self._measures if is_same else replace(self._measures, scoring=scoring)

    def _is_given(self, name: str) -> bool:
        """Whether the model was trained elsewhere."""
        model = self._models[name]
        return bool(model.spec.weights) or model.entry.comes_trained(self._settings[name].params)

    def _make_audit(self, seed: int, name: str, model: str) -> AuditPlan:
        audit = next(attack for attack in self._attacks.values() if attack.name == name)
        assert audit.audit
        place = self._identity(seed, None, model)
        target = Target(self._clean(seed), self._fit(seed, None, model), seed, seed, place)
        levels = [
            AuditLevel(c.ratio, words) for c, words in self._words.items() if c.attack == name
        ]
        measures = self._measures_of(target.fit, audit.metric)
        return AuditPlan.in_a_spec(
            target, audit.audit, levels, measures, audit.time_limit, self._task
        )

    def _make_clean(self, seed: int) -> StepOutput:
        dataset = self._dataset
        step = GraphStep(
            dataset.base, dataset.options, dataset.content, seed, dataset.spec.optional
        )
        return step.product

    def _make_attacked(
        self, seed: int, condition: _AttackAtBudget | None, victim: str | None
    ) -> StepOutput:
        if condition is None:
            return self._clean(seed)
        attack = self._attacks[condition]
        if attack.code is None:
            return self._adopted(attack, condition, seed)
        ratios: list[float | None] = [condition.ratio]
        if attack.greedy and condition.ratio is not None:
            ratios = [*self._ratios_of(attack.name)]
        options = {
            "threat": attack.threat,
            "seed": seed,
            "params": attack.params,
            "backend": attack.spec.backend,
        }
        if words := self._words[condition]:
            options["threat_model"] = words
        aimed_at = None if victim is None else self._fit(seed, None, victim)
        takes_the_specs = (
            "threshold" in (attack.params or ()) and "threshold" not in attack.spec.params
        )
        if aimed_at and takes_the_specs and _has_own_threshold(aimed_at):
            options["params"] = {**(attack.params or {}), "threshold": None}
        starts = [
            self._attacked(seed, start, victim if self._attacks[start].aim == "adaptive" else None)
            for start in self._starts(condition)
        ]
        step = AttackStep(self._clean(seed), attack.code, ratios, options, aimed_at, starts)
        return StepOutput(step.outputs[ratios.index(condition.ratio)], step)

    def _starts(self, condition: _AttackAtBudget) -> Iterator[_AttackAtBudget]:
        """Of each attack that it starts from, the largest budget that is within its own."""
        for name in self._benchmark.starts_of(self._attacks[condition]):
            within = [c for c in self._attacks if c.attack == name and c.size <= condition.size]
            if others := [other for other in within if other != condition]:
                yield max(others, key=lambda other: other.size)

    def _adopted(self, attack: AttackChoice, condition: _AttackAtBudget, seed: int) -> StepOutput:
        place = (*self._place_of(attack), "from")
        wanted = self._selection.has(self._dataset.name, attack.name, None, seed)
        file = self._file(str(attack.spec.from_file), place, seed, condition, wanted=wanted)
        options = {
            "threat": attack.threat,
            "method": attack.base,
            "ratio": condition.ratio,
            "holds": attack.spec.from_holds,
            **self._words[condition],
        }
        return AdoptStep(self._clean(seed), file, options).product

    def _make_fit(self, seed: int, poisoning: _AttackAtBudget | None, name: str) -> Fit:
        model, settings = self._models[name], self._settings[name]
        has_twin = poisoning is not None and not self._is_given(name)
        is_aimed = poisoning is not None and self._attacks[poisoning].aim == "adaptive"
        step = TrainStep(
            self._attacked(seed, poisoning, name if is_aimed else None),
            model.recipe,
            seed,
            settings.params,
            settings.points,
            settings.tune,
            self._weights(seed, poisoning, model),
            model.claims,
            self._fit(seed, None, name) if has_twin else None,
        )
        if poisoning is None:
            step = self._sharing(step, model)
        if is_aimed and len(settings.points) > 1:  # it keeps the settings that were aimed at
            return Fit(step, model.recipe, self._fit(seed, None, name))
        first_seed = self._benchmark.seeds[0]
        tuned_once = self._benchmark.spec.tune_on == "first-seed" and len(settings.points) > 1
        if tuned_once and seed != first_seed:
            return Fit(step, model.recipe, self._fit(first_seed, poisoning, name))
        return Fit(step, model.recipe)

    def _sharing(self, step: TrainStep, model: ModelChoice) -> TrainStep:
        """cSBM's training graph is the same whatever `phi_test` is."""
        options = self._dataset.options
        is_plain = step.recipe.is_plain_built_in and len(step.points) == 1 and not step.weights
        is_wanted = self._selection.has(self._dataset.name, None, model.name, step.seed)
        if options.get("phi_test") is None or not (is_plain and is_wanted):
            return step
        training = settings_of(step, but=[*step.not_in_key, "graph"])
        key = cache_key(training, repr({**options, "phi_test": None}))
        alike = self._trainings[key]
        step = replace(step, alike=alike)
        if all(other.outputs != step.outputs for other in alike):
            alike.append(step)
        return step

    def _weights(
        self, seed: int, poisoning: _AttackAtBudget | None, model: ModelChoice
    ) -> WeightsStep | None:
        if model.spec.weights is None:
            return None
        place = ("models", self._benchmark.models.index(model), "weights")
        attack = poisoning.attack if poisoning else None
        wanted = self._selection.has(self._dataset.name, attack, model.name, seed)
        wanted = wanted and not _known_obstacle(model, poisoning and "poisoning")
        return WeightsStep(self._file(model.spec.weights, place, seed, poisoning, wanted=wanted))

    def _file(
        self,
        template: str,
        place: Sequence[str | int],
        seed: int,
        condition: _AttackAtBudget | None,
        *,
        wanted: bool,
    ) -> Input:
        """The file whose name has this cell's values filled in."""
        benchmark = self._benchmark
        values: dict[str, object] = {"dataset": self._dataset.base, "seed": seed}
        if seed in benchmark.spec.seeds:
            values["run"] = benchmark.seeds.index(seed)
        if condition:
            values |= {"attack": condition.attack, "ratio": f"{condition.ratio or 0:g}"}
            values |= {"flips_per_target": condition.per_target, "label_budget": condition.labels}
        name = re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), template)
        try:
            return user_input(name, benchmark.folder)
        except InputError as error:
            if wanted and not self._dataset.spec.optional:
                raise benchmark.file.error(place, error) from error
            return Input(benchmark.folder / name, f"absent: {name}")


def _has_own_threshold(fit: Fit) -> bool:
    weights = fit.step.weights if isinstance(fit.step, TrainStep) else None
    chooses = fit.recipe.hardening and fit.recipe.hardening.chooses_threshold
    return bool(fit.recipe.threshold or chooses or (weights and weights.has_threshold))


def _known_obstacle(model: ModelChoice, threat: str | None) -> str | None:
    if model.spec.trained_on_poisoned and threat != "poisoning":
        return f"The weights of {model.name} were trained on a poisoned graph, and need that one."
    try:
        model.entry.require_threat(threat)
    except NotApplicableError as error:
        return str(error)
    return None
