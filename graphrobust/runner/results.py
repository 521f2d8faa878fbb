"""The records of one or more results folders, grouped over seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from graphrobust.analysis.statistics import Estimate, estimate
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import OF_ONE_CLASS, TRADED_FOR
from graphrobust.runner.spec.yaml_file import is_same_work
from graphrobust.runner.store import Manifest, Store, place_of
from graphrobust.support.errors import InputError
from graphrobust.verdicts.grid import Budget, Place
from graphrobust.verdicts.records import Doubt, Row, is_floor
from graphrobust.verdicts.soundness import add_doubts, metric_of, threat_model_of

_MISSING = {"status": "missing", "reason": "It has not been run.", "accuracy": None}


@dataclass(frozen=True)
class Group:
    """The cells that differ only in their seed."""

    place: Place
    records: list[Row]

    @cached_property
    def done(self) -> list[Row]:
        return [record for record in self.records if record["status"] == "ok"]

    @property
    def doubts(self) -> list[Doubt]:
        return [each for record in self.done for each in record.get("warnings", ())]

    def by_seed(self, key: str) -> dict[int, float]:
        measured = (record for record in self.done if record.get(key) is not None)
        return {record["seed"]: record[key] for record in measured}

    def estimate(self, key: str) -> Estimate | None:
        return estimate_of(self.by_seed(key).values())


@dataclass(frozen=True)
class Results:
    """A record for each planned cell. One that no folder has gets the status 'missing'.

    Where the folders of several specs are joined, `parts` has each spec's own.
    """

    manifest: Manifest
    records: list[Row]
    folder: Path
    parts: Sequence["Results"] = ()

    @staticmethod
    def of(manifest: Manifest, found: Iterable[Row], folder: Path) -> "Results":
        best: dict[str, Row] = {}
        for record in found:
            if best.get(record["cell"], {}).get("status") != "ok":
                best[record["cell"]] = record
        records = [
            {**cell, **best.get(cell["cell"], _MISSING), **place_of(cell)}
            for cell in manifest.cells
        ]
        add_doubts(manifest.cells, records, manifest.metric)
        return Results(manifest, list(records), folder)

    @staticmethod
    def load(folders: Sequence[Path]) -> "Results":
        """The folders of one spec's shards, or of runs of its parts, as one."""
        first = Store(folders[0]).manifest()
        cells: dict[tuple[Place, int], dict[str, Any]] = {}
        found: list[Row] = []
        for store in map(Store, folders):
            manifest = store.manifest()
            known = [cells.setdefault((Place.of(c), c["seed"]), c) for c in manifest.cells]
            pairs = zip(known, manifest.cells, strict=True)
            differs = any(a["cell"] != b["cell"] for a, b in pairs)
            if differs or not is_same_work(manifest.spec, first.spec):
                raise InputError(
                    f"{store.folder} is from another spec, other inputs or other versions than "
                    f"{folders[0]}. Report them one at a time."
                )
            found += store.records(manifest)
        return Results.of(replace(first, cells=list(cells.values())), found, folders[0])

    @property
    def tried(self) -> list[Row]:
        return [record for record in self.records if record["status"] != "missing"]

    @cached_property
    def done(self) -> list[Row]:
        return [record for record in self.records if record["status"] == "ok"]

    @cached_property
    def planned(self) -> dict[Place, Row]:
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
        names = list(dict.fromkeys(record["model_name"] for record in floors))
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
        if self.done and all(record.get(metric) is None for record in self.done):
            needs = "`positive: CLASS` in the spec" if metric in OF_ONE_CLASS else "two classes"
            raise InputError(f"These results have no {metric}, which needs {needs}, or a new run.")
        records = [dict(record) for record in self.records]
        add_doubts(self.manifest.cells, records, metric)
        return replace(self, manifest=replace(self.manifest, metric=metric), records=list(records))

    def count(self, status: str) -> int:
        return sum(record["status"] == status for record in self.records)


@dataclass(frozen=True, eq=False)
class Panel:
    """What can be compared: all models on one dataset under one attack and threat model.

    `planned` is one of its cells as it was asked for.
    """

    dataset: str
    attack: str | None
    groups: list[Group]
    planned: Row

    @cached_property
    def budgets(self) -> list[Budget]:
        sizes = {group.place.size for group in self.groups if group.place.attack}
        return sorted(sizes, key=attrgetter("order"))

    @cached_property
    def done(self) -> list[Row]:
        return [record for group in self.groups for record in group.done]

    @cached_property
    def _done_by_model(self) -> dict[str, list[Row]]:
        return grouped(self.done, itemgetter("model_name"))

    def done_by(self, model: str) -> list[Row]:
        return self._done_by_model.get(model, [])

    def place(self, budget: Budget, model: str) -> Place:
        return Place(self.dataset, self.attack, budget.ratio, model, budget.per_target)

    @property
    def threat(self) -> str | None:
        return self.planned["threat"]

    @property
    def threat_model(self) -> tuple[Any, ...]:
        return threat_model_of(self.planned)

    @property
    def has_targets(self) -> bool:
        return metric_of(self.planned, "") == TARGET_ACCURACY

    @property
    def edits_features(self) -> bool:
        """Then a model is not safe without its edges, and nor is an MLP."""
        return bool((self.planned.get("threat_model") or {}).get("feature_budget"))

    @property
    def is_adaptive(self) -> bool:
        return self.planned["aim"] == "adaptive"

    @cached_property
    def is_audit(self) -> bool:
        return any("audit_suite" in record for record in self.done)


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def estimate_of(values: Iterable[float | None]) -> Estimate | None:
    measured = [value for value in values if value is not None]
    return estimate(measured) if measured else None
