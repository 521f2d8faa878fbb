"""The choices for a table or a figure, checked against the results that it is to show."""

from dataclasses import dataclass, replace
from functools import cached_property

from graphrobust.experiments.places import Place
from graphrobust.experiments.results import Panel, Results
from graphrobust.experiments.spec.report import Choices
from graphrobust.reports.columns import (
    CLEAN,
    NO_EDGES,
    Column,
    Wanted,
    chosen,
    columns_of,
    split_budget,
)
from graphrobust.reports.names import Names
from graphrobust.reports.table import WIDTH
from graphrobust.support.errors import InputError, unknown_name


@dataclass(frozen=True)
class Layout:
    """`results` are whole, and in the chosen metric. Floors and warnings come from all of them."""

    results: Results
    names: Names
    choices: Choices
    models: list[str]
    datasets: list[str]
    wanted: list[Wanted] | None
    reference: str | None

    @staticmethod
    def of(
        results: Results, choices: Choices | None = None, names: Names | None = None
    ) -> "Layout":
        choices = choices or Choices()
        names = names or Names(results.manifest, {})
        return Layout(
            results.in_metric(choices.metric or results.metric),
            names,
            choices,
            names.chosen("model", choices.rows),
            names.chosen("dataset", choices.datasets),
            choices.columns and [_wanted(word, results, names) for word in choices.columns],
            choices.reference and _reference(choices.reference, names),
        )

    @property
    def metric(self) -> str:
        return self.results.metric

    @property
    def spread(self) -> str:
        return self.choices.spread or "ci"

    @property
    def width(self) -> float:
        return self.choices.width or WIDTH

    @property
    def compared(self) -> list[str]:
        """The rows, and the reference even if it has none."""
        return list(dict.fromkeys(filter(None, [*self.models, self.reference])))

    def columns(self, panels: list[Panel]) -> list[Column]:
        """Those of these panels that were chosen, dataset by dataset."""
        found = []
        for dataset in self.datasets:
            own = [panel for panel in panels if panel.dataset == dataset]
            found += chosen(columns_of(own, self.metric), self.wanted)
        return found

    @cached_property
    def attacked(self) -> list[Column]:
        return [column for column in self.columns(self.results.panels) if column.is_attacked]

    @cached_property
    def shown(self) -> Results:
        """The cells of the chosen rows and columns, with the clean ones, in the chosen order."""
        choices = self.choices
        if not (choices.rows or choices.datasets or choices.columns):
            return self.results
        places = []
        for dataset in self.datasets:
            own = [column for column in self.attacked if column.dataset == dataset]
            places += [Place(dataset, None, 0, model) for model in self.models]
            places += [column.place(model) for column in own for model in self.models]
        records = [record for place in places for record in self.results.group(*place).records]
        return replace(self.results, records=records)


def _reference(word: str, names: Names) -> str:
    first, *others = names.chosen("model", [word])
    if others:
        raise InputError(
            f"The reference '{word}' could be any of: {', '.join([first, *others])}. Name one."
        )
    return first


def _wanted(word: str, results: Results, names: Names) -> Wanted:
    if attacks := names.meant("attack", word):
        return Wanted(attacks, None)
    plain = word.strip().lower().replace("-", " ").replace("_", " ")
    if plain in (CLEAN, NO_EDGES):
        return Wanted((), plain)
    places = [place for place in results.planned if place.attack]
    if parts := split_budget(word):
        attack, budget = parts
        attacks = names.chosen("attack", attack and [attack])
        if budget == "0" and not any(place.per_target for place in places):
            return Wanted((), CLEAN)
        budgets = {str(place.size) for place in places if place.attack in attacks}
        if budget in budgets | {"0"}:
            return Wanted(attacks, budget)
    conditions = dict.fromkeys(place.condition for place in places)
    raise unknown_name("column", word, [CLEAN, *conditions, NO_EDGES])
