from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from graphrobust.cli import options

_PREDICTIONS = options.option("--predictions", "FILE", "Write each node's prediction as CSV.")
_MARGINS = options.option(
    "--margins", "FILE", "Write each target's margin before and after as CSV."
)


def evaluate(
    checkpoint: options.CheckpointArgument,
    graph: options.TestedGraph = None,
    model: options.OwnModel = None,
    hops: options.Hops = None,
    metric: options.Metric = "accuracy",
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    at_precision: options.AtPrecision = None,
    min_accuracy: options.MinAccuracy = None,
    max_drop: options.MaxDrop = None,
    allow_unspent: options.AllowUnspent = False,
    predictions: Annotated[Path | None, _PREDICTIONS] = None,
    margins: Annotated[Path | None, _MARGINS] = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.AsJson = None,
    debug: options.Debug = False,
) -> None:
    """Measure accuracy, other metrics and homophily gaps, and apply gates."""
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.cli.inputs import Subject, subjects
        from graphrobust.cli.output import announced
        from graphrobust.cli.parsing import hop_list
        from graphrobust.compute.runtime import Runtime, check_runtime
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable, require_writable
        from graphrobust.support.overwriting import reserve
        from graphrobust.verdicts.gates import Limits
        from graphrobust.verdicts.measurement import (
            Scoring,
            measured,
            require_targets_for,
            warn_if_lopsided,
        )
        from graphrobust.verdicts.records import Record, Row

        scoring = Scoring.of(metric, positive, threshold, at_precision)
        limits = Limits(scoring.metric, min_accuracy, max_drop, allow_unspent)
        lengths, runtime = hop_list(hops), Runtime(device, threads)
        check_runtime(*runtime)
        for table in filter(None, (predictions, margins)):
            require_writable(table.parent)
        reserve(predictions, margins)
        # torch loads here, while the earlier stages are still at work.
        from graphrobust.analysis.predictions import write_predictions

        def results(subject: Subject) -> Iterator[Row]:
            trained, tested = subject.load()
            require_targets_for(metric, bool(len(tested.targets)))
            record = measured(trained, tested, scoring, runtime, hops=lengths, margins=margins)
            if margins:
                record |= Record(margins=portable(margins))
            warn_if_lopsided(record, scoring.metric)
            if predictions:
                write_predictions(trained, tested, predictions, scoring.on(tested), *runtime)
                record |= Record(predictions=portable(predictions))
            yield announced(limits.applied(record), output)

        found = subjects(checkpoint, graph, model)
        if (predictions or margins) and len(found) > 1:
            raise InputError(
                f"--{'margins' if margins else 'predictions'} is one file, "
                f"but there are {len(found)} records. "
                "Evaluate one at a time."
            )
        with output.records(len(found), _table):
            for subject in found:
                output.attempt(
                    [limits.unmeasured(Record.from_dict(subject.record))], results(subject)
                )


def _table(records: Sequence[Mapping[str, Any]]) -> Any:
    from graphrobust.cli.tables import percent, stage_table, warning_codes

    rows = []
    for record in records:
        metric = record.get("metric", "accuracy")
        row: dict[str, Any] = {
            "clean": percent(record.get("clean_accuracy")),
            "accuracy": percent(record.get("accuracy")),
        }
        if record.get("targets"):
            metric = "target_accuracy" if metric == "accuracy" else metric
            row = {"targets": record["targets"]}
        of_class = ["recall", "precision"] if record.get("positive") else []
        for name in dict.fromkeys([metric, *of_class, "target_accuracy"]):
            if name != "accuracy":
                row[f"clean {name}"] = percent(record.get(f"clean_{name}"))
                row[name] = percent(record.get(name))
        row["no edges"] = percent((record.get("edgeless_scores") or {}).get(metric))
        for each in record.get("homophily") or ():
            row[f"{each['hops']}-hop gap"] = None if each["gap"] is None else f"{each['gap']:+.3f}"
        rows.append(row | {"warnings": warning_codes(record), "passed": record.get("passed")})
    return stage_table(records, rows)
