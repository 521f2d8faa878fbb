"""The tables and figures that a `report` section asks for, each under a name and a label."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice, permutations
from typing import Any, TypeVar

from graphrobust.experiments.results import Results
from graphrobust.experiments.spec.report import Artefact, Choices, ReportSpec
from graphrobust.reports import (
    aims,
    certificates,
    costs,
    details,
    fewest_flips,
    figures,
    scores,
    settings,
    spectra,
    sweep_figures,
    sweeps,
)
from graphrobust.reports.chart import Chart
from graphrobust.reports.layout import Layout
from graphrobust.reports.names import Names
from graphrobust.reports.table import Table
from graphrobust.reports.wording import worded
from graphrobust.support.errors import InputError, unknown_name

log = logging.getLogger(__name__)

Made = TypeVar("Made", Table, Chart)

OF_SCORES = ("scores", "adaptive", "sweep", "fewest-flips", "certificates")

TABLES: dict[str, Callable[..., Iterable[Table]]] = {
    "scores": scores.score_tables,
    "adaptive": aims.aim_tables,
    "sweep": sweeps.sweep_tables,
    "fewest-flips": fewest_flips.fewest_tables,
    "certificates": certificates.certificate_tables,
    "homophily": lambda layout: [details.homophily_table(layout)],
    "filters": lambda layout: [details.spectral_table(layout)],
    "cost": lambda layout: [costs.cost_table(layout)],
    "attack-cost": lambda layout: [costs.attack_table(layout)],
    "settings": lambda layout: [settings.settings_table(layout)],
}
CHARTS: dict[str, Callable[..., Iterable[Chart]]] = {
    "scores": figures.score_charts,
    "adaptive": figures.aim_charts,
    "sweep": sweep_figures.sweep_charts,
    "certificates": figures.certificate_charts,
    "filters": spectra.filter_charts,
    "labels": spectra.label_charts,
}
_NAMED_BY_KIND = {
    part: [kind for kind in makers if kind not in ("scores", "adaptive", "sweep")]
    for part, makers in (("tables", TABLES), ("figures", CHARTS))
}
_ON_REQUEST = "adaptive"  # the figures of scores already overlay the two kinds of attack


@dataclass(frozen=True)
class Artefacts:
    """`overrides` outrank a table's own choices, and those the section's.

    `show` names the only tables and figures to make, or their kinds.
    """

    results: Results
    section: ReportSpec
    overrides: Mapping[str, Any] = field(default_factory=dict)
    show: Sequence[str] = ()

    @cached_property
    def names(self) -> Names:
        return Names(self.results.manifest, self.section.names)

    @cached_property
    def layout(self) -> Layout:
        return self._layout_for(Choices())

    def check(self) -> None:
        """Refuse a choice that names nothing. That needs the plan, and no result."""
        layout = self.layout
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
    def tables(self) -> list[tuple[str, Table]]:
        """Each with its kind."""
        return self._all(self.section.tables, TABLES, "tab", Table("", "", ["Result"], []))

    @cached_property
    def charts(self) -> list[tuple[str, Chart]]:
        return self._all(self.section.figures, CHARTS, "fig", Chart("", "", [], ""))

    def unlisted(self, kind: str) -> list[Table]:
        """The tables of that kind, with the section's own choices alone."""
        made = (table for table in TABLES[kind](self.layout) if table.rows)
        return [replace(t, width=self.layout.width, label=f"tab:{t.name}") for t in made]

    def may_make(self, part: str, name: str) -> bool:
        """Whether one of the 'tables' or 'figures' could get this name. That needs no result."""
        manifest = self.results.manifest
        names = [each.name for each in getattr(self.section, part)]
        if not names:
            threats = {cell["threat"] for cell in manifest.cells} - {None}
            names = [*map(sweeps.sweep_name, manifest.sweeps), *_NAMED_BY_KIND[part]]
            if part == "figures":
                names += {cell["attack_name"] for cell in manifest.cells} - {None}
            else:
                both = ["-".join(order) for order in permutations(threats)]
                starts = ("", "targets-", "adaptive-")
                names += [start + end for start in starts for end in (*threats, *both, "clean")]
        names += ["settings"] if part == "tables" else []
        spellings = {name.lower(), re.sub(r"-\d+$", "", name.lower())}
        return any(_file_name(each).lower() in spellings for each in names)

    def _layout_for(self, own: Choices) -> Layout:
        given = (each.model_dump(exclude_none=True) for each in (self.section, own))
        merged = {key: value for each in (*given, self.overrides) for key, value in each.items()}
        choices = {key: merged[key] for key in Choices.model_fields if key in merged}
        return Layout.of(self.results, Choices.model_construct(**choices), self.names)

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
            by_default = not listed and (prefix, kind) != ("fig", _ON_REQUEST)
            if (kind in shown and kind not in kinds) if shown else by_default:
                made = filter(_has_content, make(self.layout))
                most = figures.MOST_FIGURES if prefix == "fig" else None
                label, width = self.layout.choices.label, self.layout.width
                own = (replace(each, width=width, label=label or "") for each in islice(made, most))
                found += [(kind, each) for each in own]
        return _named(found, prefix)

    def _listed(self, asked: Artefact, kind: str, make: Any, empty: Made) -> list[Made]:
        """One that has nothing to show says so, or its last contents would stay in the paper."""
        layout = self._layout_for(asked)
        options = {"word": asked.sweep} if kind == "sweep" else {}
        options |= {"as_one": True} if make is figures.score_charts else {}  # type: ignore[dict-item]
        found = list(filter(_has_content, make(layout, **options)))
        if not found:
            log.warning("The report has nothing to show in '%s'.", asked.name)
            found = [replace(empty, title=f"{asked.name}: no results")]
        own = {"name": asked.name, "label": layout.choices.label or "", "width": layout.width}
        if asked.caption:
            own["title"] = worded(asked.caption)
        return [replace(each, **own) for each in found]


def _kind(asked: Any, kinds: Iterable[str]) -> str:
    """Unless it is given, a sweep or the name tells it."""
    if asked.kind or asked.sweep:
        return asked.kind or "sweep"
    return asked.name.lower() if asked.name.lower() in kinds else "scores"


def _has_content(made: Table | Chart) -> bool:
    return bool(made.rows if isinstance(made, Table) else made.plots)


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
