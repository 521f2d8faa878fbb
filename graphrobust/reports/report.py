"""A report in no format yet: the tables and charts that were asked for, and what it concludes."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice, permutations
from pathlib import Path
from typing import Any, TypeVar

from graphrobust.reports import (
    attack_charts,
    attack_comparison,
    certificates,
    detail_tables,
    score_charts,
    score_tables,
    shift_tables,
    spectra,
    sweeps,
    turned_graphs,
)
from graphrobust.reports.best_model import Verdict, threat_of, verdicts
from graphrobust.reports.chart import Chart
from graphrobust.reports.rich_text import worded
from graphrobust.reports.selection import DisplayNames, Layout, kind_compared
from graphrobust.reports.sign_off import SignOff, sign_off
from graphrobust.reports.table import ReportTable
from graphrobust.runner.results import Results
from graphrobust.runner.spec.report import Artefact, LayoutSpec, ReportSpec
from graphrobust.runner.spec.schema import parsed
from graphrobust.runner.spec.yaml_file import YamlFile, plain_key
from graphrobust.runner.spec_gates import Check
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.verdicts.grid import Place

log = logging.getLogger(__name__)

Made = TypeVar("Made", ReportTable, Chart)

OF_SCORES = (
    "scores",
    "shift",
    "adaptive",
    "sweep",
    "fewest-flips",
    "certificates",
    "noticeability",
)


def _score_tables(layout: Layout) -> Iterable[ReportTable]:
    of_attacks, of_models = attack_comparison.attack_tables, score_tables.score_tables
    return of_attacks(layout) if layout.compares_attacks else of_models(layout)


def _score_charts(layout: Layout, *, as_one: bool = False) -> Iterable[Chart]:
    if layout.compares_attacks:
        return attack_charts.attack_charts(layout)
    return score_charts.score_charts(layout, as_one=as_one)


TABLES: dict[str, Callable[..., Iterable[ReportTable]]] = {
    "scores": _score_tables,
    "shift": shift_tables.shift_tables,
    "adaptive": score_tables.aim_tables,
    "sweep": sweeps.sweep_tables,
    "fewest-flips": score_tables.fewest_tables,
    "certificates": certificates.certificate_tables,
    "homophily": lambda layout: [detail_tables.homophily_table(layout)],
    "own-homophily": lambda layout: [shift_tables.own_homophily_table(layout)],
    "filters": lambda layout: [detail_tables.spectral_table(layout)],
    "cost": lambda layout: [detail_tables.cost_table(layout)],
    "attack-cost": lambda layout: [detail_tables.attack_table(layout)],
    "settings": lambda layout: [detail_tables.settings_table(layout)],
}
CHARTS: dict[str, Callable[..., Iterable[Chart]]] = {
    "scores": _score_charts,
    "adaptive": score_charts.aim_charts,
    "sweep": sweeps.sweep_charts,
    "certificates": certificates.certificate_charts,
    "noticeability": attack_charts.noticeability_charts,
    "filters": spectra.filter_charts,
    "labels": spectra.label_charts,
    "turned": turned_graphs.turned_charts,
}
_NAMED_BY_KIND = {
    part: [kind for kind in makers if kind not in ("scores", "adaptive", "sweep")]
    for part, makers in (("tables", TABLES), ("figures", CHARTS))
}
# By what is compared. The figures of scores already overlay transferred and adaptive attacks.
_ON_REQUEST = {
    "model": {("fig", "adaptive"), ("fig", "noticeability")},
    "attack": {("fig", "adaptive"), ("tab", "adaptive")},
}


@dataclass(frozen=True)
class Artefacts:
    """The tables and figures that a `report` section asks for, each under a name and a label.

    `overrides` outrank a table's own choices, and those the section's.
    `show` names the only tables and figures to make, or their kinds.
    """

    results: Results
    section: ReportSpec
    overrides: Mapping[str, Any] = field(default_factory=dict)
    show: Sequence[str] = ()

    @cached_property
    def names(self) -> DisplayNames:
        return DisplayNames(self.results.manifest, self.section.names)

    @cached_property
    def layout(self) -> Layout:
        return self._layout_for(LayoutSpec())

    def check(self) -> None:
        """Refuse a choice that names nothing. That needs the plan, and no result."""
        layout = self.layout
        self._require_compared()
        for listed in (self.section.tables, self.section.figures):
            names = [each.name.lower() for each in listed]
            for each in listed:
                if names.count(each.name.lower()) > 1:
                    raise InputError(f"'{each.name}' is listed twice. Rename one.")
                if each.sweep and each.kind not in (None, "sweep"):
                    raise InputError(f"'{each.name}' has a 'sweep', so leave out its 'kind'.")
                sweeps.chosen_sweeps(layout, each.sweep)
                self._layout_for(each)
        own = [each.name for each in (*self.section.tables, *self.section.figures)]
        known = dict.fromkeys([*own, *TABLES, *CHARTS])
        for word in self.show:
            if word.lower() not in map(str.lower, known):
                raise unknown_name("table or figure", word, known)

    @cached_property
    def tables(self) -> list[tuple[str, ReportTable]]:
        """Each with its kind."""
        return self._all(self.section.tables, TABLES, "tab", ReportTable("", "", ["Result"], []))

    @cached_property
    def charts(self) -> list[tuple[str, Chart]]:
        return self._all(self.section.figures, CHARTS, "fig", Chart("", "", [], ""))

    def unlisted(self, kind: str) -> list[ReportTable]:
        """The tables of that kind, with the section's own choices alone."""
        made = filled(*TABLES[kind](self.layout))
        return [replace(t, width=self.layout.width, label=f"tab:{t.name}") for t in made]

    def may_make(self, part: str, name: str) -> bool:
        """Whether one of the 'tables' or 'figures' could get this name. That needs no result."""
        manifest = self.results.manifest
        names = [each.name for each in getattr(self.section, part)]
        if not names:
            threats = {cell.threat for cell in manifest.cells if cell.threat}
            names = [*map(sweeps.sweep_name, manifest.sweeps), *_NAMED_BY_KIND[part]]
            names += map(attack_comparison.name_under, threats)
            if part == "figures":
                names += {cell.attack_name for cell in manifest.cells if cell.attack_name}
            else:
                both = ["-".join(order) for order in permutations(threats)]
                starts = ("", "targets-", "adaptive-")
                names += ["backdoors"] * any(cell.backdoor for cell in manifest.cells)
                names += [start + end for start in starts for end in (*threats, *both, "clean")]
        names += ["settings"] if part == "tables" else []
        spellings = {name.lower(), re.sub(r"-\d+$", "", name.lower())}
        return any(_file_name(each).lower() in spellings for each in names)

    def _require_compared(self) -> None:
        """Refuse a row or a reference for which no table or figure within its reach has a use."""
        section, listed = self.section, (*self.section.tables, *self.section.figures)
        stored = [section.compare, *(each.compare or section.compare for each in listed)]
        asked = [self.overrides["compare"]] if "compare" in self.overrides else []
        scopes = [(dict(section), stored + asked), (dict(self.overrides), asked or stored)]
        scopes += [(dict(each), [each.compare or section.compare, *asked]) for each in listed]
        for given, compared in scopes:
            kind, *others = set(map(kind_compared, compared))
            if others:
                continue
            reference = [given["reference"]] if given.get("reference") else []
            if kind == "attack" and self.names.sorted_out(kind, reference)[0]:
                raise InputError(
                    f"The reference '{reference[0]}' is a model, and attacks are compared. "
                    f"Name one of: {', '.join(self.names.every(kind))}."
                )
            attacks = self.names.sorted_out(kind, [*reference, *(given.get("rows") or ())])[1]
            if kind == "model" and attacks:
                raise InputError(
                    f"'{attacks[0]}' is an attack, and models are compared. Add --compare attacks."
                )

    def _layout_for(self, own: LayoutSpec) -> Layout:
        given = (each.model_dump(exclude_none=True) for each in (self.section, own))
        merged = {key: value for each in (*given, self.overrides) for key, value in each.items()}
        choices = {key: merged[key] for key in LayoutSpec.model_fields if key in merged}
        return Layout.of(self.results, LayoutSpec.model_construct(**choices), self.names)

    def _all(
        self, listed: Sequence[Any], makers: Mapping[str, Any], prefix: str, empty: Made
    ) -> list[tuple[str, Made]]:
        shown = [word.lower() for word in self.show]
        kinds = [_kind(each, makers) for each in listed]
        found: list[tuple[str, Made]] = []
        for kind, each in zip(kinds, listed, strict=True):
            if not shown or kind in shown or each.name.lower() in shown:
                found += [(kind, made) for made in self._listed(each, kind, makers[kind], empty)]
        for kind, make in makers.items():
            by_default = not listed and (prefix, kind) not in _ON_REQUEST[self.layout.kind]
            if (kind in shown and kind not in kinds) if shown else by_default:
                made = filter(_has_content, make(self.layout))
                most = score_charts.MOST_FIGURES if prefix == "fig" else None
                label, width = self.layout.choices.label, self.layout.width
                own = (replace(each, width=width, label=label or "") for each in islice(made, most))
                found += [(kind, each) for each in own]
        return _named(found, prefix)

    def _listed(self, asked: Artefact, kind: str, make: Any, empty: Made) -> list[Made]:
        """One that has nothing to show says so, or its last contents would stay in the paper."""
        layout = self._layout_for(asked)
        options = {"word": asked.sweep} if kind == "sweep" else {}
        options |= {"as_one": True} if make is _score_charts else {}  # type: ignore[dict-item]
        found = list(filter(_has_content, make(layout, **options)))
        if not found:
            log.warning("The report has nothing to show in '%s'.", asked.name)
            found = [replace(empty, title=f"{asked.name}: no results")]
        own = {"name": asked.name, "label": layout.choices.label or "", "width": layout.width}
        if asked.caption:
            own["title"] = worded(asked.caption)
        return [replace(each, **own) for each in found]


@dataclass(frozen=True)
class Report:
    """What a report says: who leads, the gates' `checks`, and the tables and charts.

    The choices of `artefacts` narrow what is shown, but never the gates, the tally, the warnings
    or the cells without a result. `checks` is None where the gates are deferred, as in a shard.
    """

    artefacts: Artefacts
    checks: Sequence[Check] | None

    @property
    def results(self) -> Results:
        return self.artefacts.results

    @property
    def layout(self) -> Layout:
        return self.artefacts.layout

    @cached_property
    def verdicts(self) -> list[Verdict]:
        layout = self.layout
        if layout.compares_attacks:
            return attack_comparison.strongest_attacks(layout)
        # A choice of columns picks threat models, but no attack leaves the worst case.
        chosen = {threat_of(panel) for panel in layout.shown.panels}
        found = verdicts(replace(layout, wanted=None).shown, layout.names)
        return [verdict for verdict in found if threat_of(verdict.panels[0]) in chosen]

    @cached_property
    def sign_off(self) -> SignOff | None:
        """What a gated audit of one model opens with, in place of the `verdicts`."""
        return sign_off(self.results, self.checks or (), self.is_whole, self.layout.names)

    @property
    def is_whole(self) -> bool:
        """Whether something was measured, and no cell has failed or is missing."""
        results = self.results
        return bool(results.done) and not results.count("failed") and not results.count("missing")

    @cached_property
    def warnings(self) -> list[str]:
        """A sentence for each kind of soundness warning on each model, dataset and attack."""
        first: dict[tuple[object, ...], str] = {}
        for record in self.layout.results.done:
            place = Place.of(record)
            for each in record.warnings:
                kind = (place.dataset, place.attack, place.model, each["code"])
                first.setdefault(kind, f"{place}: {each['message']}")
        return list(first.values())

    @property
    def tally(self) -> str:
        results = self.layout.results
        counts = {status: results.count(status) for status in ("failed", "skipped", "missing")}
        parts = [f"{results.count('ok'):,} of {len(results.records):,} cells done"]
        parts += [f"{count:,} {status}" for status, count in counts.items() if count]
        if flagged := sum(bool(record.warnings) for record in results.done):
            parts.append(f"{flagged:,} with warnings")
        if made := [check for check in self.checks or () if not check.skipped]:
            parts.append(f"{sum(check.passed for check in made)} of {len(made)} gate checks passed")
        return ", ".join(parts) + "."

    @property
    def omission(self) -> str:
        """So that a lead among the chosen rows is not taken for one among all."""
        layout = self.layout
        shown = len(layout.attacks if layout.compares_attacks else layout.models)
        every = len(layout.names.every(layout.kind))
        return f"Only {shown} of the {every} {layout.kind}s are compared here." * (shown < every)

    @property
    def tables(self) -> list[ReportTable]:
        """What a paper would print."""
        return [table for _, table in self.artefacts.tables]

    @property
    def scores(self) -> list[ReportTable]:
        return [table for kind, table in self.artefacts.tables if kind in OF_SCORES]

    @property
    def charts(self) -> list[Chart]:
        return [chart for _, chart in self.artefacts.charts]

    @cached_property
    def outcomes(self) -> list[ReportTable]:
        return [*self.gates, *self.doubts, *self.problems]

    @cached_property
    def gates(self) -> list[ReportTable]:
        return filled(detail_tables.gate_table(self.checks or ()))

    @cached_property
    def doubts(self) -> list[ReportTable]:
        return filled(
            detail_tables.warning_table(self.layout.results), detail_tables.audit_table(self.layout)
        )

    @cached_property
    def problems(self) -> list[ReportTable]:
        return filled(detail_tables.problem_table(self.results))


def filled(*tables: ReportTable) -> list[ReportTable]:
    return [table for table in tables if table.rows]


def artefacts_of(
    results: Results,
    spec: Path | Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    show: Sequence[str] = (),
) -> Artefacts:
    """What the stored `report` section, or else that of `spec`, and the `options` ask for."""
    if spec is None:
        file = YamlFile(str(results.folder / "run.json"), value={"report": results.manifest.report})
    else:
        file = YamlFile.read(spec) if isinstance(spec, Path) else YamlFile("The spec", value=spec)
    written = _section_in(file)
    section = parsed(ReportSpec, written or {}, file, ("report",))
    given = {key: value for key, value in (options or {}).items() if value not in (None, [], {})}
    own = parsed(ReportSpec, given, YamlFile("The report's options"))
    formats = [] if written is None else section.formats
    section = section.model_copy(update={"names": section.names | own.names, "formats": formats})
    artefacts = Artefacts(results, section, own.model_dump(exclude_unset=True), show)
    artefacts.check()
    return artefacts


def _section_in(file: YamlFile) -> Any:
    keys = file.value if isinstance(file.value, Mapping) else {}
    for key, value in keys.items():
        if plain_key(str(key)) == "report":
            return value
    raise InputError(f"{file.source} has no `report` section. Add one, or leave the file out.")


def _kind(asked: Any, kinds: Iterable[str]) -> str:
    """Unless it is given, a sweep or the name tells it."""
    if asked.kind or asked.sweep:
        return asked.kind or "sweep"
    return asked.name.lower() if asked.name.lower() in kinds else "scores"


def _has_content(made: ReportTable | Chart) -> bool:
    return bool(made.rows if isinstance(made, ReportTable) else made.plots)


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80]


def _named(found: Sequence[tuple[str, Made]], prefix: str) -> list[tuple[str, Made]]:
    """With names that are safe for files, and no name or label twice."""
    taken: set[str] = set()

    def unique(wanted: str, kind: str) -> str:
        numbered = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        name = next(each for each in numbered if f"{kind} {each.lower()}" not in taken)
        taken.add(f"{kind} {name.lower()}")
        return name

    named = []
    for kind, made in found:
        name = unique(_file_name(made.name) or kind, "file")
        label = made.label or name
        label = unique(label if ":" in label else f"{prefix}:{label}", "label")
        named.append((kind, replace(made, name=name, label=label)))
    return named
