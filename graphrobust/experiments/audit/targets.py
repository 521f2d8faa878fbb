"""The steps that find each target's fewest flips, and the record's keys that report them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from graphrobust.attacks.budgets import target_budgets
from graphrobust.experiments.certification import Certification
from graphrobust.experiments.execution.cell import CellStep
from graphrobust.experiments.execution.model_steps import Fit
from graphrobust.experiments.execution.steps import Product, Runtime, Step, open_graph, stored_name
from graphrobust.experiments.measurement import Scoring
from graphrobust.experiments.records import Record, Row, without
from graphrobust.experiments.results import grouped
from graphrobust.models.hardening import CERTIFIABLE
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.progress import track

FEWEST = "fewest flips"  # the method of the graphs that have each target's worst attack


@dataclass(frozen=True, eq=False)
class FewestStep(Step):
    """From all `attacked` graphs, one for the budget of each of those in `like`."""

    graph: Product
    victim: Fit
    attacked: Sequence[Product]
    like: Sequence[Product]
    scoring: Scoring

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = [[each.path for each in self.attacked], self.victim.key, self.scoring.options]
        words = [self.graph.label, FEWEST]
        return [stored_name("graphs", ".npz", words, each.path, *content) for each in self.like]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph, *self.victim.needs(folder), *self.attacked]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.compute.runtime import running_on
        from graphrobust.experiments.audit.fewest import Fewest

        trained, clean = self.victim.load(folder), open_graph(folder, self.graph)
        opened = ((each.path, open_graph(folder, each).perturbation) for each in self.attacked)
        attacks = {path: done for path, done in opened if done}
        likes = [attacks[each.path] for each in self.like]
        targets = likes[0].attack.threat_model.targets
        with (
            running_on(*runtime, trained.info.seed) as device,
            track(f"{FEWEST}, {len(targets):,} targets", len(targets)) as advance,
        ):
            fewest = Fewest(trained, clean, [*attacks.values()], self.scoring.on(clean), device)
            for target in targets:
                fewest.try_on(target)
                advance(1)
        for like, path in zip(likes, self.outputs, strict=True):
            fewest.within(like, FEWEST).save(folder / path)


@dataclass(frozen=True, eq=False)
class FewestCellStep(CellStep):
    """Its record lists the targets as `evaluate` finds them on the stored graph."""

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.evaluation import evaluate

        graph, options = open_graph(folder, self.graph), self.measures.scoring.options
        trained = self.fit.load(folder)
        result = evaluate(trained, graph, **options, **runtime._asdict())
        budgets = target_budgets(graph.threat_model, graph.clean).tolist()
        fewest = [
            {
                "id": each.id,
                "degree": each.degree,
                "right": each.clean_right,
                "flips": None if each.right else each.flips,
                "budget": budget,
            }
            for each, budget in zip(result.target_outcomes, budgets, strict=True)
        ]
        record: Record = {**super().record(folder, runtime), "fewest_flips": fewest}
        threat_model = graph.threat_model
        is_covered = trained.info.harden in CERTIFIABLE and not threat_model.feature_budget
        if is_covered and self.graph.path == self.graph.step.outputs[-1]:  # once for all budgets
            certification = Certification(flips=threat_model.flips)
            scoring = self.measures.scoring
            with suppress(NotApplicableError):  # the audit's own warnings say why there is none
                record["certificate"] = certification.of_targets(trained, graph, scoring, runtime)
        return record


def target_fields(records: Sequence[Row]) -> Record:
    """From the cells of all budgets. There are none unless each target had its own copy."""
    lists = [record["fewest_flips"] for record in records if record.get("fewest_flips")]
    if not lists:
        return {}
    fewest = [_over_budgets(rows) for rows in zip(*lists, strict=True)]
    certificate = next((r["certificate"] for r in records if r.get("certificate")), None)
    fields: Record = {"fewest_flips": fewest, "flips_by_degree": _by_degree(fewest)}
    if certificate:
        for target, radius in zip(fewest, certificate["radii"], strict=True):
            target["certified"] = radius
        fields["certificate"] = {**without(certificate, ["radii"]), "certified": _shares(fewest)}
    return fields


def _shares(fewest: Sequence[Row]) -> list[dict[str, Any]]:
    """Of the targets that surely stay right, at each count of flips within the audit's budget."""
    radii = [-1 if target["certified"] is None else target["certified"] for target in fewest]
    most = max(target["budget"] for target in fewest)
    return [
        {"radius": count, "score": sum(radius >= count for radius in radii) / len(radii)}
        for count in range(most + 1)
    ]


def _over_budgets(rows: Sequence[Row]) -> dict[str, Any]:
    counts = [row["flips"] for row in rows if row["flips"] is not None]
    budget = max(row["budget"] for row in rows)
    return {**rows[0], "flips": min(counts, default=None), "budget": budget}


def _by_degree(fewest: Sequence[Row]) -> list[dict[str, Any]]:
    """Of the targets that were right. A median is None if it lies among those that held."""
    from graphrobust.analysis.damage import degree_band

    right = sorted((row for row in fewest if row["right"]), key=lambda row: row["degree"])
    bands = []
    for band, rows in grouped(right, lambda row: degree_band(row["degree"])).items():
        counts = sorted(row["flips"] for row in rows if row["flips"] is not None)
        middle = (len(rows) - 1) // 2
        bands.append(
            {
                "degree": band,
                "targets": len(rows),
                "turned": len(counts),
                "least": min(counts, default=None),
                "median": counts[middle] if middle < len(counts) else None,
            }
        )
    return bands
