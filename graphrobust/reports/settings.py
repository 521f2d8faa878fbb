"""The appendix of settings: every resolved value that a result depends on."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from graphrobust.experiments.records import Row, without
from graphrobust.experiments.results import grouped
from graphrobust.experiments.spec.sweeps import value_text
from graphrobust.reports.layout import Layout
from graphrobust.reports.table import Rows, Table

_NOTE = (
    "A user's own defaults are included. Several values mean that the datasets or validation "
    "differed; results.jsonl has each cell's own."
)
_OF_A_FIT = ("procedure", "graph_input", "harden", "trained_against")


def settings_table(layout: Layout) -> Table:
    results = layout.shown
    rows: Rows = []
    for kind, settings in (("dataset", _of_graph), ("attack", _of_attack), ("model", _of_model)):
        for name, own in grouped(results.done, itemgetter(f"{kind}_name")).items():
            if name:
                rows.append([kind, layout.names(name), _listed([settings(each) for each in own])])
            if kind == "model" and (grid := _grid(own)):
                rows.append(["tuning", layout.names(name), _listed(grid)])
    seeds = dict.fromkeys(str(record["seed"]) for record in results.tried)
    devices = dict.fromkeys(f"{r['device']}, threads = {r['threads']}" for r in results.done)
    versions = (f"{name} {version}" for name, version in results.manifest.versions.items())
    rows += [["run", "seeds", ", ".join(seeds)], ["run", "devices", "; ".join(devices)]]
    rows += [["run", "versions", ", ".join(versions)]]
    header = ["Kind", "Name", "Settings"]
    return Table("Settings and versions", _NOTE, header, rows, 3, "settings")


def _of_graph(record: Row) -> Row:
    sizes = _given(record, ("dataset", "nodes", "edges", "features", "classes", "inductive"))
    return sizes | without(record.get("graph_params") or {}, ["cleaning"])


def _of_attack(record: Row) -> Row:
    words = record.get("threat_model") or {}
    if "audit_suite" in record:  # its other keys are those of its strongest member
        return _given(record, ("threat", "audit_suite", "effort", "metric")) | words
    about = _given(record, ("method", "threat", "aim", "backend"))
    return about | words | without(record.get("attack_params") or {}, ["start"])


def _of_model(record: Row) -> Row:
    """A default that shares its name with a setting of the trainer is the constructor's alone."""
    params, defaults = record["params"], record.get("default_params") or {}
    own = {f"own {key}" if key in params else key: value for key, value in defaults.items()}
    return _given(record, ("model", *_OF_A_FIT)) | params | own


def _grid(records: Sequence[Row]) -> list[Row]:
    return [trial["params"] for record in records for trial in record.get("tuning") or ()]


def _given(record: Row, keys: Sequence[str]) -> dict[str, Any]:
    return {key: record[key] for key in keys if record.get(key) is not None}


def _listed(used: Sequence[Row]) -> str:
    values: dict[str, dict[str, None]] = {}
    for settings in used:
        for key, value in settings.items():
            values.setdefault(key, {})[value_text(value)] = None
    return ", ".join(f"{key}={' or '.join(seen)}" for key, seen in values.items())
