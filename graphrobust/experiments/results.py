"""The records of one or more results folders, grouped over seeds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.analysis.statistics import Estimate, estimate
from graphrobust.experiments.records import Record
from graphrobust.experiments.store import Manifest, Store, place_of
from graphrobust.support.errors import InputError


class Place(NamedTuple):
    """A clean one has no attack, and ratio 0."""

    dataset: str
    attack: str | None
    ratio: float
    model: str

    @staticmethod
    def of(record: Record) -> "Place":
        return Place(
            record["dataset_name"],
            record["attack_name"],
            record["ratio"] or 0,
            record["model_name"],
        )

    @property
    def condition(self) -> str:
        return f"{self.attack} {self.ratio:g}" if self.attack else "clean"

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}, {self.condition}"


@dataclass(frozen=True)
class Group:
    """The cells that differ only in their seed."""

    place: Place
    records: list[Record]

    @cached_property
    def done(self) -> list[Record]:
        return [record for record in self.records if record["status"] == "ok"]

    def by_seed(self, key: str) -> dict[int, float]:
        return {record["seed"]: record[key] for record in self.done if record.get(key) is not None}

    def estimate(self, key: str) -> Estimate | None:
        return estimate_of(self.by_seed(key).values())


@dataclass(frozen=True)
class Results:
    """A record for each planned cell. One that no folder has gets the status 'missing'."""

    manifest: Manifest
    records: list[Record]
    folder: Path

    @staticmethod
    def of(manifest: Manifest, found: Iterable[Record], folder: Path) -> "Results":
        best: dict[str, Record] = {}
        for record in found:
            if best.get(record["cell"], {}).get("status") != "ok":
                best[record["cell"]] = record
        absent = {"status": "missing", "reason": "It has not been run.", "accuracy": None}
        records = [
            cell | best.get(cell["cell"], absent) | place_of(cell) for cell in manifest.cells
        ]
        return Results(manifest, records, folder)

    @staticmethod
    def load(folders: Sequence[Path]) -> "Results":
        """The folders of one spec's shards, or of runs of its parts, as one."""
        stores = [Store(folder) for folder in folders]
        manifests = [store.manifest() for store in stores]
        cells: dict[tuple[Place, int], Record] = {}
        for store, manifest in zip(stores, manifests, strict=True):
            clash = any(
                cells.setdefault((Place.of(c), c["seed"]), c)["cell"] != c["cell"]
                for c in manifest.cells
            )
            if clash or manifest.spec != manifests[0].spec:
                raise InputError(
                    f"{store.folder} is from another spec, other inputs or other versions than {folders[0]}. "
                    "Report them one at a time."
                )
        found = [
            record
            for store, manifest in zip(stores, manifests, strict=True)
            for record in (*store.listed(), *filter(None, map(store.record, manifest.cells)))
        ]
        return Results.of(replace(manifests[0], cells=list(cells.values())), found, folders[0])

    @property
    def metric(self) -> str:
        return self.manifest.metric

    @cached_property
    def groups(self) -> dict[Place, Group]:
        return {
            place: Group(place, records)
            for place, records in grouped(self.records, Place.of).items()
        }

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(place.dataset for place in self.groups))

    @cached_property
    def models(self) -> list[str]:
        return list(dict.fromkeys(place.model for place in self.groups))

    @cached_property
    def mlp(self) -> str | None:
        """The name of the model that is the floor."""
        return next(
            (record["model_name"] for record in self.records if record["model"] == "mlp"), None
        )

    @cached_property
    def panels(self) -> list["Panel"]:
        """One for each dataset and attack, or for a dataset without attacks one for its clean graph."""
        found = grouped(self.groups.values(), lambda group: group.place[:2])
        attacked = {dataset for dataset, attack in found if attack}
        return [
            Panel(name, attack, groups)
            for (name, attack), groups in found.items()
            if attack or name not in attacked
        ]

    def group(self, dataset: str, attack: str | None, ratio: float, model: str) -> Group:
        place = Place(dataset, attack if ratio else None, ratio, model)
        return self.groups.get(place) or Group(place, [])

    def count(self, status: str) -> int:
        return sum(record["status"] == status for record in self.records)


@dataclass(frozen=True)
class Panel:
    """What can be compared: all models on one dataset under one attack, and so under one threat model."""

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
        aims = sorted({record["aim"] for record in done if record["aim"]})
        knows = any(record.get("knows_test_labels") for record in done)
        return ", ".join(
            [
                self.threat or "no attack",
                *filter(None, [" or ".join(aims)]),
                *["knows test labels"] * knows,
            ]
        )


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def estimate_of(values: Iterable[float | None]) -> Estimate | None:
    measured = [value for value in values if value is not None]
    return estimate(measured) if measured else None
