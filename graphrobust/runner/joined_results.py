"""The folders of several specs as one set of results, if a name means the same in all of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphrobust.runner.results import Results
from graphrobust.runner.spec.sweeps import Sweep
from graphrobust.runner.spec.yaml_file import is_same_work
from graphrobust.runner.spec_gates import Check, apply_gates
from graphrobust.runner.store import PATH_KEYS, Manifest, Store
from graphrobust.support.errors import InputError
from graphrobust.verdicts.grid import Place
from graphrobust.verdicts.records import Record, threshold_of, without
from graphrobust.verdicts.soundness import threat_model_of

_OF_A_CLASS = ("positive", "threshold", "at_precision")
_OF_TRAINING = ("procedure", "graph_input", "harden", "trained_against")
_LIBRARIES = ("graphrobust", "torch", "torch-geometric", "numpy", "scipy", "scikit-learn")


def joined(folders: Sequence[Path]) -> Results:
    """The first folder gives the metric, and the first that has one the `report` section."""
    parts = [Results.load(own) for own in _by_spec(folders)]
    if len(parts) == 1:
        return parts[0]
    for number, part in enumerate(parts):
        for earlier in parts[:number]:
            if cause := _conflict(earlier, part):
                raise InputError(
                    f"{part.folder} is from another spec than {earlier.folder}, and {cause}. "
                    "Give it another `name` in one of them, or report them one at a time."
                )
    found = [record for part in parts for record in part.tried]
    own = [Results.of(part.manifest, found, part.folder) for part in parts]
    return replace(Results.of(_manifest(parts), found, folders[0]), parts=own)


def checks_of(results: Results) -> list[Check]:
    """Each spec's gates keep to its own cells, its own metric and its own baseline."""
    if not results.parts:
        return apply_gates(results)
    return [
        check._replace(gate=f"{part.manifest.name}, {check.gate}")
        for part in results.parts
        for check in apply_gates(part)
    ]


def _by_spec(folders: Sequence[Path]) -> list[list[Path]]:
    specs: list[tuple[str, list[Path]]] = []
    for folder in folders:
        text = Store(folder).manifest().spec
        shards = next((own for spec, own in specs if text and is_same_work(spec, text)), None)
        if shards is None:
            specs.append((text, [folder]))
        else:
            shards.append(folder)
    return [own for _, own in specs]


def _manifest(parts: Sequence[Results]) -> Manifest:
    manifests = [part.manifest for part in parts]
    cells: dict[tuple[Place, int], Record] = {}
    for cell in (cell for manifest in manifests for cell in manifest.cells):
        cells.setdefault((Place.of(cell), cell.seed), cell)
    sweeps: dict[tuple[str, ...], Sweep] = {}
    for sweep in (sweep for manifest in manifests for sweep in manifest.sweeps):
        key = (sweep.kind, sweep.name, *sweep.keys)
        sweeps.setdefault(key, Sweep(sweep.kind, sweep.name)).variants.update(sweep.variants)
    versions = {
        name: " and ".join(dict.fromkeys(m.versions[name] for m in manifests if name in m.versions))
        for manifest in manifests
        for name in manifest.versions
    }
    return Manifest(
        " + ".join(dict.fromkeys(manifest.name for manifest in manifests)),
        " ".join(dict.fromkeys(manifest.description for manifest in manifests)).strip(),
        manifests[0].metric,
        [],
        "",
        versions,
        list(cells.values()),
        list(sweeps.values()),
        next((manifest.report for manifest in manifests if manifest.report is not None), None),
    )


def _conflict(one: Results, other: Results) -> str | None:
    # File names are digests of all that made them, the versions included.
    versions = (one.manifest.versions, other.manifest.versions)
    by_file = all(versions[0].get(name) == versions[1].get(name) for name in _LIBRARIES)
    meanings: list[dict[tuple[Any, ...], set[str]]] = [{}, {}]
    for results, own in zip((one, other), meanings, strict=True):
        for name, meaning in _meanings(results, by_file):
            own.setdefault(name, set()).add(json.dumps(meaning, sort_keys=True))
    for name, known in meanings[0].items():
        if known.isdisjoint(meanings[1].get(name, known)):
            return f"the {name[0]} '{name[1]}' is not the same in both"
    records = {(Place.of(record), record.seed): record for record in one.records}
    for record in other.records:
        place = Place.of(record)
        if not _is_same_cell(record, records.get((place, record.seed), record)):
            return f"they differ on {place}, seed {record.seed}, in its settings, code or versions"
    return None


def _is_same_cell(one: Record, other: Record) -> bool:
    """Two cells that differ only in what else they measure have the same scores."""
    if one.cell == other.cell:
        return True
    if any(not record.is_ok or record.is_audit for record in (one, other)):
        return False
    return all(Path(one.value(key)).name == Path(other.value(key)).name for key in PATH_KEYS)


def _meanings(results: Results, by_file: bool) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """What each name stands for, so that cells which do not overlap can conflict too."""
    for cell in results.manifest.cells:
        yield ("dataset", cell.dataset_name), cell.dataset
        yield ("model", cell.model_name), cell.model
        if cell.attack_name:
            about = [cell.method, cell.aim, threat_model_of(cell)]
            yield ("attack", cell.attack_name), about
    for record in results.done:
        dataset, attack, _, model, *_ = Place.of(record)
        yield ("dataset", dataset, "settings"), without(record.graph_params, ["cleaning"])
        yield ("dataset", dataset, "size", record.seed), [record.nodes, record.edges]
        if by_file and not attack and results.manifest.spec:
            yield ("dataset", dataset, "file", record.seed), Path(str(record.graph)).name
        if record.positive is not None:
            yield ("positive class on", dataset), [record.value(key) for key in _OF_A_CLASS]
            yield ("threshold of accuracy on", dataset), threshold_of(record, "accuracy")
        if record.is_audit:
            yield ("attack", attack, dataset), [record.audit_suite, record.effort]
        elif attack:
            settings = without(record.attack_params, ["start"])
            yield ("attack", attack, dataset), [settings, record.backend]
        grid = [trial["params"] for trial in record.tuning or ()]
        fixed = without(record.params, grid[0] if grid else ())
        training = [record.value(key) for key in _OF_TRAINING]
        if record.floor_of is None:  # whose settings each audit chooses anew
            yield ("model", model, dataset), [fixed, grid, training]
        if not attack and (certificate := record.certificate):
            claim = [certificate[key] for key in ("statement", "threat", "samples", "metric")]
            yield ("model", model, dataset, "certificate"), claim
