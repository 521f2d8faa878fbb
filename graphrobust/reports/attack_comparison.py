"""Attacks side by side: which can be ranked together, their table, and which is the strongest."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

from graphrobust.analysis.statistics import Estimate
from graphrobust.attacks.interface import AIMS
from graphrobust.graphs.threat_model import LISTED_BUDGETS, caption
from graphrobust.reports import captions
from graphrobust.reports.best_model import Verdict, threat_of
from graphrobust.reports.rich_text import Text, joined
from graphrobust.reports.selection import (
    CLEAN,
    DETECTION,
    HOMOPHILY_GAP,
    MEASURES,
    NO_EDGES,
    Layout,
    ScoreColumn,
)
from graphrobust.reports.table import (
    TOO_WEAK,
    UNEQUAL,
    Heading,
    Marked,
    ReportTable,
    Rows,
    Sample,
    Statistic,
    ranking,
    unranked_below,
    usual_n,
)
from graphrobust.runner.results import Panel
from graphrobust.verdicts.grid import BY_NODE, Budget, estimate_of, grouped
from graphrobust.verdicts.records import Record, without
from graphrobust.verdicts.soundness import FLOOR_MODEL, NOT_ABOUT_THE_ATTACK, metric_of

Cells = list[Statistic | str]

_ABOUT_STRENGTH = "The lower the score, the stronger the attack."
_ABOUT_COST = "Times leave out imports and compiling. Calls are passes of the model under attack."
_ABOUT_UNEQUAL = (
    f"{UNEQUAL}: of the two that this mark compares, the stronger knows more, so its lead need "
    "not come from its method."
)
_ABOUT_MEASURES = {
    DETECTION: "Detection AUC: how well the best of some simple scores tells the added edges from "
    "the clean ones, where 0.5 is chance.",
    HOMOPHILY_GAP: "The homophily gap is test minus train, for the shortest walks measured.",
}
_ABOUT_OTHERS = "Attacks under another threat model are not compared with these."


class Knowledge(NamedTuple):
    """What an attack knows of the model, and whether it reads the test labels.

    Of one that was made elsewhere neither is known, so it may have known everything.
    """

    aim: str | None
    test_labels: bool

    @staticmethod
    def of(panel: Panel) -> "Knowledge":
        return Knowledge(panel.planned.aim, any(r.knows_test_labels for r in panel.done))

    def exceeds(self, other: "Knowledge") -> bool:
        """Whether it has something that the other lacks."""
        if self.aim is None or other.aim is None:
            return other.aim is not None and other != ("adaptive", True)
        by_aim = AIMS.index(self.aim) > AIMS.index(other.aim)
        return by_aim or self.test_labels > other.test_labels

    def __str__(self) -> str:
        return (self.aim or "unknown") + ", labels" * self.test_labels


@dataclass(frozen=True)
class AttackComparison:
    """The attacks that can be ranked together: on one dataset and model, under one threat model.

    `panels` has them by name: the `attacks` that are shown, and the reference even if it is not.
    """

    layout: Layout
    dataset: str
    model: str
    attacks: Sequence[str]
    panels: dict[str, Panel]
    budgets: Sequence[Budget]

    @property
    def first(self) -> Panel:
        return self.panels[self.attacks[0]]

    @cached_property
    def common_budget(self) -> Budget:
        """The largest of those that most of the attacks have."""
        own = [self.panels[attack].budgets for attack in self.attacks]
        return max(reversed(self.budgets), key=lambda size: sum(size in each for each in own))

    def sample(self, attack: str, at: Budget | str) -> Sample:
        """To lose to another attack is no flaw here, but the very finding."""
        if attack not in self.panels:
            return Sample({})
        sample = ScoreColumn(self.panels[attack], at).sample(self.layout.results, self.model)
        return sample._replace(
            flags=tuple(f for f in sample.flags if f not in NOT_ABOUT_THE_ATTACK)
        )

    def samples(self, at: Budget | str) -> dict[str, Sample]:
        return {attack: self.sample(attack, at) for attack in self.panels}

    def records(self, attack: str, size: Budget) -> list[Record]:
        panel = self.panels.get(attack)
        return self.layout.results.group(*panel.place(size, self.model)).done if panel else []

    def knows_more(self, attack: str, other: str) -> bool:
        return Knowledge.of(self.panels[attack]).exceeds(Knowledge.of(self.panels[other]))

    @property
    def is_unmoved_floor(self) -> bool:
        """Whether the model is an MLP on which every attack left the clean score."""
        metric = metric_of(self.first.planned, self.layout.metric)
        done = [record for panel in self.panels.values() for record in panel.done_by(self.model)]
        return bool(done) and all(
            each.model == FLOOR_MODEL and each.score(metric) == each.clean_score(metric)
            for each in done
        )


def comparisons(layout: Layout) -> list[list[AttackComparison]]:
    """For each threat model, those of its datasets and models.

    A ratio buys another number of single arcs than of pairs, so those attacks stand apart too.
    So do backdoors towards different classes, whose rates are of different test nodes.
    """
    classes: dict[str | None, set[str | None]] = defaultdict(set)
    for record in layout.results.done:
        classes[record.attack_name] |= {record.target_class} - {None}

    def rules(panel: Panel) -> tuple[object, ...]:
        single_arcs = any(record.single_arcs for record in panel.done)
        return *threat_of(panel), single_arcs, frozenset(classes[panel.attack])

    found = []
    for panels in grouped((p for p in layout.results.panels if p.attack), rules).values():
        every = [each for name in layout.datasets for each in _on_dataset(layout, name, panels)]
        moved = [each for each in every if layout.choices.rows or not each.is_unmoved_floor]
        found += [moved or every] if every else []
    return found


def _on_dataset(
    layout: Layout, dataset: str, panels: Sequence[Panel]
) -> Iterator[AttackComparison]:
    own = {panel.attack: panel for panel in panels if panel.attack and panel.dataset == dataset}
    columns = [c for c in layout.attacked if c.dataset == dataset and c.attack in own]
    attacks = [name for name in layout.attacks if name in {c.attack for c in columns}]
    sizes = {column.budget for column in columns if isinstance(column.budget, Budget)}
    budgets = sorted(sizes, key=attrgetter("order"))
    compared = {name: own[name] for name in (*attacks, layout.reference_attack) if name in own}
    planned = {group.place.model for name in attacks for group in own[name].groups}
    for model in layout.models:
        if model in planned:
            yield AttackComparison(layout, dataset, model, attacks, compared, budgets)


def under(panel: Panel) -> str:
    """For a title, which must tell the tables of two threat models apart."""
    limits = caption(without(panel.planned.threat_model, LISTED_BUDGETS))
    limits = ", ".join(filter(None, [captions.means_of(panel), limits]))
    return f" under {panel.threat}" + f" ({limits})" * bool(limits)


def name_under(threat: str | None) -> str:
    return f"attacks-{threat}"


def subjects(
    together: Sequence[AttackComparison], lead: str = " of "
) -> tuple[str, Callable[[AttackComparison], str]]:
    """For a title, the model and the dataset that all share. For headings, what each has alone."""
    names, first = together[0].layout.names, together[0]
    models, datasets = (len({*map(attrgetter(key), together)}) for key in ("model", "dataset"))
    shared = [Text(lead, names(first.model))] if models == 1 else []
    shared += [Text(" on ", names(first.dataset))] if datasets == 1 else []

    def own(each: AttackComparison) -> str:
        dataset = names(each.dataset) if datasets > 1 else ""
        return joined(", ", [dataset, names(each.model) if models > 1 else ""])

    return Text(*shared), own


def about(together: Sequence[AttackComparison], is_alone: bool) -> list[str]:
    """For a caption: the threat model, what each attack knows, and how the models were tuned."""
    names = together[0].layout.names
    panels = list(dict.fromkeys(panel for each in together for panel in each.panels.values()))
    records = [r for each in together for p in each.panels.values() for r in p.done_by(each.model)]
    notes = captions.about_attacks(panels, names)
    threat, *others = dict.fromkeys(map(captions.threat_in_words, panels))
    if not others:  # as it is unless the counts of targets or of flips by relation differ
        notes = [f"Threat model: {threat}."]
        for knows, own in grouped(panels, captions.knowledge_in_words).items():
            notes += [Text(names.listed(p.attack for p in own), f": {knows}.")] if knows else []
        notes += captions.about_scores(panels)
    notes += captions.about_budgets(panels)
    notes += ["A flip is one arc."] * any(record.single_arcs for record in records)
    return [*notes, *[_ABOUT_OTHERS] * (not is_alone), *captions.about_models(records, names)]


def trace(measure: str, record: Record) -> float | None:
    """How much the attack shows by this measure, if that applies."""
    if measure == HOMOPHILY_GAP:
        return min(record.homophily, key=itemgetter("hops"))["gap"] if record.homophily else None
    return record.noticeability.get(measure)


def about_measures(measures: Sequence[str]) -> list[str]:
    return [note for measure, note in _ABOUT_MEASURES.items() if measure in measures]


def attack_tables(layout: Layout) -> Iterator[ReportTable]:
    """One for each threat model, with a row for each attack."""
    found = comparisons(layout)
    for together in found:
        yield _table(layout, together, about(together, len(found) == 1))


def _table(layout: Layout, together: Sequence[AttackComparison], notes: list[str]) -> ReportTable:
    names, first = layout.names, together[0].first
    attacks = [name for name in layout.attacks if any(name in each.attacks for each in together)]
    n = usual_n(s for each in together for b in each.budgets for s in each.samples(b).values())
    metric = captions.metric_title(metric_of(first.planned, layout.metric), layout.results.done)
    shared, own = subjects(together)
    is_detected = any(
        trace(DETECTION, r) for e in together for p in e.panels.values() for r in p.done
    )
    measures = layout.measures or [DETECTION] * is_detected
    header, columns, scores = ["Attack", "Knows"], [], []
    for each in together:
        for at in _conditions(each):
            header.append(Heading.of(own(each), metric, str(at), str(at)))
            scores.append(_scores(each, attacks, at, n))
            columns.append(scores[-1])
        at_budget = f"at {each.common_budget}" * (each.common_budget != BY_NODE)
        for heading, cells in _beside(each, attacks, measures):
            alone = joined(" ", [heading, at_budget])
            header.append(Heading.of(own(each), at_budget.capitalize(), heading, alone))
            columns.append(cells)
    panels = {name: [e.panels[name] for e in together if name in e.panels] for name in attacks}
    rows: Rows = [
        [names(name), " or ".join(dict.fromkeys(str(Knowledge.of(p)) for p in panels[name])), *row]
        for name, *row in zip(attacks, *columns, strict=True)
    ]
    is_tested = any(layout.reference_attack in each.panels for each in together)
    reference = names(layout.reference_attack or "") if is_tested else None
    marked: Rows = [list(row) for row in zip(*scores, strict=True)]
    is_unequal = any(isinstance(c, Statistic) and c.unequal for row in marked for c in row)
    note = captions.paragraph(
        captions.about_means(n, layout.spread),
        _ABOUT_STRENGTH,
        *notes,
        *_about_cost(layout, panels),
        *about_measures(measures),
        *captions.about_marks(marked, layout.bold, reference, "strongest"),
        _ABOUT_UNEQUAL * is_unequal,
    )
    title = Text(f"{metric} (%)", shared, under(first), ", by attack")
    name = name_under(first.threat)
    return ReportTable(title, note, header, rows, 2, name, flag_means=TOO_WEAK)


def _conditions(each: AttackComparison) -> list[Budget | str]:
    """Without edges the score tells of the model alone, so it is shown only on request."""
    wanted = each.layout.wanted
    asked = {CLEAN} if wanted is None else {word.budget for word in wanted}
    has_clean = bool(asked & {CLEAN, "0"})
    return [*[CLEAN] * has_clean, *each.budgets, *[NO_EDGES] * (NO_EDGES in asked)]


def _scores(each: AttackComparison, attacks: Sequence[str], at: Budget | str, n: int) -> Cells:
    layout, is_attacked = each.layout, isinstance(at, Budget)
    samples = {name: each.sample(name, at) for name in (*attacks, *each.panels)}
    reference = layout.reference_attack if is_attacked else None
    column = Marked("", samples, ranked=is_attacked, lowest_wins=True)
    marked = column.cells(attacks, reference, layout.spread, n, layout.bold)
    cells = dict(zip(attacks, marked, strict=True))
    figures = {name: cell for name, cell in cells.items() if isinstance(cell, Statistic)}
    order = ranking({name: samples[name] for name in figures}, lowest_wins=True)
    runner_up = next((name for name in order if not figures[name].best), None)
    for name, figure in figures.items():
        pairs = [(name, runner_up)] if figure.best and runner_up else []
        if reference and figure.test and figure.test.significant:
            pairs.append((name, reference) if figure.test.difference < 0 else (reference, name))
        cells[name] = figure._replace(unequal=any(each.knows_more(*pair) for pair in pairs))
    return list(cells.values())


def _beside(
    each: AttackComparison, attacks: Sequence[str], measures: Sequence[str]
) -> Iterator[tuple[str, Cells]]:
    """What the attacks cost at their common budget, and how much they show."""

    def means(of: Callable[[Record], float | None]) -> list[Estimate | None]:
        return [estimate_of(map(of, each.records(name, each.common_budget))) for name in attacks]

    # An audit's time is that of one member alone.
    seconds = means(lambda record: None if record.is_audit else record.attack_seconds)
    columns = [
        ("Seconds", seconds, 3 if any(mean and mean.mean < 0.1 for mean in seconds) else 2),
        ("Model calls", means(attrgetter("model_calls")), 0),
        *((MEASURES[name], means(partial(trace, name)), 3) for name in measures),
    ]
    for heading, own, digits in columns:
        yield heading, [Statistic.of(mean, "none", 1, digits) for mean in own]


def _about_cost(layout: Layout, panels: dict[str, list[Panel]]) -> list[str]:
    def having(test: Callable[[Record], object]) -> list[str]:
        return [name for name, own in panels.items() if any(test(r) for p in own for r in p.done)]

    notes: list[str] = [_ABOUT_COST]
    if having(attrgetter("is_audit")):
        notes.append("An audit's calls are those of all its attacks, at all its budgets.")
    if warm := having(lambda record: not record.is_audit and record.attack_params.get("start")):
        lead = "Without the cost of the attack that it starts from: "
        notes.append(Text(lead, layout.names.listed(warm), "."))
    return notes


def strongest_attacks(layout: Layout) -> list[Verdict]:
    return [_strongest(each) for together in comparisons(layout) for each in together]


def _strongest(each: AttackComparison) -> Verdict:
    """An attack need not spend its whole budget, so it counts with its lowest score up to that."""
    names, most = each.layout.names, each.common_budget
    samples, by_name = {}, {names(attack): attack for attack in each.attacks}
    for name, attack in by_name.items():
        smaller = [size for size in each.panels[attack].budgets if size.within(most)]
        samples[name] = Sample.lowest([each.sample(attack, size) for size in {*smaller, most}])
    verdict = Verdict.among(samples, [each.panels[attack] for attack in each.attacks], "attack")
    remarks = []
    rival = verdict.rivals[0].name if verdict.rivals else None
    if is_unequal := rival is not None and each.knows_more(by_name[verdict.best], by_name[rival]):
        remarks.append(f"It knows more than {rival}, so its lead need not come from its method.")
    if lower := verdict.best and unranked_below(verdict.best, samples):
        remarks.append(f"Yet the unranked {', '.join(lower)} left a lower score.")
    budget = f" up to {most.in_words}" * (most != BY_NODE)
    attacks = names.listed(each.attacks)
    setting = f"{names(each.model)} on {names(each.dataset)}, under {attacks}{budget}"
    return replace(verdict, setting=setting, remarks=remarks, in_doubt=is_unequal or bool(lower))
