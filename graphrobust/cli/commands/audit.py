"""`graphrobust audit`: each model's worst case at each budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.console import Group

from graphrobust import api
from graphrobust.cli.flags import require_one_record
from graphrobust.cli.inputs import ModelInput, model_inputs
from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import cell, grid, heading, percent, warning_codes
from graphrobust.data.sources import task_in
from graphrobust.graphs.items import NOUNS
from graphrobust.graphs.threat_model import WORDS, at_each_budget
from graphrobust.metrics.metric import mlp_in
from graphrobust.reports.audit import advice, bound_of, budget_of, shown_score, where_signed_off
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.support.options import SCORING
from graphrobust.verdicts.audit_budgets import levels_of
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.grid import grouped
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record


def main(
    output: Output,
    checkpoint: str,
    graph: str | None,
    model: str | None,
    procedure: str | None,
    **options: Any,
) -> None:
    unmeasured = planned_records(options)
    retrains = checkpoint == "-" and options["threat"] == "poisoning"

    def results(given: ModelInput) -> Iterator[Record]:
        loop = procedure or (given.record.procedure if retrains else None)
        records = list(map(Record.from_dict, api.audit(*given.load(), **options, procedure=loop)))
        for sentence in [*advice(records), *where_signed_off(records[0])] if output.as_json else ():
            say("note", f"{records[0].model}: {sentence}")
        yield from map(output.announced, records)

    if checkpoint == "-":  # torch and Numba load while the earlier stages are still at work
        import_module("graphrobust.attacks.search.local_annealing")
    inputs = model_inputs(checkpoint, graph, model)
    require_one_record({"--plot": options["plot"]}, len(inputs))
    planned = [unmeasured(_with_task(given)) for given in inputs]
    with output.records(sum(map(len, planned)), _tables):
        for given, records in zip(inputs, planned, strict=True):
            output.attempt(records, results(given))


def planned_records(options: Mapping[str, Any]) -> Callable[[Record], list[Record]]:
    """From a model's record to one for each budget, as they stand if the work fails."""
    scoring = Scoring.of(**{option.name: options[option.name] for option in SCORING})
    gates = {name: options[name] for name in ("min_accuracy", "max_drop", "min_flips")}
    limits = Limits(scoring.metric, **gates)
    words = at_each_budget({word: options[word] for word in WORDS})[0]
    counts = options["flips_per_target"] or ()
    levels_for = partial(levels_of, options["ratio"] or (), counts, words, limits.min_flips)
    levels_for(of_graphs=True)  # what suits no graph is refused before any is read
    kind = Record(record_kind="audit")
    return lambda given: [
        limits.unmeasured(given) | kind | level.place
        for level in levels_for(of_graphs=given.task == "graph")
    ]


def _with_task(given: ModelInput) -> Record:
    """A collection has other budgets, and a file's record does not yet say that it is one."""
    source = given.dataset or (given.record.graph and Path(given.record.graph))
    return given.record | Record(task=task_in(source)) if source else given.record


def _tables(records: Sequence[Record]) -> Any:
    audits = grouped(records, lambda record: record.results).values()
    return Group(*(part for own in audits for part in _summary(own)), bound_of(records))


def _summary(records: Sequence[Record]) -> Iterator[Any]:
    first = records[0]
    metric = first.metric
    about = {
        "dataset": first.dataset or None,
        "model": first.model,
        "threat": first.threat,
        "threat model": threat_caption(records) or None,
        "targets": first.targets or None,
        "suite": first.audit_suite,
        "effort": first.effort,
        "positive": first.positive,
        "clean": percent(first.clean_score(metric)),
        mlp_in(metric).removeprefix("an "): percent(first.mlp_score),
        "no edges": percent(first.edgeless_score),
        "RAUC": first.rauc,
        "RAUC without adaptive attacks": first.rauc_transfer,
    }
    rows = [
        {
            "ratio": record.ratio,
            "flips per target": record.flips_per_target,
            f"worst {metric}": None if record.score(metric) is None else shown_score(record),
            "attack": record.attack_name,
            f"reads the test {NOUNS[record.task]}s' true labels": record.knows_test_labels,
            "levelled off": record.levelled_off,
            "last doubling": percent(record.doubling_gain),
            "exact": record.exact or None,
            "warnings": warning_codes(record),
            "passed": record.passed,
            "reason": record.reason,
        }
        for record in records
    ]
    yield from (heading(about), "", grid(rows), "")
    if first.plot:
        yield from (*map(cell, advice(records)), "")
        yield from (cell(f"Worst graph at {budget_of(each)}: {each.graph}") for each in records)
        yield from (cell(f"Plot: {first.plot}"), *map(cell, where_signed_off(first)), "")
