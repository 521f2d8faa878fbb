from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Option

from graphrobust.cli.options import (
    DEFAULT_OUT,
    AsJson,
    Debug,
    Device,
    GraphArgument,
    Out,
    Seeds,
    Settings,
    Threads,
)


def train(
    graph: GraphArgument,
    model: Annotated[
        list[str],
        Option(
            metavar="NAME,...",
            help="Names from `graphrobust list models`, or your own as file.py:Class or module:Class.",
        ),
    ],
    seed: Seeds = None,
    settings: Settings = None,
    tune: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,...",
            help="Values to choose from by validation, or `default` for each model's grid.",
        ),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="FILE", help="Use these trained weights, and fit nothing.")
    ] = None,
    clean_twin: Annotated[
        bool, Option(help="Under poisoning, also train on the clean graph, for clean_accuracy.")
    ] = True,
    out: Out = DEFAULT_OUT,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Train models and write their checkpoints.

    Given an evasion graph this trains on the clean graph inside it; given a poisoned graph, on that.
    `--set order=4` applies to each model that has the key, and `--set evennet.order=4` to one.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination, file_name
        from graphrobust.cli.parsing import assignments, comma_list, seed_list, tuning_grids
        from graphrobust.cli.sources import Source, graph_sources
        from graphrobust.compute.runtime import check_runtime
        from graphrobust.experiments.records import Record, graph_fields, training_fields
        from graphrobust.models import MODELS
        from graphrobust.models.entry import TRAINER
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable

        entries = list(
            {MODELS[name].name: MODELS[name] for name in comma_list("--model", model)}.values()
        )
        given = assignments("--set", settings, entries)
        grids = tuning_grids(tune, entries, given)
        if weights and len(entries) > 1:
            raise InputError("--weights belongs to one model. Give one --model.")
        if weights and (unused := [p.name for p in TRAINER if p.name in given[entries[0].name]]):
            raise InputError(
                f"With --weights nothing is fitted, so '{unused[0]}' has no use. Leave it out."
            )
        check_runtime(device, threads)
        # torch loads here, while the earlier stages are still at work.
        from graphrobust.training.fitting import train as train_model

        sources = graph_sources(graph, seed_list(seed))
        destination = Destination(out, ".safetensors", len(sources) * len(entries))
        cache: dict[str, Any] = {}

        def results(source: Source, name: str) -> Iterator[Record]:
            loaded = source.load()
            trained = train_model(
                loaded, name, seed=source.seed, params=given[name], tune=grids[name], weights=weights,
                clean_twin=clean_twin, device=device, threads=threads, cache=cache,
            )  # fmt: skip
            path = destination.path(file_name(loaded.for_training, trained.digest, name))
            trained.save(path)
            yield {
                "graph": source.record.get("graph")
                or Destination(destination.folder, ".npz", 1).save_graph(loaded),
                **graph_fields(loaded, trained),
                "checkpoint": portable(path),
                **training_fields(trained.info),
            }

        with output.records(len(sources) * len(entries), _table):
            for source in sources:
                for name in given:
                    output.attempt(
                        [source.record | {"model": name, "checkpoint": None}], results(source, name)
                    )


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import percent, stage_table

    rows = [
        {
            "epochs": r.get("epochs_run"),
            "validation": percent(r.get("val_accuracy")),
            "chosen": {key: r["params"][key] for key in r["tuning"][0]["params"]}
            if r.get("tuning")
            else None,
            "seconds": r.get("train_seconds"),
        }
        for r in records
    ]
    return stage_table(records, rows, "checkpoint")
