"""`graphrobust generate`: a clean graph's file for each seed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphrobust.cli.destination import Destination
from graphrobust.cli.output import Output
from graphrobust.cli.tables import stage_table
from graphrobust.data.graph import generator
from graphrobust.verdicts.records import Record, graph_fields


def main(output: Output, seed: Sequence[int], out: Path, **options: Any) -> None:
    destination = Destination(out, ".npz", len(seed))

    def results() -> Iterator[Record]:
        for graph in map(generator(**options), seed):
            yield Record(graph=destination.save_graph(graph)) | graph_fields(graph)

    with output.records(len(seed), _table):
        output.attempt([Record(record_kind="graph", split_seed=each) for each in seed], results())


def _table(records: Sequence[Record]) -> Any:
    rows = [
        {
            **record.only(["graphs", "nodes", "edges", "features", "classes"]).to_dict(),
            "types": record.node_types or None,
            "relations": record.relation_edges or None,
            "split": record.graph_params.get("split"),
            "largest component": record.graph_params.get("largest_component"),
            "normalised": record.graph_params.get("normalize_features"),
        }
        for record in records
    ]
    return stage_table(records, rows, lambda record: [record.graph])
