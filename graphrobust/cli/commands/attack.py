"""`graphrobust attack`: runs an attack on each graph, or adopts one that was made elsewhere."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.adopt import adopt
from graphrobust.attacks.run import attack_series, require_clean
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.cli.destination import Destination
from graphrobust.cli.flags import assignments
from graphrobust.cli.inputs import GraphInput, default_inputs, graph_inputs, victim_inputs
from graphrobust.cli.output import Output
from graphrobust.cli.tables import stage_table
from graphrobust.data.graph import Graph, load_graph
from graphrobust.graphs.threat_model import LISTED_BUDGETS, Words, at_each_budget, with_budget
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError
from graphrobust.support.registry import route_to
from graphrobust.verdicts.records import Record, graph_fields


@dataclass(frozen=True)
class _AttackPlan:
    """The work on each graph, checked before any is read.

    `run` takes a graph and a folder for progress, and gives a graph for each of `records`.
    """

    records: Sequence[Record]
    run: Callable[[GraphInput, Path], Iterable[Graph]]


def main(
    output: Output,
    graph: str | None,
    method: str | None,
    ratio: Sequence[float] | None,
    threat: str | None,
    seed: Sequence[int] | None,
    params: Sequence[str] | None,
    backend: str,
    victim: str | None,
    model: str | None,
    start: Sequence[str] | None,
    file: str | None,
    holds: str | None,
    out: Path,
    device: str,
    threads: int | None,
    **threat_model: Any,
) -> None:
    arguments = settings_of(locals(), but=["output", "out"])
    words, seeds = at_each_budget(threat_model), seed or ()
    if file is None:
        _refuse({"--from-holds": holds}, "without")
        options = {"threat": threat, "backend": backend, "device": device, "threads": threads}
        plan = _method_run(method, ratio, params, start, words, options)
    else:
        of_methods = {"--set": params, "--victim": victim, "--start": start}
        _refuse(of_methods | {"--backend": backend != "native"}, "with")
        plan = _adoption(graph, file, threat, method, ratio, holds, words)
    if victim is not None:
        inputs = victim_inputs(victim, graph, model, seeds)
    elif model is not None:
        raise InputError("--model names a --victim's class. Add that, or leave --model out.")
    else:
        inputs = default_inputs(seeds) if graph is None else graph_inputs(graph, seeds)
    total = len(inputs) * len(plan.records)
    destination = Destination(out, ".npz", total)
    # A folder for each command, so that one that ends never removes another's progress.
    graphs = [(each.record.graph, each.seed) for each in inputs]
    resume = destination.folder / f".resume-{cache_key(arguments, graphs)[:12]}"

    def results(given: GraphInput) -> Iterator[Record]:
        for attacked in plan.run(given, resume):
            yield Record(graph=destination.save_graph(attacked)) | graph_fields(attacked)

    with output.records(total, _table):
        for given in inputs:
            stage = given.record | Record(record_kind="attack")
            output.attempt([stage | each for each in plan.records], results(given))
    shutil.rmtree(resume, ignore_errors=True)


def _method_run(
    method: str | None,
    ratio: Sequence[float] | None,
    settings: Sequence[str] | None,
    start: Sequence[str] | None,
    words: Sequence[Words],
    options: Mapping[str, Any],
) -> _AttackPlan:
    """`words` state the threat model, once for each of its budgets."""
    if method is None or not (ratio or any(words)):
        raise InputError(
            "Give --method and --ratio, as in --method dice --ratio 0.4, or for an attack on "
            "labels --label-budget, or adopt a graph with --from."
        )
    entry = ATTACKS[method]
    ratios: Sequence[float | None] = ratio or [None]
    words = [with_budget(each, bool(ratio)) for each in words]
    entry.on(options["backend"]).require_applicable(words[0], ATTACKS.builtin.values(), bool(ratio))
    starts = [load_graph(file) for file in start or ()]
    params = entry.resolve(route_to(entry, assignments("--set", settings)))

    def run(given: GraphInput, resume: Path) -> Iterable[Graph]:
        graph = given.load()
        require_clean(graph)
        resolved = threat_model_for(graph, words[0], given.seed)
        for each in words:
            budgets: dict[str, Any] = {word: each.get(word) for word in LISTED_BUDGETS}
            yield from attack_series(
                graph,
                entry,
                ratios,
                seed=given.seed,
                params=params,
                victim=given.victim(),
                start=starts or None,
                resume=resume,
                threat_model=replace(resolved, **budgets),
                **options,
            )

    counts = [Record.from_dict(each).only(LISTED_BUDGETS) for each in words]
    planned = [Record(method=entry.name, ratio=each) | count for count in counts for each in ratios]
    return _AttackPlan(planned, run)


def _adoption(
    graph: str | None,
    file: str,
    threat: str | None,
    method: str | None,
    ratio: Sequence[float] | None,
    holds: str | None,
    words: Sequence[Words],
) -> _AttackPlan:
    name = method or "adopted"
    if "label_budget" in words[0]:
        threat = threat or "poisoning"
    if graph is None or threat is None:
        raise InputError(
            "--from needs the GRAPH that was attacked, and --threat evasion or --threat poisoning."
        )
    if ratio and len(ratio) > 1:
        raise InputError("With --from, --ratio states the file's one ratio. Give one, or none.")
    if len(words) > 1:
        flag = "--label-budget" if "label_budget" in words[0] else "--flips-per-target"
        raise InputError(f"With --from, {flag} states the file's one count. Give one.")
    stated: dict[str, Any] = {"ratio": ratio[0] if ratio else None, "holds": holds, **words[0]}

    def run(given: GraphInput, resume: Path) -> Iterable[Graph]:
        return [adopt(given.load(), file, threat=threat, method=name, **stated)]

    return _AttackPlan([Record(method=name)], run)


def _refuse(flags: Mapping[str, Any], with_or_without: str) -> None:
    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} has no use {with_or_without} --from. Leave it out.")


def _table(records: Sequence[Record]) -> Any:
    rows = [
        {
            **record.only(["edges", "budget", "added", "removed"]).to_dict(),
            "targets": record.targets or None,
            "edits": record.edits,
            "labels": record.labels_changed,
            "target class": record.target_class,
            "new nodes": record.injected or None,
            "detection AUC": record.noticeability.get("detection_auc"),
            "levelled off": record.levelled_off,
            "model calls": record.model_calls or None,
            "seconds": record.attack_seconds,
        }
        for record in records
    ]
    return stage_table(records, rows, lambda record: [record.graph])
