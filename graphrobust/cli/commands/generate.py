from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, Out


def _column(holds: str) -> Any:
    return Option(metavar="NAME", help=f"Tables: the column with {holds}.")


def generate(
    source: Annotated[
        str | None,
        Argument(
            metavar="SOURCE",
            help="A dataset's name, an .npz or GraphML file, or an OGB folder. [default: csbm]",
        ),
    ] = None,
    seed: Annotated[
        list[str] | None, Option(metavar="N,...", help="Seeds, a graph each. [default: 15]")
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="A/B/C|public|FILE",
            help="Train/validation/test percentages, the source's own split, or a file.",
        ),
    ] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Hide validation and test nodes from training.")
    ] = False,
    largest_component: Annotated[
        bool | None, Option(help="Keep only it. [default: the dataset's]", show_default=False)
    ] = None,
    normalize_features: Annotated[
        bool | None,
        Option(help="Make each row sum to 1. [default: the dataset's]", show_default=False),
    ] = None,
    phi: Annotated[
        float | None, Option(help="cSBM: from -1, heterophilic, to 1, homophilic.")
    ] = None,
    phi_test: Annotated[
        float | None, Option(help="cSBM: φ of separate validation and test graphs.")
    ] = None,
    nodes: Annotated[int | None, Option(help="cSBM: nodes in each graph.")] = None,
    features: Annotated[int | None, Option(help="cSBM: features of each node.")] = None,
    degree: Annotated[float | None, Option(help="cSBM: mean degree.")] = None,
    epsilon: Annotated[float | None, Option(help="cSBM: total signal above the threshold.")] = None,
    feature_strength: Annotated[
        float | None, Option(help="cSBM: factor on the features' signal.")
    ] = None,
    edges: Annotated[
        str | None, Option(metavar="FILE", help="Tables: a source and a target in each row.")
    ] = None,
    node_table: Annotated[
        str | None, Option(metavar="FILE", help="Tables: an id, a label and features.")
    ] = None,
    id_column: Annotated[str | None, _column("the ids")] = None,
    label_column: Annotated[str | None, _column("the labels")] = None,
    split_column: Annotated[str | None, _column("train, val or test")] = None,
    source_column: Annotated[str | None, _column("each edge's first end")] = None,
    target_column: Annotated[str | None, _column("each edge's second end")] = None,
    feature_columns: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Tables: use only these.")
    ] = None,
    ignore_columns: Annotated[
        list[str] | None, Option(metavar="NAME,...", help="Tables: leave these out.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(metavar="TEXT", help="Tables: a label that means none, such as NA.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="Tables: the decimal mark, where it is ambiguous.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT,...", help="Of directions, weights and edge-features. [default: none]"
        ),
    ] = None,
    weight_column: Annotated[str | None, _column("each edge's weight")] = None,
    out: Out = DEFAULT_OUT,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Write a clean graph with its split.

    `graphrobust list datasets` shows the names and each one's defaults.
    """
    options = {
        name: value
        for name, value in locals().items()
        if name not in ("seed", "out", "as_json", "debug")
    }
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.parsing import comma_list, seed_list
        from graphrobust.data.generation import generator
        from graphrobust.experiments.records import Record, graph_fields
        from graphrobust.support.params import DEFAULT_SEED

        seeds = seed_list(seed) or [DEFAULT_SEED]
        destination = Destination(out, ".npz", len(seeds))

        for name, listed in (
            ("feature_columns", feature_columns),
            ("ignore_columns", ignore_columns),
        ):
            options[name] = comma_list(f"--{name.replace('_', '-')}", listed) or None

        def results() -> Iterator[Record]:
            for graph in map(generator(**options), seeds):
                yield {"graph": destination.save_graph(graph), **graph_fields(graph)}

        with output.records(len(seeds), _table):
            output.attempt([{"split_seed": each} for each in seeds], results())


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    sizes = ("nodes", "edges", "features", "classes")
    settings = {
        "split": "split",
        "largest component": "largest_component",
        "normalised": "normalize_features",
    }
    rows = [
        {key: r.get(key) for key in sizes}
        | {word: r.get("graph_params", {}).get(key) for word, key in settings.items()}
        for r in records
    ]
    return stage_table(records, rows, "graph")
