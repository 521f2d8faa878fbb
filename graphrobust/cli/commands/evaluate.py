"""`graphrobust evaluate`: each model's scores on its graph, and the gates' verdict on them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from graphrobust.cli.flags import require_one_record
from graphrobust.cli.inputs import ModelInput, model_inputs
from graphrobust.cli.output import Output
from graphrobust.cli.tables import percent, stage_table, warning_codes
from graphrobust.compute.runtime import Runtime, check_runtime
from graphrobust.graphs.items import PAIR_TASKS
from graphrobust.support.files import portable, require_writable
from graphrobust.support.overwriting import reserve
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.measurement import (
    Scoring,
    measured,
    require_targets_for,
    warn_if_lopsided,
)
from graphrobust.verdicts.records import Record


def main(
    output: Output,
    checkpoint: str,
    graph: str | None,
    model: str | None,
    hops: Sequence[int],
    metric: str,
    min_accuracy: float | None,
    max_drop: float | None,
    max_attack_success_rate: float | None,
    allow_unspent: bool,
    predictions: Path | None,
    margins: Path | None,
    device: str,
    threads: int | None,
    **of_the_class: Any,
) -> None:
    scoring = Scoring.of(metric, **of_the_class)
    limits = Limits(
        scoring.metric,
        min_accuracy,
        max_drop,
        allow_unspent,
        max_attack_success_rate=max_attack_success_rate,
    )
    runtime = Runtime(device, threads)
    check_runtime(*runtime)
    for table in filter(None, (predictions, margins)):
        require_writable(table.parent)
    reserve(predictions, margins)
    # torch loads here, while the earlier stages are still at work.
    from graphrobust.analysis.predictions import write_predictions

    def results(given: ModelInput) -> Iterator[Record]:
        trained, tested = given.load()
        require_targets_for(metric, bool(len(tested.targets)))
        record = measured(trained, tested, scoring, runtime, hops=hops, margins=margins)
        if margins:
            record |= Record(margins=portable(margins))
        warn_if_lopsided(record, scoring.metric)
        if predictions:
            deciding = trained.info.deciding(scoring.on(tested))
            write_predictions(trained, tested, predictions, deciding, *runtime)
            record |= Record(predictions=portable(predictions))
        yield output.announced(limits.applied(record))

    inputs = model_inputs(checkpoint, graph, model)
    require_one_record({"--margins": margins, "--predictions": predictions}, len(inputs))
    with output.records(len(inputs), _table):
        for given in inputs:
            planned = limits.unmeasured(given.record) | Record(record_kind="evaluation")
            output.attempt([planned], results(given))


def _table(records: Sequence[Record]) -> Any:
    return stage_table(records, list(map(_row, records)))


def _row(record: Record) -> dict[str, Any]:
    metric = record.metric
    row: dict[str, Any] = {
        "clean": percent(record.clean_accuracy),
        "accuracy": percent(record.accuracy),
    }
    if record.targets:
        metric = "target_accuracy" if metric == "accuracy" else metric
        row = {"targets": record.targets}
    of_class = ["recall", "precision"] if record.positive else []
    if record.task in PAIR_TASKS and not record.targets:
        of_class = ["roc_auc", *(["average_precision"] if record.task == "link" else of_class)]
    for name in dict.fromkeys([metric, *of_class, "target_accuracy"]):
        if name != "accuracy":
            row[f"clean {name}"] = percent(record.clean_score(name))
            row[name] = percent(record.score(name))
    unshifted = "unshifted" if metric == "accuracy" else f"unshifted {metric}"
    unshifted = f"clean {unshifted}" if record.threat else unshifted
    row[unshifted] = percent((record.unshifted_scores or {}).get(metric))
    row["success rate"] = percent(record.attack_success_rate)
    row["on the clean twin"] = percent(record.clean_attack_success_rate)
    row["no edges"] = percent((record.edgeless_scores or {}).get(metric))
    for each in record.homophily or ():
        row[f"{each['hops']}-hop gap"] = None if each["gap"] is None else f"{each['gap']:+.3f}"
    return row | {"warnings": warning_codes(record), "passed": record.passed}
