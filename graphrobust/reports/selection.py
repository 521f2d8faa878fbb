"""Which models, datasets and columns a table or a chart shows, and under which names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from graphrobust.reports.rich_text import Text, joined, worded
from graphrobust.reports.table import TIES, WIDTH, Sample
from graphrobust.runner.results import Panel, Results
from graphrobust.runner.spec.report import LayoutSpec, Wording
from graphrobust.runner.spec.sweeps import Point, Sweep, value_text
from graphrobust.runner.spec.yaml_file import plain_key
from graphrobust.runner.store import Manifest
from graphrobust.support.errors import InputError, choose, unknown_name
from graphrobust.verdicts.grid import Budget, Place, grouped
from graphrobust.verdicts.soundness import metric_of

CLEAN, NO_EDGES = "clean", "no edges"
DETECTION, HOMOPHILY_GAP = "detection_auc", "homophily_gap"
# The traces that an attack leaves, by their keys in a record's `noticeability`, and the gap.
MEASURES = {
    DETECTION: "Detection AUC",
    "cosine_auc": "AUC of the feature cosine",
    "adamic_adar_auc": "AUC of Adamic-Adar",
    "added_cosine": "Cosine of added edges",
    "degree_ks": "Degrees, KS distance",
    "degree_likelihood_ratio": "Degrees, likelihood ratio",
    "node_homophily_ks": "Node homophily, KS distance",
    "clustering_change": "Change in clustering",
    "assortativity_change": "Change in assortativity",
    HOMOPHILY_GAP: "Homophily gap",
}

_WITH_BUDGET = re.compile(
    r"(?:(?P<attack>.+?)[ @:]+)?(?P<budget>[\d.]+(?:e-?\d+)?|degree|by node)(?: per target)?"
)
_BASES = {"dataset": "dataset", "attack": "method", "model": "model"}


class DisplayNames:
    """The names in some results: which of them a user's word means, and how each is displayed."""

    def __init__(self, manifest: Manifest, displayed: Mapping[str, Wording]) -> None:
        self._manifest = manifest
        self._shown = {_folded(name): worded(wording) for name, wording in displayed.items()}
        self._variants = {name: sweep for sweep in manifest.sweeps for name in sweep.variants}
        swept = [word for sweep in manifest.sweeps for word in (sweep.name, *sweep.keys)]
        known = [*(name for kind in _BASES for name in self.every(kind)), *swept]
        for name in displayed:
            if _folded(name) not in map(_folded, known):
                raise unknown_name("name to display", name, dict.fromkeys(known))
        for kind in _BASES if displayed else ():
            self._require_distinct(kind)

    def __call__(self, name: str) -> str:
        """As it is displayed. A variant without a name of its own follows its sweep's."""
        if _folded(name) in self._shown:
            return self._shown[_folded(name)]
        sweep = self._variants.get(name)
        if sweep and any(_folded(word) in self._shown for word in (sweep.name, *sweep.keys)):
            return Text(self(sweep.name), " (", self.settings(sweep.variants[name]), ")")
        return name

    def listed(self, names: Iterable[str]) -> Text:
        """All the variants of a sweep go by its name, unless something else has that name."""
        own = dict.fromkeys(names)
        taken = {name for bases in self._bases.values() for name in bases}

        def shortest(name: str) -> str:
            sweep = self._variants.get(name)
            is_whole = sweep and sweep.variants.keys() <= own.keys() and sweep.name not in taken
            return sweep.name if sweep and is_whole else name

        return joined(", ", map(self, dict.fromkeys(map(shortest, own))))

    def settings(self, point: Point) -> Text:
        return joined(", ", (Text(self(key), "=", value_text(v)) for key, v in point.items()))

    def sweep_of(self, name: str) -> Sweep | None:
        return self._variants.get(name)

    def every(self, kind: str) -> list[str]:
        return list(self._bases[kind])

    def meant(self, kind: str, word: str) -> list[str]:
        """The one with that very name, or else all of that sweep, method, class or display name."""
        bases = self._bases[kind]
        if exact := [name for name in bases if _folded(name) == _folded(word)]:
            return exact
        return [name for name in bases if _folded(word) in self._spellings(name, bases[name])]

    def chosen(self, kind: str, words: Iterable[str] | None) -> list[str]:
        """In the order of the words. None stands for all."""
        found = []
        for word in words or ():
            if not (meant := self.meant(kind, word)):
                raise unknown_name(kind, word, self.every(kind))
            found += meant
        return list(dict.fromkeys(found)) or self.every(kind)

    def sorted_out(self, kind: str, words: Iterable[str]) -> tuple[list[str], list[str]]:
        """The words for models, and those for attacks. One for both or neither is of `kind`."""
        other = "model" if kind == "attack" else "attack"
        found = grouped(
            words, lambda w: other if self.meant(other, w) and not self.meant(kind, w) else kind
        )
        return found.get("model", []), found.get("attack", [])

    @cached_property
    def _bases(self) -> dict[str, dict[str, str]]:
        cells = self._manifest.cells
        return {
            kind: {name: cell.value(base) for cell in cells if (name := cell.value(f"{kind}_name"))}
            for kind, base in _BASES.items()
        }

    def _spellings(self, name: str, base: str) -> Iterable[str]:
        sweep = self._variants.get(name)
        return map(
            _folded, (base, base.rpartition(":")[2], self(name), sweep.name if sweep else "")
        )

    def _require_distinct(self, kind: str) -> None:
        owners: dict[str, str] = {}
        for name in self.every(kind):
            if (other := owners.setdefault(self(name), name)) != name:
                raise InputError(
                    f"'{other}' and '{name}' would both be displayed as '{self(name)}'. "
                    "Give each its own name."
                )


def _folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class ScoreColumn:
    """The scores under the attack of `panel` at `budget`, or with `budget` a word, without it.

    Where the attack has targets, its clean and edgeless scores are of those targets too.
    A backdoor's clean score is that of its trigger on the clean twin.
    """

    panel: Panel
    budget: Budget | str

    @property
    def dataset(self) -> str:
        return self.panel.dataset

    @property
    def attack(self) -> str | None:
        """None for a column that all attacks on the dataset share."""
        return self.panel.attack if self.is_attacked or self.panel.has_own_score else None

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
        if self.is_attacked or (self.budget == CLEAN and not panel.has_own_score):
            return Sample.of(results.group(*self.place(model)), metric)
        flags: tuple[str, ...] = ()
        if self.budget == CLEAN:
            flags = Sample.of(results.group(*self.place(model)), metric).flags
            found = {r.seed: r.clean_score(metric) for r in panel.done_by(model)}
        else:
            plain = [each for each in results.panels_on(self.dataset) if not each.has_own_score]
            sources = [panel] if panel.has_own_score else plain
            records = [record for each in sources for record in each.done_by(model)]
            found = {
                r.seed: r.edgeless_scores[metric]
                for r in records
                if r.edgeless_scores and metric in r.edgeless_scores
            }
        return Sample({seed: score for seed, score in found.items() if score is not None}, flags)


class Wanted(NamedTuple):
    """One of a user's words for columns. `budget` is None for all of the attacks' budgets."""

    attacks: Sequence[str]
    budget: str | None

    def covers(self, column: ScoreColumn) -> bool:
        if isinstance(column.budget, str):
            is_own_zero = column.attack in self.attacks and column.budget == CLEAN
            return self.budget == column.budget or (is_own_zero and self.budget == "0")
        return column.attack in self.attacks and self.budget in (None, str(column.budget))


@dataclass(frozen=True)
class Layout:
    """The choices for a table or a figure, checked against the results that it is to show.

    `results` are whole, and in the chosen metric. Floors and warnings come from all of them.
    The `rows` of its `choices` are models alone, and its `reference` is a model.
    """

    results: Results
    names: DisplayNames
    choices: LayoutSpec
    models: list[str]
    datasets: list[str]
    wanted: list[Wanted] | None
    reference: str | None
    attacks: list[str]
    reference_attack: str | None
    measures: list[str]

    @staticmethod
    def of(
        results: Results, choices: LayoutSpec | None = None, names: DisplayNames | None = None
    ) -> "Layout":
        """A section's `rows` and `reference` serve tables of both kinds, and each takes its own."""
        choices = choices or LayoutSpec()
        names = names or DisplayNames(results.manifest, {})
        kind = kind_compared(choices.compare)
        models, attacks = names.sorted_out(kind, choices.rows or ())
        columns = choices.columns or []
        if kind == "attack":
            if not names.every("attack"):
                raise InputError("There is no attack to compare. Add some to the spec.")
            above, columns = names.sorted_out(kind, columns)
            models = above or models
        else:
            attacks = []
        model, attack = names.sorted_out(kind, filter(None, [choices.reference]))
        return Layout(
            results.in_metric(choices.metric or results.metric),
            names,
            choices.model_copy(update={"rows": models or None}),
            names.chosen("model", models),
            names.chosen("dataset", choices.datasets),
            [_wanted(word, results, names) for word in columns] or None,
            _reference("model", model[0], names) if model else None,
            names.chosen("attack", attacks),
            _reference("attack", attack[0], names) if attack else None,
            [
                *dict.fromkeys(
                    choose("measure", plain_key(w), MEASURES) for w in choices.measures or ()
                )
            ],
        )

    @property
    def kind(self) -> str:
        """What the rows of its scores are: "model" or "attack"."""
        return kind_compared(self.choices.compare)

    @property
    def compares_attacks(self) -> bool:
        return self.kind == "attack"

    @property
    def bold(self) -> str:
        return self.choices.bold or TIES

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

    def columns(self, panels: list[Panel]) -> list[ScoreColumn]:
        """Those of these panels that were chosen, dataset by dataset."""
        found, attacks = [], {None, *self.attacks}
        for dataset in self.datasets:
            own = [p for p in panels if p.dataset == dataset and p.attack in attacks]
            found += _chosen(_columns_of(own, self.metric), self.wanted)
        return found

    @cached_property
    def attacked(self) -> list[ScoreColumn]:
        return [column for column in self.columns(self.results.panels) if column.is_attacked]

    @cached_property
    def shown(self) -> Results:
        """The cells of the chosen rows and columns, with the clean ones, in the chosen order."""
        choices = self.choices
        has_all_attacks = self.attacks == self.names.every("attack")
        if has_all_attacks and not (choices.rows or choices.datasets or self.wanted):
            return self.results
        places = []
        for dataset in self.datasets:
            own = [column for column in self.attacked if column.dataset == dataset]
            places += [Place(dataset, None, 0, model) for model in self.models]
            places += [column.place(model) for column in own for model in self.models]
        records = [record for place in places for record in self.results.group(*place).records]
        return replace(self.results, records=records)


def kind_compared(compare: str | None) -> str:
    return "attack" if compare == "attacks" else "model"


def _split_budget(word: str) -> tuple[str | None, str] | None:
    """The attack, if it names one, and the budget of a word such as "dice 0.4"."""
    if not (match := _WITH_BUDGET.fullmatch(word.strip().lower())):
        return None
    try:
        return match["attack"], f"{float(match['budget']):g}"
    except ValueError:
        return match["attack"], match["budget"]


def _columns_of(panels: Sequence[Panel], metric: str) -> list[ScoreColumn]:
    """For one dataset: the clean score, each attack's budgets together, and then the floor."""
    columns: list[ScoreColumn] = []
    floors: list[ScoreColumn] = []
    for panel in panels:
        own_metric = metric_of(panel.planned, metric)
        columns += [
            ScoreColumn(panel, CLEAN),
            *(ScoreColumn(panel, budget) for budget in panel.budgets),
        ]
        has_floor = any(own_metric in (r.edgeless_scores or {}) for r in panel.done)
        if has_floor and not panel.edits_features:
            (columns if panel.has_own_score else floors).append(ScoreColumn(panel, NO_EDGES))
    return _distinct([*columns, *floors])


def _chosen(columns: Sequence[ScoreColumn], wanted: Sequence[Wanted] | None) -> list[ScoreColumn]:
    if wanted is None:
        return list(columns)
    found = _distinct([column for word in wanted for column in columns if word.covers(column)])
    # The clean score of some targets belongs to their attack, and stands at its side.
    ordered = []
    for column in found:
        if column.attack is None or not column.panel.has_own_score:
            ordered.append(column)
        elif column.is_attacked:
            ordered += [each for each in found if each.attack == column.attack]
    return _distinct(ordered)


def _distinct(columns: Sequence[ScoreColumn]) -> list[ScoreColumn]:
    first: dict[object, ScoreColumn] = {}
    for column in columns:
        first.setdefault(column.key, column)
    return list(first.values())


def _reference(kind: str, word: str, names: DisplayNames) -> str:
    first, *others = names.chosen(kind, [word])
    if others:
        raise InputError(
            f"The reference '{word}' could be any of: {', '.join([first, *others])}. Name one."
        )
    return first


def _wanted(word: str, results: Results, names: DisplayNames) -> Wanted:
    if attacks := names.meant("attack", word):
        return Wanted(attacks, None)
    plain = word.strip().lower().replace("-", " ").replace("_", " ")
    if plain in (CLEAN, NO_EDGES):
        return Wanted((), plain)
    places = [place for place in results.planned if place.attack]
    if parts := _split_budget(word):
        attack, budget = parts
        attacks = names.chosen("attack", attack and [attack])
        if budget == "0" and not any(place.per_target for place in places):
            return Wanted((), CLEAN)
        budgets = {str(place.size) for place in places if place.attack in attacks}
        if budget in budgets | {"0"}:
            return Wanted(attacks, budget)
    conditions = dict.fromkeys(place.condition for place in places)
    raise unknown_name("column", word, [CLEAN, *conditions, NO_EDGES])
