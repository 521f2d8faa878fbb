from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphrobust.cli.options import (
    DEFAULT_OUT,
    AsJson,
    CheckpointArgument,
    Debug,
    Device,
    Jobs,
    MaxDrop,
    MinAccuracy,
    OwnModel,
    Scheduler,
    TestedGraph,
    Threads,
)


def audit(
    checkpoint: CheckpointArgument,
    graph: TestedGraph = None,
    model: OwnModel = None,
    ratio: Annotated[
        list[str] | None,
        Option(
            metavar="R,...",
            help="Budgets, as fractions of the edges. [default: 0.02,0.05,0.1,0.15]",
        ),
    ] = None,
    true_labels: Annotated[
        bool,
        Option(
            "--true-labels", help="Let the gradient attacks read the test labels, which is harsher."
        ),
    ] = False,
    seed: Annotated[
        int | None, Option(metavar="N", help="The attacks' seed. [default: the model's]")
    ] = None,
    min_accuracy: MinAccuracy = None,
    max_drop: MaxDrop = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .png, .pdf or .svg. [default: with the results]"),
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="Each audit gets a folder in this one.", readable=False)
    ] = DEFAULT_OUT,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Find a model's worst accuracy under a suite of evasion attacks.

    The result is an upper bound on robustness, and no certificate: a stronger attack may exist.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli.gating import gated, ungated
        from graphrobust.cli.output import say
        from graphrobust.cli.parsing import comma_list
        from graphrobust.cli.subjects import Subject, subjects
        from graphrobust.experiments.audit import suite
        from graphrobust.experiments.audit.findings import Findings
        from graphrobust.experiments.execution.runner import Resources, execute
        from graphrobust.experiments.execution.steps import Runtime
        from graphrobust.experiments.gates.limits import Gates
        from graphrobust.experiments.records import Record
        from graphrobust.experiments.store import Store
        from graphrobust.reports.plots import check_plot_path
        from graphrobust.support.digest import digest
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable, readable_name, require_writable
        from graphrobust.support.params import Positive, Seed, checked

        gates, resources = (
            Gates(min_accuracy, max_drop),
            Resources(Runtime(device, threads), jobs, scheduler),
        )
        ratios = sorted(comma_list("--ratio", ratio, Positive)) or list(suite.RATIOS)
        require_writable(out)
        if plot:
            check_plot_path(plot)
        from graphrobust.experiments.audit.plan import plan_audit

        def results(subject: Subject) -> Iterator[Record]:
            trained, clean, record = subject.load()
            attack_seed = trained.info.seed if seed is None else checked("--seed", seed, Seed)
            planned = plan_audit(
                trained, clean, ratios, attack_seed, resources.runtime, true_labels=true_labels
            )
            words = ["audit", clean.origin.dataset, record["model"]]
            store = Store(out / readable_name(words, digest(trained.digest, clean.digest)))
            findings = Findings(
                execute(planned.cells, planned.manifest, store, resources), planned.gradient
            )
            worst, picture = findings.worst_cases(), plot or store.folder / "audit.png"
            findings.draw(picture)
            for warning in worst[0]["warnings"]:
                say("warning", f"{record['model']}: {warning['message']}")
            for case in worst:
                yield gated(
                    record | case | {"results": portable(store.folder), "plot": portable(picture)},
                    gates,
                    output,
                )

        found = subjects(checkpoint, graph, model)
        if plot and len(found) > 1:
            raise InputError(
                f"--plot is one file, but there are {len(found)} records. Leave it out."
            )
        with output.records(len(found) * len(ratios), _table):
            for subject in found:
                output.attempt(
                    [ungated(subject.record, gates) | {"ratio": each} for each in ratios],
                    results(subject),
                )


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from rich.console import Group

    from graphrobust.cli.tables import cell, grid, percent
    from graphrobust.experiments.results import grouped

    parts: list[Any] = []
    for own in grouped(records, lambda record: record.get("results")).values():
        first = own[0]
        rows = [
            {
                "ratio": r["ratio"], "worst accuracy": percent(r["accuracy"]), "attack": r.get("attack_name"),
                "knows test labels": r.get("knows_test_labels"), "passed": r["passed"], "reason": r["reason"],
            }
            for r in own
        ]  # fmt: skip
        about = {
            "dataset": first.get("dataset"), "model": first.get("model"), "threat": "evasion",
            "clean": percent(first["clean_accuracy"]), "MLP": percent(first.get("mlp_accuracy")),
            "RAUC": first.get("rauc"), "RAUC without adaptive attacks": first.get("rauc_transfer"),
        }  # fmt: skip
        parts += [
            ", ".join(f"{key}: {cell(value)}" for key, value in about.items() if value is not None),
            "",
            grid(rows),
            "",
        ]
        if first.get("plot"):
            parts += [
                *(cell(f"Worst graph at {r['ratio']:g}: {r['graph']}") for r in own),
                cell(f"Plot: {first['plot']}"),
                "",
            ]
    return Group(*parts, "These accuracies are upper bounds: a stronger attack may exist.")
