"""The records of one or more results folders, grouped over seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.analysis.statistics import Estimate, estimate
from graphrobust.experiments import soundness
from graphrobust.experiments.records import Doubt, Row
from graphrobust.experiments.store import Manifest, Store, place_of
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.support.errors import InputError

_MISSING = {"status": "missing", "reason": "It has not been run.", "accuracy": None}


class Place(NamedTuple):
    """A clean one has no attack, and ratio 0. So is the ratio where the budget is `per_target`."""

    dataset: str
    attack: str | None
    ratio: float
    model: str
    per_target: int | str | None = None

    @staticmethod
    def of(record: Row) -> "Place":
        per_target = record.get("flips_per_target")
        ratio = (record["ratio"] or 0) if per_target is None else 0
        dataset, attack, model = (record[f"{key}_name"] for key in ("dataset", "attack", "model"))
        return Place(dataset, attack, ratio, model, per_target)

    @property
    def budget(self) -> str:
        return f"{self.ratio:g}" if self.per_target is None else f"{self.per_target} per target"

    @property
    def condition(self) -> str:
        return f"{self.attack} {self.budget}" if self.attack else "clean"

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}, {self.condition}"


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
    """A record for each planned cell. One that no folder has gets the status 'missing'."""

    manifest: Manifest
    records: list[Row]
    folder: Path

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
        _add_doubts(manifest, records)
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
            if manifest.spec != first.spec or any(a["cell"] != b["cell"] for a, b in pairs):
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
        floors = (record for record in self.records if record["model"] == soundness.FLOOR_MODEL)
        return next((record["model_name"] for record in floors), None)

    @cached_property
    def panels(self) -> list["Panel"]:
        """One for each dataset and attack that was tried, or else for a dataset's clean graph."""
        tried = {Place.of(record)[:2] for record in self.tried}
        attacked = {dataset for dataset, attack in tried if attack}
        by_attack = grouped(self.groups.values(), lambda group: group.place[:2])
        return [
            Panel(dataset, attack, groups)
            for (dataset, attack), groups in by_attack.items()
            if (dataset, attack) in tried and (attack or dataset not in attacked)
        ]

    def group(self, *parts: Any) -> Group:
        """At the place that has these parts."""
        place = Place(*parts)
        if not place.ratio and place.per_target is None:
            place = place._replace(attack=None)
        return self.groups.get(place) or Group(place, [])

    def count(self, status: str) -> int:
        return sum(record["status"] == status for record in self.records)


@dataclass(frozen=True)
class Panel:
    """What can be compared: all models on one dataset under one attack and threat model."""

    dataset: str
    attack: str | None
    groups: list[Group]

    @cached_property
    def ratios(self) -> list[float]:
        return sorted({group.place.ratio for group in self.groups})

    @property
    def threat(self) -> str | None:
        return self.groups[0].records[0]["threat"]

    @cached_property
    def attacker(self) -> str:
        """The threat model and the attacker's knowledge, to stand beside every figure."""
        done = [record for group in self.groups for record in group.done]
        aims = {"worst case" if "audit_suite" in record else record["aim"] for record in done}
        parts = [self.threat or "no attack", " or ".join(sorted(filter(None, aims)))]
        if any(record.get("knows_test_labels") for record in done):
            parts.append("knows test labels")
        return ", ".join(filter(None, parts))


def _add_doubts(manifest: Manifest, records: list[dict[str, Any]]) -> None:
    """Those that only other cells reveal, and those that release 0.1 did not store."""
    metric = manifest.metric
    done = [
        (record, cell["aim"] == "adaptive")
        for record, cell in zip(records, manifest.cells, strict=True)
        if record["status"] == "ok" and record.get(metric) is not None
    ]
    floors = {
        (record["dataset_name"], record["seed"]): record[metric]
        for record, _ in done
        if record["model"] == soundness.FLOOR_MODEL and not record["threat"]
    }
    evasions = grouped((record for record, _ in done if record["threat"] == "evasion"), _subject)
    for record, aimed in done:
        if "audit_suite" in record:  # it has compared its own members
            continue
        doubts = record.get("warnings")
        if doubts is None:
            doubts = soundness.of_budget(record)
            if aimed and (obstacles := soundness.of_aim(record, None)):
                doubts, record["reached"] = doubts + obstacles, False
        if aimed:
            floor = floors.get((record["dataset_name"], record["seed"]))
            compared = soundness.of_comparison(record, evasions[_subject(record)], metric)
            doubts = doubts + compared + soundness.of_floor(record, floor, metric)
        if doubts:
            record["warnings"] = soundness.distinct(doubts)


def metric_of(record: Row, metric: str) -> str:
    """The key that scores this cell or record. An attack on targets is scored on them alone."""
    return TARGET_ACCURACY if "target_nodes" in (record.get("threat_model") or {}) else metric


def _subject(record: Row) -> tuple[str, str, int]:
    return record["dataset_name"], record["model_name"], record["seed"]


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def estimate_of(values: Iterable[float | None]) -> Estimate | None:
    measured = [value for value in values if value is not None]
    return estimate(measured) if measured else None
