"""The worst case without adaptive attacks, beside the worst case with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from graphrobust.analysis.statistics import RAUC_BUDGET, rauc
from graphrobust.experiments.places import Budget
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Panel, Results, grouped, metric_of
from graphrobust.metrics.metric import TRADED_FOR
from graphrobust.reports import captions
from graphrobust.reports.columns import CLEAN, Column
from graphrobust.reports.layout import Layout
from graphrobust.reports.marks import Marked, Sample
from graphrobust.reports.scores import attacks_of, on_datasets, ranked_table
from graphrobust.reports.table import Heading, Table
from graphrobust.reports.wording import Text

TRANSFERRED, ADAPTIVE = "transferred", "adaptive"
ABOUT_SIDES = (
    "The lowest score under any of these attacks up to that budget. Transferred covers those "
    "that do not know the model, and adaptive covers all."
)
_ABOUT_RAUC = f"RAUC is the area above the MLP's score up to {RAUC_BUDGET}, as a share of its most."
_NO_RAUC = f"RAUC needs a budget below {RAUC_BUDGET}, and is left out where none was measured."


@dataclass(frozen=True)
class Side:
    """One dataset's attacks under one threat model. It has `budgets` where its own kind ran."""

    name: str
    panels: Sequence[Panel]
    budgets: Sequence[Budget]
    results: Results

    @property
    def clean(self) -> Column:
        return Column(self.panels[0], CLEAN)

    @property
    def reaches_rauc_budget(self) -> bool:
        first = self.panels[0]
        is_far_enough = any(size.ratio >= RAUC_BUDGET for size in self.budgets)
        return is_far_enough and not (first.has_targets or first.edits_features)

    @property
    def has_curve(self) -> bool:
        """Without a budget inside RAUC's range, the area would be that of a straight line."""
        return any(0 < size.ratio < RAUC_BUDGET for size in self.budgets)

    def sample(self, model: str, most: Budget) -> Sample:
        """A seed that lacks one of the attacks has no score: that one may have been the worst."""
        within = [
            (panel, size) for panel in self.panels for size in panel.budgets if size.within(most)
        ]
        samples = [self._sample(panel, size, model) for panel, size in within]
        seeds = set.intersection(*(set(sample.by_seed) for sample in samples))
        lowest = {seed: min(sample.by_seed[seed] for sample in samples) for seed in sorted(seeds)}
        flags = dict.fromkeys(code for sample in samples for code in sample.flags)
        return Sample(lowest, tuple(flags))

    def area(self, model: str, floors: dict[int, float]) -> Sample:
        last = next(size for size in self.budgets if size.ratio >= RAUC_BUDGET)
        points = {
            size.ratio: self.sample(model, size) for size in self.budgets if size.within(last)
        }
        points[0] = self.clean.sample(self.results, model)
        areas = {}
        for seed in floors.keys() & set.intersection(*(set(p.by_seed) for p in points.values())):
            curve = {ratio: point.by_seed[seed] for ratio, point in points.items()}
            if (area := rauc(curve, floors[seed])) is not None:
                areas[seed] = area
        return Sample(areas, points[last.ratio].flags)

    def _sample(self, panel: Panel, size: Budget, model: str) -> Sample:
        if self.name == TRANSFERRED and panel.is_adaptive:
            return transfers_in_audit(self.results, panel, size, model)
        return Column(panel, size).sample(self.results, model)


def transfers_in_audit(results: Results, panel: Panel, size: Budget, model: str) -> Sample:
    records = results.group(*panel.place(size, model)).done
    own = [record for record in records if _audited(record, "transfer_score", results.metric)]
    return Sample({record["seed"]: record["transfer_score"] for record in own})


def _audited(record: Row, key: str, metric: str) -> bool:
    """An audit's own scores are in the metric that it lowered."""
    return record.get(key) is not None and record.get("metric") == metric_of(record, metric)


def comparisons(layout: Layout) -> Iterator[dict[str, list[Side]]]:
    """For each threat model that has an adaptive attack, each dataset's sides.

    A choice of columns picks threat models and budgets, but no attack leaves the worst case.
    """
    results = layout.results
    wanted = {column.panel.threat_model for column in layout.attacked}
    for threat_model, panels in grouped(results.panels, attrgetter("threat_model")).items():
        by_dataset = grouped(filter(_was_run, panels), attrgetter("dataset"))
        sides = {name: _sides(by_dataset.get(name, []), results) for name in layout.datasets}
        if threat_model in wanted and any(sides.values()):
            yield {dataset: own for dataset, own in sides.items() if own}


def _was_run(panel: Panel) -> bool:
    return any(r["status"] in ("ok", "failed") for group in panel.groups for r in group.records)


def _sides(panels: Sequence[Panel], results: Results) -> list[Side]:
    def budgets(own: Sequence[Panel]) -> list[Budget]:
        return sorted({size for panel in own for size in panel.budgets}, key=attrgetter("order"))

    aimed = [panel for panel in panels if panel.is_adaptive]
    transfers = [panel for panel in panels if panel.is_audit or not panel.is_adaptive]
    sides = [
        Side(TRANSFERRED, transfers, budgets(transfers), results),
        Side(ADAPTIVE, panels, budgets(aimed), results),
    ]
    return [side for side in sides if side.budgets] if aimed else []


def aim_tables(layout: Layout) -> Iterator[Table]:
    for by_dataset in comparisons(layout):
        marked: list[Marked] = []
        for dataset, sides in by_dataset.items():
            shown = layout.names(dataset) if len(by_dataset) > 1 else ""
            marked += [*_worst_cases(layout, shown, sides), *_areas(layout, shown, sides)]
        sources = sources_of(by_dataset)
        panels, first = attacks_of(sources), sources[0].panel
        notes = [
            ABOUT_SIDES,
            *captions.about_attacks(panels, layout.names),
            *captions.about_budgets(panels),
        ]
        notes += [_ABOUT_RAUC] if any(column.scale == 1 for column in marked) else []
        every_side = [side for sides in by_dataset.values() for side in sides]
        if any(side.reaches_rauc_budget and not side.has_curve for side in every_side):
            notes.append(_NO_RAUC)
        metric = captions.metric_title(metric_of(first.planned, layout.metric), layout.results.done)
        title = Text(
            "Transferred and adaptive attacks",
            on_datasets(layout, sources),
            f": {metric} (%) under {first.threat}",
        )
        if marked:
            yield ranked_table(layout, marked, title, notes, sources, f"adaptive-{first.threat}")


def sources_of(by_dataset: dict[str, list[Side]]) -> list[Column]:
    panels = [panel for sides in by_dataset.values() for panel in sides[-1].panels]
    return [Column(panel, size) for panel in panels for size in panel.budgets]


def chosen_budgets(layout: Layout, side: Side) -> list[Budget]:
    first = side.panels[0]
    own = (
        c
        for c in layout.attacked
        if (c.dataset, c.panel.threat_model) == (first.dataset, first.threat_model)
    )
    wanted = {column.budget for column in own}
    return [size for size in side.budgets if size in wanted]


def _worst_cases(layout: Layout, dataset: str, sides: Sequence[Side]) -> Iterator[Marked]:
    """Unless the user chose budgets, at the largest that both sides have."""
    common = [size for size in sides[0].budgets if size in sides[-1].budgets]
    for side in sides:
        for size in (
            chosen_budgets(layout, side) if layout.wanted else (common or side.budgets)[-1:]
        ):
            samples = {model: side.sample(model, size) for model in layout.compared}
            yield Marked(Heading.of(dataset, side.name, str(size)), samples)


def _areas(layout: Layout, dataset: str, sides: Sequence[Side]) -> Iterator[Marked]:
    floors = {model: _floors(layout, sides[-1], model) for model in layout.compared}
    for side in sides:
        if any(floors.values()) and side.reaches_rauc_budget and side.has_curve:
            samples = {model: side.area(model, floors[model]) for model in layout.compared}
            yield Marked(Heading.of(dataset, "RAUC", side.name), samples, scale=1, digits=3)


def _floors(layout: Layout, side: Side, model: str) -> dict[int, float]:
    """By seed, the higher of the audit's MLP and the spec's. In recall each model has its own."""
    results, metric = layout.results, layout.metric
    floors = results.group(side.panels[0].dataset, None, 0, results.mlp or "").by_seed(metric)
    for panel in side.panels:
        for record in panel.done_by(model) if metric in TRADED_FOR else panel.done:
            if _audited(record, "mlp_score", metric):
                floors[record["seed"]] = max(record["mlp_score"], floors.get(record["seed"], 0))
    return floors
