from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphrobust.cli.options import (
    AsJson,
    CheckpointArgument,
    Debug,
    Device,
    Hops,
    MaxDrop,
    MinAccuracy,
    OwnModel,
    TestedGraph,
    Threads,
)


def evaluate(
    checkpoint: CheckpointArgument,
    graph: TestedGraph = None,
    model: OwnModel = None,
    hops: Hops = None,
    min_accuracy: MinAccuracy = None,
    max_drop: MaxDrop = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Write each node's prediction as CSV.")
    ] = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Measure accuracy and homophily gaps, and apply gates."""
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli.gating import gated, ungated
        from graphrobust.cli.parsing import hop_list
        from graphrobust.cli.subjects import Subject, subjects
        from graphrobust.compute.runtime import check_runtime
        from graphrobust.experiments.gates.limits import Gates
        from graphrobust.experiments.records import Record
        from graphrobust.support.errors import InputError

        gates, lengths = Gates(min_accuracy, max_drop), hop_list(hops)
        check_runtime(device, threads)
        from graphrobust.analysis.evaluation import evaluate as evaluate_model
        from graphrobust.analysis.predictions import write_predictions
        from graphrobust.support.files import portable

        def results(subject: Subject) -> Iterator[Record]:
            trained, tested, record = subject.load()
            record |= asdict(
                evaluate_model(trained, tested, hops=lengths, device=device, threads=threads)
            )
            if predictions:
                write_predictions(trained, tested, predictions, device, threads)
                record["predictions"] = portable(predictions)
            yield gated(record, gates, output)

        found = subjects(checkpoint, graph, model)
        if predictions and len(found) > 1:
            raise InputError(
                f"--predictions is one file, but there are {len(found)} records. Evaluate one at a time."
            )
        with output.records(len(found), _table):
            for subject in found:
                output.attempt([ungated(subject.record, gates)], results(subject))


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import percent, stage_table

    rows = [
        {
            "clean": percent(record.get("clean_accuracy")),
            "accuracy": percent(record.get("accuracy")),
            **{
                f"{each['hops']}-hop gap": None if each["gap"] is None else f"{each['gap']:+.3f}"
                for each in record.get("homophily") or ()
            },
            "passed": record.get("passed"),
        }
        for record in records
    ]
    return stage_table(records, rows)
