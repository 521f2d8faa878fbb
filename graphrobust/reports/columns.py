"""What a column of scores stands for, and which columns a user's words name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrobust.experiments.places import Budget, Place
from graphrobust.experiments.results import Panel, Results, metric_of
from graphrobust.reports.marks import Sample

CLEAN, NO_EDGES = "clean", "no edges"

_WITH_BUDGET = re.compile(
    r"(?:(?P<attack>.+?)[ @:]+)?(?P<budget>[\d.]+(?:e-?\d+)?|degree|by node)(?: per target)?"
)


@dataclass(frozen=True)
class Column:
    """The scores under the attack of `panel` at `budget`, or with `budget` a word, without it.

    Where the attack has targets, its clean and edgeless scores are of those targets too.
    """

    panel: Panel
    budget: Budget | str

    @property
    def dataset(self) -> str:
        return self.panel.dataset

    @property
    def attack(self) -> str | None:
        """None for a column that all attacks on the dataset share."""
        return self.panel.attack if self.is_attacked or self.panel.has_targets else None

    @property
    def is_attacked(self) -> bool:
        return isinstance(self.budget, Budget)

    @property
    def key(self) -> tuple[str, str | None, Budget | str]:
        return self.dataset, self.attack, self.budget

    def place(self, model: str) -> Place:
        if isinstance(self.budget, Budget):
            return self.panel.place(self.budget, model)
        return Place(self.dataset, None, 0, model)

    def sample(self, results: Results, model: str) -> Sample:
        panel = self.panel
        metric = metric_of(panel.planned, results.metric)
        if self.is_attacked or (self.budget == CLEAN and not panel.has_targets):
            return Sample.of(results.group(*self.place(model)), metric)
        flags: tuple[str, ...] = ()
        if self.budget == CLEAN:
            flags = Sample.of(results.group(*self.place(model)), metric).flags
            found = {r["seed"]: r.get(f"clean_{metric}") for r in panel.done_by(model)}
        else:
            plain = [each for each in results.panels_on(self.dataset) if not each.has_targets]
            sources = [panel] if panel.has_targets else plain
            records = [record for each in sources for record in each.done_by(model)]
            floors = [
                record for record in records if metric in (record.get("edgeless_scores") or {})
            ]
            found = {record["seed"]: record["edgeless_scores"][metric] for record in floors}
        return Sample({seed: score for seed, score in found.items() if score is not None}, flags)


class Wanted(NamedTuple):
    """One of a user's words for columns. `budget` is None for all of the attacks' budgets."""

    attacks: Sequence[str]
    budget: str | None

    def covers(self, column: Column) -> bool:
        if isinstance(column.budget, str):
            is_own_zero = column.attack in self.attacks and column.budget == CLEAN
            return self.budget == column.budget or (is_own_zero and self.budget == "0")
        return column.attack in self.attacks and self.budget in (None, str(column.budget))


def split_budget(word: str) -> tuple[str | None, str] | None:
    """The attack, if it names one, and the budget of a word such as "dice 0.4"."""
    if not (match := _WITH_BUDGET.fullmatch(word.strip().lower())):
        return None
    try:
        return match["attack"], f"{float(match['budget']):g}"
    except ValueError:
        return match["attack"], match["budget"]


def columns_of(panels: Sequence[Panel], metric: str) -> list[Column]:
    """For one dataset: the clean score, each attack's budgets together, and then the floor."""
    columns: list[Column] = []
    floors: list[Column] = []
    for panel in panels:
        own_metric = metric_of(panel.planned, metric)
        columns += [Column(panel, CLEAN), *(Column(panel, budget) for budget in panel.budgets)]
        has_floor = any(own_metric in (r.get("edgeless_scores") or {}) for r in panel.done)
        if has_floor and not panel.edits_features:
            (columns if panel.has_targets else floors).append(Column(panel, NO_EDGES))
    return distinct([*columns, *floors])


def chosen(columns: Sequence[Column], wanted: Sequence[Wanted] | None) -> list[Column]:
    if wanted is None:
        return list(columns)
    found = distinct([column for word in wanted for column in columns if word.covers(column)])
    # The clean score of some targets belongs to their attack, and stands at its side.
    ordered = []
    for column in found:
        if column.attack is None or not column.panel.has_targets:
            ordered.append(column)
        elif column.is_attacked:
            ordered += [each for each in found if each.attack == column.attack]
    return distinct(ordered)


def distinct(columns: Sequence[Column]) -> list[Column]:
    first: dict[object, Column] = {}
    for column in columns:
        first.setdefault(column.key, column)
    return list(first.values())
