"""`graphrobust export`: each graph in files for other tools."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphrobust.cli.destination import Destination, file_name, graph_key
from graphrobust.cli.inputs import GraphInput, graph_inputs
from graphrobust.cli.output import Output
from graphrobust.cli.tables import stage_table
from graphrobust.data.export import SUFFIXES, export, format_of
from graphrobust.support.files import portable
from graphrobust.verdicts.records import Record, graph_fields


def main(output: Output, graph: str, format: str | None, out: Path) -> None:
    kind = format_of(out, format)
    inputs = graph_inputs(graph, [])
    destination = Destination(out, SUFFIXES[kind], len(inputs))
    stage = Record(record_kind="export")

    def results(given: GraphInput) -> Iterator[Record]:
        loaded = given.load()
        path = destination.path(file_name(loaded, graph_key(loaded), kind))
        files = [portable(file) for file in export(loaded, path, kind)]
        yield graph_fields(loaded) | stage | Record(format=kind, files=files)

    with output.records(len(inputs), _table):
        for given in inputs:
            output.attempt([given.record | stage], results(given))


def _table(records: Sequence[Record]) -> Any:
    rows = [{"format": record.format} for record in records]
    return stage_table(records, rows, lambda record: record.files)
