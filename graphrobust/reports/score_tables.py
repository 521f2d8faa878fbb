"""The tables of scores: by attack, with and without adaptive attacks, and the fewest flips."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter

from graphrobust.analysis.statistics import RAUC_BUDGET, rauc
from graphrobust.graphs.threat_model import SUCCESS_RATE
from graphrobust.metrics.metric import TRADED_FOR
from graphrobust.reports import captions
from graphrobust.reports.captions import metric_title
from graphrobust.reports.rich_text import Text, extent
from graphrobust.reports.selection import CLEAN, NO_EDGES, Layout, ScoreColumn
from graphrobust.reports.table import Heading, Marked, ReportTable, Rows, Sample, Statistic, usual_n
from graphrobust.runner.results import Panel, Results
from graphrobust.verdicts.grid import Budget, estimate_of, grouped
from graphrobust.verdicts.record_keys import Json
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import metric_of

TRANSFERRED, ADAPTIVE = "transferred", "adaptive"
ABOUT_SIDES = (
    "The lowest score under any of these attacks up to that budget. Transferred covers those "
    "that do not know the model, and adaptive covers all."
)
_ABOUT_RAUC = f"RAUC is the area above the MLP's score up to {RAUC_BUDGET}, as a share of its most."
_NO_RAUC = f"RAUC needs a budget below {RAUC_BUDGET}, and is left out where none was measured."
_ABOUT_CONTROL = (
    "Its control is the same rate for the model trained on the clean graph. The other scores are "
    "of test nodes without triggers. The lowest success rate is the best."
)
_ABOUT_FEWEST = (
    "Of the targets that were right without the attack, counted over all seeds. The flips are the "
    "fewest that the audit found, so fewer may do. The median has its range over the seeds, and "
    "reads held where more than half were not turned."
)


def score_tables(layout: Layout) -> Iterator[ReportTable]:
    for columns in sections(layout, layout.results.panels):
        make = backdoor_table if columns[0].panel.planned.backdoor else score_table
        yield make(layout, columns)


def sections(layout: Layout, panels: Sequence[Panel]) -> list[list[ScoreColumn]]:
    """The columns of each table.

    Evasion and poisoning share one only if the user chose its columns. The targets' scores never
    share one with those of all test nodes, and backdoors have their own too.
    """

    def section(panel: Panel) -> tuple[str | None, str]:
        return None if layout.wanted else panel.threat, metric_of(panel.planned, "")

    found = [layout.columns(own) for own in grouped(panels, section).values()]
    is_attacked = any(column.is_attacked for columns in found for column in columns)
    if layout.wanted and is_attacked:  # no table just for the clean column that it brings along
        return [columns for columns in found if any(column.is_attacked for column in columns)]
    return [columns for columns in found if columns]


def score_table(
    layout: Layout,
    columns: Sequence[ScoreColumn],
    heading: Callable[[ScoreColumn], str] | None = None,
) -> ReportTable:
    results = layout.results
    heading = heading or _headings(layout, columns)
    marked = [
        Marked(
            heading(column),
            {model: column.sample(results, model) for model in layout.compared},
            ranked=column.budget != NO_EDGES,
        )
        for column in columns
    ]
    panels = attacks_of(columns)
    threats = list(dict.fromkeys(panel.threat or "" for panel in panels))
    under = f"under {' and '.join(threats)}" if threats else "without attack"
    metric = metric_of(columns[0].panel.planned, layout.metric)
    title = Text(
        f"{metric_title(metric, results.done)} (%)", on_datasets(layout, columns), f" {under}"
    )
    notes = [*captions.about_attacks(panels, layout.names), *captions.about_budgets(panels)]
    if any(column.budget == NO_EDGES for column in columns):
        notes.append(captions.ABOUT_NO_EDGES)
    name = "-".join(["targets"] * columns[0].panel.has_targets + (threats or [CLEAN]))
    return ranked_table(layout, marked, title, notes, columns, name)


def backdoor_table(layout: Layout, columns: Sequence[ScoreColumn]) -> ReportTable:
    """The success rate, between the score that hides it and its control. Only it is ranked."""
    results, metric = layout.results, layout.metric
    title = metric_title(metric, results.done)
    attacked = [column for column in columns if column.is_attacked]

    def marked(column: ScoreColumn, group: str, heading: str, key: str) -> Marked:
        dataset = "" if on_datasets(layout, columns) else layout.names(column.dataset)
        samples = {m: Sample.of(results.group(*column.place(m)), key) for m in layout.compared}
        is_rate = key == SUCCESS_RATE
        return Marked(Heading.of(dataset, group, heading), samples, is_rate, lowest_wins=is_rate)

    found = []
    for own in grouped(attacked or columns, attrgetter("dataset")).values():
        found.append(marked(ScoreColumn(own[0].panel, CLEAN), CLEAN, title.lower(), metric))
        for column in own if attacked else ():
            group = Text(layout.names(column.attack or ""), f" {column.budget}")
            keys = {title.lower(): metric, "success": SUCCESS_RATE}
            keys["control"] = f"clean_{SUCCESS_RATE}"
            found += [marked(column, group, heading, key) for heading, key in keys.items()]
    panels = attacks_of(columns)
    notes = [*captions.about_attacks(panels, layout.names), _ABOUT_CONTROL]
    notes += captions.about_budgets(panels)
    whole = Text(f"{title} and success rate (%)", on_datasets(layout, columns), " under backdoors")
    return ranked_table(layout, found, whole, notes, columns, "backdoors")


def ranked_table(
    layout: Layout,
    marked: Sequence[Marked],
    title: str,
    notes: Sequence[str],
    sources: Sequence[ScoreColumn],
    name: str,
) -> ReportTable:
    """A row for each model, with the marks and the caption that every table of scores has."""

    def is_in(model: str) -> bool:
        samples = [column.samples[model] for column in marked]
        return any(each.by_seed or each.absent in ("failed", "skipped") for each in samples)

    models = [model for model in layout.models if layout.choices.rows or is_in(model)]
    n = usual_n(column.samples[model] for column in marked for model in models)
    cells = [
        column.cells(models, layout.reference, layout.spread, n, layout.bold) for column in marked
    ]
    rows: Rows = [[layout.names(model), *own] for model, *own in zip(models, *cells, strict=True)]
    about = captions.paragraph(
        captions.about_means(n, layout.spread),
        *notes,
        *captions.about_models(records_behind(layout.results, sources, models), layout.names),
        *captions.about_marks(
            rows, layout.bold, layout.reference and layout.names(layout.reference)
        ),
    )
    return ReportTable(
        title, about, ["Model", *(column.heading for column in marked)], rows, name=name
    )


def attacks_of(columns: Sequence[ScoreColumn]) -> list[Panel]:
    attacked = (column for column in columns if column.is_attacked)
    return [own[0].panel for own in grouped(attacked, attrgetter("dataset", "attack")).values()]


def on_datasets(layout: Layout, columns: Sequence[ScoreColumn]) -> str:
    """For a title. Several datasets are named by the headings."""
    first, *others = dict.fromkeys(column.dataset for column in columns)
    return "" if others else Text(" on ", layout.names(first))


def records_behind(
    results: Results, columns: Sequence[ScoreColumn], models: Sequence[str]
) -> list[Record]:
    settings = {(column.dataset, column.attack) for column in columns}
    shown = set(models)
    return [
        record
        for record in results.done
        if record.model_name in shown and (record.dataset_name, record.attack_name) in settings
    ]


def _headings(layout: Layout, columns: Sequence[ScoreColumn]) -> Callable[[ScoreColumn], str]:
    several_datasets = len({column.dataset for column in columns}) > 1
    mixes_threats = len({panel.threat for panel in attacks_of(columns)}) > 1
    only_clean = all(column.budget == CLEAN and not column.attack for column in columns)

    def heading(column: ScoreColumn) -> str:
        dataset = layout.names(column.dataset) if several_datasets else ""
        if only_clean and dataset:
            return dataset
        attack = layout.names(column.attack) if column.attack else ""
        threat = column.panel.threat or ""
        if attack and mixes_threats and threat not in attack:
            attack = Text(attack, f" ({threat})")
        return Heading.of(dataset, attack, str(column.budget))

    return heading


@dataclass(frozen=True)
class Side:
    """One dataset's attacks under one threat model. It has `budgets` where its own kind ran."""

    name: str
    panels: Sequence[Panel]
    budgets: Sequence[Budget]
    results: Results

    @property
    def clean(self) -> ScoreColumn:
        return ScoreColumn(self.panels[0], CLEAN)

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
        within = [
            (panel, size) for panel in self.panels for size in panel.budgets if size.within(most)
        ]
        return Sample.lowest([self._sample(panel, size, model) for panel, size in within])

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
        return ScoreColumn(panel, size).sample(self.results, model)


def transfers_in_audit(results: Results, panel: Panel, size: Budget, model: str) -> Sample:
    records = results.group(*panel.place(size, model)).done
    audits = (record for record in records if _lowered(record, results.metric))
    return Sample({r.seed: r.transfer_score for r in audits if r.transfer_score is not None})


def _lowered(record: Record, metric: str) -> bool:
    """Whether it is of an audit in this metric, which its transfer and MLP scores are in too."""
    return record.is_audit and record.metric == metric_of(record, metric)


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
    return any(r.status in ("ok", "failed") for group in panel.groups for r in group.records)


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


def aim_tables(layout: Layout) -> Iterator[ReportTable]:
    """The worst case without adaptive attacks, beside the worst case with them."""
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


def sources_of(by_dataset: dict[str, list[Side]]) -> list[ScoreColumn]:
    panels = [panel for sides in by_dataset.values() for panel in sides[-1].panels]
    return [ScoreColumn(panel, size) for panel in panels for size in panel.budgets]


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
            if _lowered(record, metric) and record.mlp_score is not None:
                floors[record.seed] = max(record.mlp_score, floors.get(record.seed, 0))
    return floors


def fewest_tables(layout: Layout) -> Iterator[ReportTable]:
    """From targeted audits: how few flips turn a target, by its degree."""
    names = layout.names
    for panel in layout.shown.panels:
        audited = [record for record in panel.done if record.flips_by_degree]
        if not audited:
            continue
        # Each budget's record has the figures of them all.
        groups = [layout.results.group(*panel.place(panel.budgets[-1], m)) for m in layout.models]
        n = usual_n(Sample(group.by_seed("seed")) for group in groups)
        rows: Rows = []
        for group in groups:
            bands = (band for record in group.done for band in record.flips_by_degree)
            flags = Sample.of(group, "seed").flags
            by_degree = grouped(bands, itemgetter("degree"))
            for degree in sorted(by_degree, key=_least_degree):
                cells = _cells(by_degree[degree], layout.spread, n, flags)
                rows.append([names(group.place.model), degree, *cells])
        most = max(each["budget"] for record in audited for each in record.fewest_flips)
        about = captions.paragraph(
            captions.about_means(n, layout.spread),
            _ABOUT_FEWEST,
            f"No target was tried with more than {most} flips.",
            *captions.about_attacks([panel], names),
            *captions.about_models(audited, names),
        )
        title = Text("The fewest flips that turn a target on ", names(panel.dataset))
        header = ["Model", "Degree", "Targets", "Turned (%)"]
        header += [Heading.of("", "Flips", which) for which in ("least", "median")]
        if audited[0].task == "graph":  # which has no degree
            header, rows = [header[0], "Graphs", *header[3:]], [[row[0], *row[2:]] for row in rows]
        yield ReportTable(title, about, header, rows, len(header) - 4, "fewest-flips")


def _least_degree(band: str) -> int:
    return int(re.findall(r"\d+", f"{band} 0")[0])


def _cells(
    bands: Sequence[Json], spread: str, n: int, flags: tuple[str, ...]
) -> list[Statistic | str]:
    """Of one degree band, which each seed has once or not at all."""
    turned = Statistic.of(estimate_of(b["turned"] / b["targets"] for b in bands), spread, usual_n=n)
    assert isinstance(turned, Statistic)
    least = min((band["least"] for band in bands if band["turned"]), default="–")
    medians = [band["median"] for band in bands]
    median = [extent(filter(None, medians)), "held" if None in medians else ""]
    targets = sum(band["targets"] for band in bands)
    return [
        str(targets),
        turned._replace(flags=flags),
        str(least),
        " or ".join(filter(None, median)),
    ]
