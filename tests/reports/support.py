"""Reports on invented results."""

from dataclasses import replace
from pathlib import Path

from graphrobust.reports.report import Report, artefacts_of
from graphrobust.runner.results import Results
from graphrobust.verdicts.records import Record
from tests.runner.support import invented

RUN_KEYS = {
    "device": "cpu",
    "threads": 1,
    "train_seconds": 1.0,
    "epochs_run": 5,
    "attack_seconds": 1.0,
}


def joined(*parts):
    cells = [cell for part in parts for cell in part.manifest.cells]
    records = [record for part in parts for record in part.records]
    return Results.of(replace(parts[0].manifest, cells=cells), records, Path())


def attacked(scores, aim, ratio, **keys):
    return invented(scores, attack_name=aim, method="prbcd", aim=aim, ratio=ratio, **keys)


def columns(table):
    return {name: [str(row[k]) for row in table.rows] for k, name in enumerate(table.header)}


def report_of(results, **section):
    records = [Record.from_dict(RUN_KEYS) | record for record in results.records]
    return Report(artefacts_of(replace(results, records=records), {"report": section}), [])


def tables_of(results, kind="scores", **section):
    return report_of(results, tables=kind, **section).tables


def grid(datasets=("x",), ratios=(0.1, 0.2)):
    """Three models and seeds. Each step of the ratio costs 10 points, and aiming 10 more."""
    clean = {"attack_name": None, "method": None, "threat": None, "aim": None, "ratio": None}
    parts = []
    for dataset in datasets:
        conditions = [(clean, 0)]
        for aim, more in (("transfer", 0), ("adaptive", 0.1)):
            about = {"attack_name": aim, "method": "prbcd", "aim": aim}
            conditions += [(about | {"ratio": ratio}, ratio + more) for ratio in ratios]
        for keys, drop in conditions:
            levels = {"a": 0.8, "b": 0.85, "c": 0.7}
            scores = {m: [level - drop + k / 100 for k in range(3)] for m, level in levels.items()}
            parts.append(invented(scores, dataset_name=dataset, **keys))
    return joined(*parts)
