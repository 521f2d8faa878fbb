from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, Out

_LISTS_OF_COLUMNS = ("feature_columns", "ignore_columns", "category_columns", "edge_columns")
_SOURCE = "A dataset's name, a graph's file (.npz, .mat, .gml…), a folder or a zip. [default: csbm]"
_SPLIT = "Train/validation/test percentages, the source's own split, or a file."

Text = str | None
Texts = list[str] | None


def _valued(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def _preparation(help: str) -> Any:
    return Option(help=f"{help} [default: the dataset's]", show_default=False)


def _csbm(help: str) -> Any:
    return Option(help=f"cSBM: {help}.")


def _tables(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=f"Tables: {help}.")


def _column(holds: str) -> Any:
    return _tables("NAME", f"the column with {holds}")


def generate(
    source: Annotated[Text, Argument(metavar="SOURCE", help=_SOURCE)] = None,
    seed: Annotated[Texts, _valued("N,...", "Seeds, a graph each. [default: 15]")] = None,
    split: Annotated[Text, _valued("A/B/C|public|FILE", _SPLIT)] = None,
    inductive: Annotated[
        bool, Option("--inductive", help="Hide validation and test nodes from training.")
    ] = False,
    largest_component: Annotated[bool | None, _preparation("Keep only it.")] = None,
    normalize_features: Annotated[bool | None, _preparation("Make each row sum to 1.")] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="Scale the features, as fitted on the training nodes.")
    ] = False,
    class_order: Annotated[Texts, _valued("NAME,...", "The classes, from class 0 on.")] = None,
    keep: Annotated[
        Texts, _valued("WHAT,...", "Keep the edges' directions, weights or edge-features.")
    ] = None,
    like: Annotated[
        Text, _valued("GRAPH", "Encode columns, classes and edges as in this earlier graph.")
    ] = None,
    phi: Annotated[float | None, _csbm("from -1, heterophilic, to 1, homophilic")] = None,
    phi_test: Annotated[float | None, _csbm("φ of separate validation and test graphs")] = None,
    nodes: Annotated[int | None, _csbm("nodes in each graph")] = None,
    features: Annotated[int | None, _csbm("features of each node")] = None,
    degree: Annotated[float | None, _csbm("mean degree")] = None,
    epsilon: Annotated[float | None, _csbm("total signal above the threshold")] = None,
    feature_strength: Annotated[float | None, _csbm("factor on the features' signal")] = None,
    edges: Annotated[Text, _tables("FILE", "a source and a target in each row")] = None,
    node_table: Annotated[Text, _tables("FILE", "an id, a label and features")] = None,
    feature_file: Annotated[Text, _tables("FILE", "only features, as text or .npy")] = None,
    label_file: Annotated[Text, _tables("FILE", "only labels, as text or .npy")] = None,
    id_column: Annotated[Text, _column("the ids")] = None,
    label_column: Annotated[Text, _column("the labels")] = None,
    split_column: Annotated[Text, _column("train, val or test")] = None,
    source_column: Annotated[Text, _column("each edge's first end")] = None,
    target_column: Annotated[Text, _column("each edge's second end")] = None,
    weight_column: Annotated[Text, _column("each edge's weight, to keep")] = None,
    edge_columns: Annotated[Texts, _tables("NAME,...", "keep these as edge features")] = None,
    feature_columns: Annotated[Texts, _tables("NAME,...", "use only these")] = None,
    ignore_columns: Annotated[Texts, _tables("NAME,...", "leave these out")] = None,
    category_columns: Annotated[Texts, _tables("NAME,...", "read these as categories")] = None,
    unlabelled: Annotated[Text, _tables("TEXT", "a label that means none, such as NA")] = None,
    decimal: Annotated[Text, _tables(".|,", "the decimal mark, where it is ambiguous")] = None,
    date_order: Annotated[Text, _tables("dmy|mdy|ymd", "how to read 01/02/24")] = None,
    unknown_nodes: Annotated[
        Text, _tables("refuse|admit|drop", "for an edge to a node that the node table lacks")
    ] = None,
    first_node: Annotated[
        int | None, _tables("0|1", "the number of a label file's first node")
    ] = None,
    out: Out = DEFAULT_OUT,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Write a clean graph with its split.

    `graphrobust list datasets` shows the names and each one's defaults.
    """
    options = dict(locals())
    for name in ("seed", "out", "as_json", "debug"):
        del options[name]
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.parsing import comma_list, seed_list
        from graphrobust.data.graph import generator
        from graphrobust.support.params import DEFAULT_SEED
        from graphrobust.verdicts.records import Row, graph_fields

        seeds = seed_list(seed) or [DEFAULT_SEED]
        destination = Destination(out, ".npz", len(seeds))
        for name in _LISTS_OF_COLUMNS:
            options[name] = comma_list(f"--{name.replace('_', '-')}", options[name]) or None

        def results() -> Iterator[Row]:
            for graph in map(generator(**options), seeds):
                yield {"graph": destination.save_graph(graph), **graph_fields(graph)}

        with output.records(len(seeds), _table):
            output.attempt([{"split_seed": each} for each in seeds], results())


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    def row(record: dict[str, Any]) -> dict[str, Any]:
        settings = record.get("graph_params", {})
        return {
            **{key: record.get(key) for key in ("nodes", "edges", "features", "classes")},
            "split": settings.get("split"),
            "largest component": settings.get("largest_component"),
            "normalised": settings.get("normalize_features"),
        }

    return stage_table(records, [row(record) for record in records], "graph")
