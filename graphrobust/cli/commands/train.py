from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from graphrobust.cli import options, threat_options
from graphrobust.cli.options import option

_MODEL = option(
    "--model",
    "NAME,...",
    "Names from `graphrobust list models`, or your own as file.py:Class or module:Class.",
)
_TUNE = option(
    "--tune", "KEY=A,B,...", "Values to choose from by validation, or `default` for each grid."
)
_PROCEDURE = option("--procedure", "FILE.py:FUNCTION", "Your own training, for each model.")
_GRAPH_INPUT = option(
    "--graph-input",
    "dense|sparse",
    "Give your model a matrix in place of edge_index; add -normalized for a GCN's matrix.",
)
_WEIGHTS = option("--weights", "FILE", "Use these trained weights, and fit nothing.")
_ON_SPLIT = option("--trained-on-split", None, "The weights were trained on this random split.")
_ON_POISONED = option("--trained-on-poisoned", None, "They were trained on this poisoned graph.")
_HARDEN = option(
    "--harden",
    "adversarial|vote|smooth",
    "Train on attacked graphs, or wrap the model so that `certify` applies. "
    "`graphrobust list defences` has the settings.",
)
_RATIO = option("--ratio", "R", "For adversarial training: the budget, as for `attack`.")
_TWIN = option(
    "--clean-twin/--no-clean-twin",
    None,
    "Under poisoning, also train on the clean graph, for clean_accuracy.",
)


def train(
    graph: options.GraphArgument,
    model: Annotated[list[str], _MODEL],
    seed: options.Seeds = None,
    settings: options.Settings = None,
    tune: Annotated[list[str] | None, _TUNE] = None,
    procedure: Annotated[str | None, _PROCEDURE] = None,
    graph_input: Annotated[str | None, _GRAPH_INPUT] = None,
    weights: Annotated[str | None, _WEIGHTS] = None,
    trained_on_split: Annotated[bool, _ON_SPLIT] = False,
    trained_on_poisoned: Annotated[bool, _ON_POISONED] = False,
    clean_twin: Annotated[bool, _TWIN] = True,
    harden: Annotated[str | None, _HARDEN] = None,
    ratio: Annotated[float | None, _RATIO] = None,
    target_nodes: threat_options.TargetNodes = None,
    flips_per_target: threat_options.FlipsPerTarget = None,
    controlled: threat_options.Controlled = None,
    controlled_budget: threat_options.ControlledBudget = None,
    local_budget: threat_options.LocalBudget = None,
    flips: threat_options.Flips = None,
    min_degree: threat_options.MinDegree = None,
    feature_budget: threat_options.FeatureBudget = None,
    feature_change: threat_options.FeatureChange = None,
    fixed_columns: threat_options.FixedColumns = None,
    out: options.Out = options.DEFAULT_OUT,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.AsJson = None,
    debug: options.Debug = False,
) -> None:
    """Train models and write their checkpoints.

    On an evasion graph it trains on the clean graph inside; on a poisoned graph, on that one.
    `--set order=4` applies to each model that has the key, and `--set evennet.order=4` to one.
    With `--harden adversarial`, `--ratio` and the options after it state the threat model.
    """
    arguments = dict(locals())
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination, file_name
        from graphrobust.cli.inputs import Source, graph_sources
        from graphrobust.cli.parsing import assignments, comma_list, seed_list, tuning_grids
        from graphrobust.compute.runtime import check_runtime
        from graphrobust.models import model_entry
        from graphrobust.models.hardening import Hardening
        from graphrobust.support.digest import digest, file_digest
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable
        from graphrobust.verdicts.records import Row, graph_fields, training_fields

        names = comma_list("--model", model)
        words, *more = threat_options.threat_words(arguments)
        if more:
            raise InputError("A model is trained against one budget. Give one --flips-per-target.")
        hardening = Hardening.asked_for(harden, {"ratio": ratio, **words})
        listed = [model_entry(name, procedure, graph_input, hardening) for name in names]
        entries = {entry.name: entry for entry in listed}
        given = assignments("--set", settings, [*entries.values()])
        grids = tuning_grids(tune, [*entries.values()], given)
        if weights:
            _require_one_model_without_training(given)
        check_runtime(device, threads)
        # torch loads here, while the earlier stages are still at work.
        from graphrobust.training.train import train as train_model

        sources = graph_sources(graph, seed_list(seed))
        destination = Destination(out, ".safetensors", len(sources) * len(entries))
        cache: dict[str, Any] = {}

        def results(source: Source, name: str) -> Iterator[Row]:
            loaded = source.load()
            trained = train_model(
                loaded,
                entries[name],
                seed=source.seed,
                params=given[name],
                tune=grids[name],
                weights=weights,
                trained_on_split=trained_on_split,
                trained_on_poisoned=trained_on_poisoned,
                clean_twin=clean_twin,
                device=device,
                threads=threads,
                cache=cache,
            )
            # A checkpoint that serves as --weights has the same digest, and must keep its name.
            content = digest(trained.digest, file_digest(Path(weights))) if weights else None
            path = destination.path(file_name(loaded.for_training, content or trained.digest, name))
            trained.save(path)
            graph_path = source.record.get("graph")
            yield {
                "graph": graph_path
                or Destination(destination.folder, ".npz", 1).save_graph(loaded),
                **graph_fields(loaded, trained),
                "checkpoint": portable(path),
                **training_fields(trained.info),
            }

        with output.records(len(sources) * len(entries), _table):
            for source in sources:
                for name in entries:
                    planned = {**source.record, "model": name, "checkpoint": None}
                    output.attempt([planned], results(source, name))


def _require_one_model_without_training(given: Mapping[str, Mapping[str, str]]) -> None:
    from graphrobust.models.entry import TRAINER
    from graphrobust.support.errors import InputError

    if len(given) > 1:
        raise InputError("--weights belongs to one model. Give one --model.")
    (params,) = given.values()
    if unused := [param.name for param in TRAINER if param.name in params]:
        raise InputError(
            f"With --weights nothing is fitted, so '{unused[0]}' has no use. Leave it out."
        )


def _table(records: Sequence[Mapping[str, Any]]) -> Any:
    from graphrobust.cli.tables import percent, stage_table

    def chosen(record: Mapping[str, Any]) -> dict[str, Any] | None:
        varied = record["tuning"][0]["params"] if record.get("tuning") else ()
        return {key: record["params"][key] for key in varied} or None

    rows = [
        {
            "epochs": record.get("epochs_run"),
            "validation": percent(record.get("val_accuracy")),
            "chosen": chosen(record),
            "seconds": record.get("train_seconds"),
            "path": record.get("train_path"),
        }
        for record in records
    ]
    return stage_table(records, rows, "checkpoint")
