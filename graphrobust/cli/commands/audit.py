from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from graphrobust.cli import options
from graphrobust.cli import threat_options as threats
from graphrobust.cli.options import option

_RATIO = option(
    "--ratio",
    "R,...",
    "Fractions of the edges. [default: 0.02,0.05,0.1,0.15, or the threat model's budget]",
)
_THREAT = option("--threat", "evasion|poisoning", "Attack after training, or before it.")
_PROCEDURE = option(
    "--procedure", "FILE.py:FUNCTION", "For poisoning: what trained the CHECKPOINT."
)
_EFFORT = option(
    "--effort", "quick|standard|thorough", "Trades time for strength. [default: standard]"
)
_PREDICTED = option("--predicted-labels", None, "The attacks use predictions, not test labels.")
_ATTACK = option("--attack", "FILE.py:FUNCTION,...", "Your own attacks, to join the suite.")
_SEED = option("--seed", "N", "The attacks' seed. [default: the model's]")
_MIN_FLIPS = option("--min-flips", "N", "Gate: exit 1 if fewer flips turn a target that was right.")
_PLOT = option("--plot", "FILE", "A .png, .pdf or .svg. [default: with the results]")
_OUT = option("--out", "DIR", "Each audit gets a folder in this one.", readable=False)

_NOT_FOR_THE_LIBRARY = (
    "checkpoint",
    "graph",
    "model",
    "attack",
    "predicted_labels",
    "as_json",
    "debug",
)


def audit(
    checkpoint: options.CheckpointArgument,
    graph: options.TestedGraph = None,
    model: options.OwnModel = None,
    ratio: Annotated[list[str] | None, _RATIO] = None,
    threat: Annotated[str, _THREAT] = "evasion",
    procedure: Annotated[str | None, _PROCEDURE] = None,
    effort: Annotated[str | None, _EFFORT] = None,
    predicted_labels: Annotated[bool, _PREDICTED] = False,
    attack: Annotated[list[str] | None, _ATTACK] = None,
    seed: Annotated[int | None, _SEED] = None,
    metric: options.Metric = "accuracy",
    positive: options.Positive = None,
    threshold: options.Threshold = None,
    at_precision: options.AtPrecision = None,
    min_accuracy: options.MinAccuracy = None,
    max_drop: options.MaxDrop = None,
    min_flips: Annotated[int | None, _MIN_FLIPS] = None,
    allow_unspent: options.AllowUnspent = False,
    target_nodes: threats.TargetNodes = None,
    flips_per_target: threats.FlipsPerTarget = None,
    joint: threats.Joint = False,
    controlled: threats.Controlled = None,
    controlled_budget: threats.ControlledBudget = None,
    local_budget: threats.LocalBudget = None,
    flips: threats.Flips = None,
    min_degree: threats.MinDegree = None,
    feature_budget: threats.FeatureBudget = None,
    feature_change: threats.FeatureChange = None,
    fixed_columns: threats.FixedColumns = None,
    plot: Annotated[Path | None, _PLOT] = None,
    out: Annotated[Path, _OUT] = options.DEFAULT_OUT,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.AsJson = None,
    debug: options.Debug = False,
) -> None:
    """Find a model's worst score under a suite of attacks.

    The result is an upper bound on robustness, and no certificate: a stronger attack may exist.
    """
    given = dict(locals())
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust import api
        from graphrobust.cli.inputs import Subject, subjects
        from graphrobust.cli.output import announced, say
        from graphrobust.cli.parsing import comma_list
        from graphrobust.graphs.perturbation import THREATS
        from graphrobust.graphs.threat_model import WORDS
        from graphrobust.reports.audit import advice
        from graphrobust.support.errors import InputError, choose
        from graphrobust.support.params import Positive
        from graphrobust.verdicts.audit_budgets import levels_of
        from graphrobust.verdicts.gates import Limits
        from graphrobust.verdicts.records import Record, Row, without

        limits = Limits(metric, min_accuracy, max_drop, min_flips=min_flips)
        ratios = comma_list("--ratio", ratio, Positive)
        counts = comma_list("--flips-per-target", flips_per_target)
        words = threats.threat_words(given)[0]
        levels = levels_of(ratios, counts, words, min_flips)
        arguments: dict[str, Any] = (
            without(given, (*_NOT_FOR_THE_LIBRARY, *WORDS))
            | words
            | {
                "ratio": ratios,
                "flips_per_target": counts,
                "attacks": comma_list("--attack", attack),
                "true_labels": not predicted_labels,
            }
        )

        def results(subject: Subject) -> Iterator[Row]:
            repeats_record = checkpoint == "-" and choose("threat", threat, THREATS) == "poisoning"
            loop = procedure or (subject.record.get("procedure") if repeats_record else None)
            result = api.audit(*subject.load(), **without(arguments, ["procedure"]), procedure=loop)
            for sentence in advice(result.records) if output.as_json else ():
                say("note", f"{result[0]['model']}: {sentence}")
            yield from (announced(record, output) for record in result)

        found = subjects(checkpoint, graph, model)
        if plot and len(found) > 1:
            raise InputError(
                f"--plot is one file, but there are {len(found)} records. Leave it out."
            )
        with output.records(len(found) * len(levels), _tables):
            for subject in found:
                planned = [
                    limits.unmeasured(Record.from_dict(subject.record)) | each.place
                    for each in levels
                ]
                output.attempt(planned, results(subject))


def _tables(records: Sequence[Mapping[str, Any]]) -> Any:
    from rich.console import Group

    from graphrobust.reports.audit import UPPER_BOUND
    from graphrobust.verdicts.grid import grouped

    audits = grouped(records, lambda record: record.get("results")).values()
    return Group(*(part for own in audits for part in _summary(own)), UPPER_BOUND)


def _summary(records: Sequence[Mapping[str, Any]]) -> Iterator[Any]:
    from graphrobust.cli.tables import cell, grid, heading, percent, warning_codes
    from graphrobust.graphs.threat_model import caption
    from graphrobust.metrics.metric import mlp_in
    from graphrobust.reports.audit import advice, budget_of
    from graphrobust.verdicts.records import without

    first = records[0]
    metric = first.get("metric", "accuracy")
    about = {
        "dataset": first.get("dataset"),
        "model": first.get("model"),
        "threat": first.get("threat"),
        "threat model": caption(without(first.get("threat_model", {}), ["flips_per_target"]))
        or None,
        "targets": first.get("targets"),
        "suite": first.get("audit_suite"),
        "effort": first.get("effort"),
        "positive": first.get("positive"),
        "clean": percent(first.get(f"clean_{metric}")),
        mlp_in(metric).removeprefix("an "): percent(first.get("mlp_score")),
        "no edges": percent(first.get("edgeless_score")),
        "RAUC": first.get("rauc"),
        "RAUC without adaptive attacks": first.get("rauc_transfer"),
    }
    rows = [
        {
            "ratio": record["ratio"],
            "flips per target": record.get("flips_per_target"),
            f"worst {metric}": percent(record.get(metric)),
            "attack": record.get("attack_name"),
            "reads the test nodes' true labels": record.get("knows_test_labels"),
            "levelled off": record.get("levelled_off"),
            "warnings": warning_codes(record),
            "passed": record["passed"],
            "reason": record["reason"],
        }
        for record in records
    ]
    yield from (heading(about), "", grid(rows), "")
    if first.get("plot"):
        yield from (*map(cell, advice(records)), "")
        yield from (cell(f"Worst graph at {budget_of(each)}: {each['graph']}") for each in records)
        yield from (cell(f"Plot: {first['plot']}"), "")
