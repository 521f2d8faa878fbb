"""`graphrobust train`: a checkpoint for each graph, seed and model."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphrobust.cli.destination import Destination, file_name
from graphrobust.cli.flags import assignments, comma_list
from graphrobust.cli.inputs import GraphInput, graph_inputs
from graphrobust.cli.output import Output
from graphrobust.cli.tables import percent, stage_table
from graphrobust.compute.runtime import check_runtime
from graphrobust.graphs.threat_model import WORDS, at_each_budget
from graphrobust.models import model_entry
from graphrobust.models.entry import TRAINER, ModelEntry
from graphrobust.models.hardening import ADVERSARIAL, Hardening
from graphrobust.support.cache_keys import cache_key
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable
from graphrobust.support.registry import route
from graphrobust.training.tuning import Tune, candidates
from graphrobust.verdicts.records import Record, graph_fields, training_fields


def main(
    output: Output,
    graph: str,
    model: Sequence[str],
    seed: Sequence[int] | None,
    params: Sequence[str] | None,
    tune: Sequence[str] | None,
    procedure: str | None,
    graph_input: str | None,
    weights: str | None,
    harden: str | None,
    ratio: float | None,
    out: Path,
    **options: Any,
) -> None:
    words, *more = at_each_budget({word: options.pop(word, None) for word in WORDS})
    hardening = Hardening.asked_for(harden, {"ratio": ratio, **words})
    if more:
        raise InputError("A model is trained against one budget. Give one --flips-per-target.")
    listed = [model_entry(name, procedure, graph_input, hardening) for name in model]
    entries = {entry.name: entry for entry in listed}
    settings = route(assignments("--set", params), entries)
    grids = _tuning_grids(tune or (), entries, settings)
    if weights:
        _require_one_model(settings, goes_on=bool(hardening and hardening.method == ADVERSARIAL))
    for name, entry in entries.items():
        if entry.comes_trained(settings[name]):
            _require_no_training(f"{name} is already trained", settings[name])
    check_runtime(options["device"], options["threads"])
    # torch loads here, while the earlier stages are still at work.
    from graphrobust.training.train import train

    inputs = graph_inputs(graph, seed or ())
    destination = Destination(out, ".safetensors", len(inputs) * len(entries))
    cache: dict[str, Any] = {}

    def results(given: GraphInput, name: str) -> Iterator[Record]:
        loaded = given.load()
        trained = train(
            loaded,
            entries[name],
            seed=given.seed,
            params=settings[name],
            tune=grids[name],
            weights=weights,
            cache=cache,
            **options,
        )
        # A checkpoint that serves as --weights has the same digest, and must keep its name.
        content = cache_key(trained, weights and Path(weights))
        path = destination.path(file_name(loaded.for_training, content, name))
        trained.save(path)
        graph_path = given.record.graph or Destination(destination.folder, ".npz", 1).save_graph(
            loaded
        )
        files = Record(graph=graph_path, checkpoint=portable(path))
        yield files | graph_fields(loaded, trained) | training_fields(trained.info)

    with output.records(len(inputs) * len(entries), _table):
        for given in inputs:
            for name in entries:
                planned = given.record | Record(record_kind="training", model=name, checkpoint=None)
                output.attempt([planned], results(given, name))


def _tuning_grids(
    given: Sequence[str], entries: Mapping[str, ModelEntry], fixed: Mapping[str, Mapping[str, str]]
) -> dict[str, Tune]:
    """Each model's `tune`, checked with its `--set` values. Named values outrank `default`."""
    named = [text for text in given if text.strip().lower() != "default"]
    lists = route(assignments("--tune", named), entries)
    grids: dict[str, Tune] = {}
    for name, entry in entries.items():
        grid = {key: comma_list("--tune", [text]) for key, text in lists[name].items()}
        grids[name] = grid or len(named) < len(given)
        candidates(entry, fixed[name], grids[name])
    return grids


def _require_one_model(given: Mapping[str, Mapping[str, str]], goes_on: bool) -> None:
    if len(given) > 1:
        raise InputError("--weights belongs to one model. Give one --model.")
    (params,) = given.values()
    if not goes_on:
        _require_no_training("With --weights nothing is fitted", params)


def _require_no_training(reason: str, params: Mapping[str, str]) -> None:
    if unused := [param.name for param in TRAINER if param.name in params]:
        raise InputError(f"{reason}, so '{unused[0]}' has no use. Leave it out.")


def _table(records: Sequence[Record]) -> Any:
    def chosen(record: Record) -> dict[str, Any] | None:
        varied = record.tuning[0]["params"] if record.tuning else ()
        return {key: record.params[key] for key in varied} or None

    rows = [
        {
            "epochs": record.epochs_run,
            "validation": percent(record.val_accuracy),
            "chosen": chosen(record),
            "seconds": record.train_seconds if record.is_ok else None,
            "path": record.train_path,
        }
        for record in records
    ]
    return stage_table(records, rows, lambda record: [record.checkpoint])
