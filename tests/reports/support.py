"""Reports on invented results."""

from dataclasses import replace
from pathlib import Path

from graphrobust.experiments.results import Results
from graphrobust.reports.document import Report
from graphrobust.reports.request import artefacts_of
from tests.experiments.support import invented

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
    records = [RUN_KEYS | record for record in results.records]
    return Report(artefacts_of(replace(results, records=records), {"report": section}), [])


def tables_of(results, kind="scores", **section):
    return report_of(results, tables=kind, **section).tables
