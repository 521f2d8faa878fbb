"""The records of one or more results folders, grouped over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from graphrobust.analysis.statistics import Estimate
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import OF_ONE_CLASS, TRADED_FOR
from graphrobust.runner.spec.schema import with_keys_named
from graphrobust.runner.spec.yaml_file import is_same_work
from graphrobust.runner.store import Manifest, Store, place_of
from graphrobust.support.errors import InputError
from graphrobust.support.option_names import respelt
from graphrobust.verdicts.grid import Budget, Place, estimate_of, grouped
from graphrobust.verdicts.record_keys import Doubt
from graphrobust.verdicts.records import Record, is_floor
from graphrobust.verdicts.soundness import marks, metric_of, threat_model_of, with_comparisons

_MISSING = Record(status="missing", reason="It has not been run.", accuracy=None)


@dataclass(frozen=True)
class Group:
    """The cells that differ only in their seed."""

    place: Place
    records: list[Record]

    @cached_property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.is_ok]

    @property
    def doubts(self) -> list[Doubt]:
        return [each for record in self.done for each in marks(record)]

    def by_seed(self, key: str) -> dict[int, float]:
        values = ((record.seed, record.value(key)) for record in self.done)
        return {seed: value for seed, value in values if value is not None}

    def estimate(self, key: str) -> Estimate | None:
        return estimate_of(self.by_seed(key).values())


@dataclass(frozen=True)
class Results:
    """A record for each planned cell. One that no folder has gets the status 'missing'.

    Where the folders of several specs are joined, `parts` has each spec's own.
    """

    manifest: Manifest
    records: list[Record]
    folder: Path
    parts: Sequence["Results"] = ()

    @staticmethod
    def of(manifest: Manifest, found: Iterable[Record], folder: Path) -> "Results":
        best: dict[str, Record] = {}
        for record in found:
            if not best.get(record.cell, _MISSING).is_ok:
                best[record.cell] = record
        records = [cell | best.get(cell.cell, _MISSING) | place_of(cell) for cell in manifest.cells]
        records = with_comparisons(manifest.cells, records, manifest.metric)
        spelling = with_keys_named if manifest.spec else respelt  # an audit's folder has no spec
        return Results(manifest, [record.respelt(spelling) for record in records], folder)

    @staticmethod
    def load(folders: Sequence[Path]) -> "Results":
        """The folders of one spec's shards, or of runs of its parts, as one."""
        first = Store(folders[0]).manifest()
        cells: dict[tuple[Place, int], Record] = {}
        found: list[Record] = []
        for store in map(Store, folders):
            manifest = store.manifest()
            known = [cells.setdefault((Place.of(c), c.seed), c) for c in manifest.cells]
            pairs = zip(known, manifest.cells, strict=True)
            differs = any(a.cell != b.cell for a, b in pairs)
            if differs or not is_same_work(manifest.spec, first.spec):
                raise InputError(
                    f"{store.folder} is from another spec, other inputs or other versions than "
                    f"{folders[0]}. Report them one at a time."
                )
            found += store.records(manifest)
        return Results.of(replace(first, cells=list(cells.values())), found, folders[0])

    @property
    def tried(self) -> list[Record]:
        return [record for record in self.records if record.status != "missing"]

    @cached_property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.is_ok]

    @cached_property
    def planned(self) -> dict[Place, Record]:
        """What was asked for at each place, which a record may have turned into something else."""
        return {Place.of(cell): cell for cell in self.manifest.cells}

    @property
    def metric(self) -> str:
        return self.manifest.metric

    @cached_property
    def groups(self) -> dict[Place, Group]:
        by_place = grouped(self.records, Place.of)
        return {place: Group(place, records) for place, records in by_place.items()}

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(place.dataset for place in self.groups))

    @cached_property
    def models(self) -> list[str]:
        return list(dict.fromkeys(place.model for place in self.groups))

    @cached_property
    def mlp(self) -> str | None:
        """The name of the model that is the floor."""
        floors = [record for record in self.done if is_floor(record, self.metric)]
        names = list(dict.fromkeys(record.model_name for record in floors))
        # Of joined audits in recall each model has its own, and none is the floor of all.
        is_shared = len(names) == 1 or self.metric not in TRADED_FOR
        return names[0] if names and is_shared else None

    @cached_property
    def panels(self) -> list["Panel"]:
        """One for each dataset and attack that was tried, or else for a dataset's clean graph."""
        tried = {Place.of(record)[:2] for record in self.tried}
        attacked = {dataset for dataset, attack in tried if attack}
        by_attack = grouped(self.groups.values(), lambda group: group.place[:2])
        return [
            Panel(dataset, attack, groups, self.planned[groups[0].place])
            for (dataset, attack), groups in by_attack.items()
            if (dataset, attack) in tried and (attack or dataset not in attacked)
        ]

    def panels_on(self, dataset: str) -> list["Panel"]:
        return [panel for panel in self.panels if panel.dataset == dataset]

    def group(self, *parts: Any) -> Group:
        """At the place that has these parts."""
        place = Place(*parts)
        return self.groups.get(place) or Group(place, [])

    def in_metric(self, metric: str) -> "Results":
        """For display. It keeps its warnings, and gains those that this metric reveals."""
        if metric == self.metric:
            return self
        if self.done and all(record.score(metric) is None for record in self.done):
            needs = "`positive: CLASS` in the spec" if metric in OF_ONE_CLASS else "two classes"
            raise InputError(f"These results have no {metric}, which needs {needs}, or a new run.")
        records = with_comparisons(self.manifest.cells, self.records, metric)
        return replace(self, manifest=replace(self.manifest, metric=metric), records=records)

    def count(self, status: str) -> int:
        return sum(record.status == status for record in self.records)


@dataclass(frozen=True, eq=False)
class Panel:
    """What can be compared: all models on one dataset under one attack and threat model.

    `planned` is one of its cells as it was asked for.
    """

    dataset: str
    attack: str | None
    groups: list[Group]
    planned: Record

    @cached_property
    def budgets(self) -> list[Budget]:
        sizes = {group.place.size for group in self.groups if group.place.attack}
        return sorted(sizes, key=attrgetter("order"))

    @cached_property
    def done(self) -> list[Record]:
        return [record for group in self.groups for record in group.done]

    @cached_property
    def _done_by_model(self) -> dict[str, list[Record]]:
        return grouped(self.done, attrgetter("model_name"))

    def done_by(self, model: str) -> list[Record]:
        return self._done_by_model.get(model, [])

    def place(self, budget: Budget, model: str) -> Place:
        return Place(
            self.dataset, self.attack, budget.ratio, model, budget.per_target, budget.labels
        )

    @property
    def threat(self) -> str | None:
        return self.planned.threat

    @property
    def threat_model(self) -> tuple[Any, ...]:
        return threat_model_of(self.planned)

    @property
    def has_targets(self) -> bool:
        return metric_of(self.planned, "") == TARGET_ACCURACY

    @property
    def has_own_score(self) -> bool:
        """Whether even its clean score is its own, as that of its targets or its trigger is."""
        return self.has_targets or self.planned.backdoor

    @property
    def has_floor(self) -> bool:
        """Whether an MLP is beyond the attack's reach."""
        return not self.edits_features and self.planned.label_budget is None

    @property
    def edits_features(self) -> bool:
        """Then a model is not safe without its edges, and nor is an MLP."""
        return bool(self.planned.threat_model.get("feature_budget"))

    @property
    def is_adaptive(self) -> bool:
        return self.planned.aim == "adaptive"

    @cached_property
    def is_audit(self) -> bool:
        return any(record.is_audit for record in self.done)
