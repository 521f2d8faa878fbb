from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from graphrobust.cli import options
from graphrobust.cli.options import option

_RADIUS = option("--radius", "N,...", "Counts of flips, a record each. [default: 0,1,2,5]")
_THREAT = option("--threat", "evasion|poisoning", "What the certificate must hold against.")
_FLIPS = option("--flips", "add|remove|both", "The flips to certify against.")
_SAMPLES = option("--samples", "N", "For smoothing: the noisy graphs that bound each probability.")
_CONFIDENCE = option("--confidence", "P", "For smoothing: the level of each node's certificate.")
_RADII = option("--radii", "FILE", "Write each node's prediction and radius as CSV.")
_PLOT = option("--plot", "FILE", "A .png, .pdf or .svg for the curve. [default: one in --out]")
_OUT = option("--out", "FOLDER", "Where the plot goes.", readable=False)
_NOT_FOR_THE_LIBRARY = ("checkpoint", "graph", "model", "as_json", "debug")


def certify(
    checkpoint: options.CheckpointArgument,
    graph: options.TestedGraph = None,
    model: options.OwnModel = None,
    radius: Annotated[list[str] | None, _RADIUS] = None,
    threat: Annotated[str, _THREAT] = "evasion",
    flips: Annotated[str, _FLIPS] = "both",
    samples: Annotated[int, _SAMPLES] = 10_000,
    confidence: Annotated[float, _CONFIDENCE] = 0.999,
    metric: options.Metric = "accuracy",
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    at_precision: options.AtPrecision = None,
    min_accuracy: options.MinAccuracy = None,
    max_drop: options.MaxDrop = None,
    radii: Annotated[Path | None, _RADII] = None,
    plot: Annotated[Path | None, _PLOT] = None,
    out: Annotated[Path, _OUT] = options.DEFAULT_OUT,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.AsJson = None,
    debug: options.Debug = False,
) -> None:
    """Bound a model's score from below, against every attack within a radius.

    It needs a checkpoint from `train --harden vote` or `train --harden smooth`.
    """
    given = dict(locals())
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.api import certify as certify_model
        from graphrobust.cli.inputs import Subject, subjects
        from graphrobust.cli.output import announced
        from graphrobust.cli.parsing import comma_list
        from graphrobust.support.errors import InputError
        from graphrobust.verdicts.certification import (
            Certification,
            Radius,
            require_certifiable,
        )
        from graphrobust.verdicts.gates import Limits
        from graphrobust.verdicts.records import Record, Row, without

        limits = Limits(metric, min_accuracy, max_drop)
        listed = comma_list("--radius", radius, Radius)
        asked = Certification(listed, samples, confidence, threat, flips).radii
        arguments: dict[str, Any] = without(given, _NOT_FOR_THE_LIBRARY) | {"radius": asked}

        def results(subject: Subject) -> Iterator[Row]:
            trained, clean = subject.load()
            for record in certify_model(trained, clean, **arguments):
                yield announced(record, output)

        if checkpoint != "-" and graph is None:  # the checkpoint's own fault comes first
            from graphrobust.training.checkpoint import load_checkpoint

            info = load_checkpoint(checkpoint).info
            require_certifiable(info.model, info.harden)
        found = subjects(checkpoint, graph, model)
        if (plot or radii) and len(found) > 1:
            raise InputError(
                f"--{'plot' if plot else 'radii'} is one file, but there are {len(found)} records. "
                "Certify one at a time."
            )
        with output.records(len(found) * len(asked), _table):
            for subject in found:
                blank = limits.unmeasured(Record.from_dict(subject.record)) | Record(
                    certified_accuracy=None
                )
                output.attempt([blank | Record(radius=each) for each in asked], results(subject))


def _table(records: Sequence[Mapping[str, Any]]) -> Any:
    from rich.console import Group

    from graphrobust.cli.tables import cell, percent, stage_table

    rows = []
    for record in records:
        metric = record.get("metric", "accuracy")
        rows.append(
            {
                "radius": record["radius"],
                "clean": percent(record.get(f"clean_{metric}")),
                f"certified {metric}": percent(record.get(f"certified_{metric}")),
                "no edges": percent(record.get("edgeless_score")),
                "MLP": percent(record.get("mlp_score")),
                "above the floors": record.get("above_floor"),
                "passed": record["passed"],
            }
        )
    statements = dict.fromkeys(each["statement"] for each in records if each.get("statement"))
    return Group(stage_table(records, rows, "plot"), "", *map(cell, statements))
