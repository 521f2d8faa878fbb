from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, Out


def generate(
    source: Annotated[str, Argument(metavar="SOURCE", help="csbm, or a dataset's name.")] = "csbm",
    seed: Annotated[list[str] | None, Option(metavar="N,...", help="Seeds, a graph each. [default: 15]")] = None,
    split: Annotated[str | None, Option(metavar="A/B/C", help="Train/validation/test percentages.")] = None,
    phi: Annotated[float | None, Option(help="cSBM: from -1, heterophilic, to 1, homophilic.")] = None,
    phi_test: Annotated[float | None, Option(help="cSBM: φ of separate validation and test graphs.")] = None,
    nodes: Annotated[int | None, Option(help="cSBM: nodes in each graph.")] = None,
    features: Annotated[int | None, Option(help="cSBM: features of each node.")] = None,
    degree: Annotated[float | None, Option(help="cSBM: mean degree.")] = None,
    epsilon: Annotated[float | None, Option(help="cSBM: total signal above the threshold.")] = None,
    feature_strength: Annotated[float | None, Option(help="cSBM: factor on the features' signal.")] = None,
    out: Out = DEFAULT_OUT,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Write a clean graph with its split.

    `graphrobust list datasets` shows the names and each one's defaults.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.parsing import seed_list
        from graphrobust.data.generation import generate as generate_graph
        from graphrobust.params import DEFAULT_SEED
        from graphrobust.records import Record, graph_fields

        seeds = seed_list(seed) or [DEFAULT_SEED]
        destination = Destination(out, ".npz", len(seeds))

        def results() -> Iterator[Record]:
            for each in seeds:
                graph = generate_graph(
                    source, seed=each, split=split, phi=phi, phi_test=phi_test, nodes=nodes, features=features,
                    degree=degree, epsilon=epsilon, feature_strength=feature_strength,
                )  # fmt: skip
                yield {"graph": destination.save_graph(graph), **graph_fields(graph)}

        with output.records(len(seeds), _table):
            output.attempt([{"split_seed": each} for each in seeds], results())


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    sizes = ("nodes", "edges", "features", "classes")
    rows = [{**{key: r.get(key) for key in sizes}, "split": r.get("graph_params", {}).get("split")} for r in records]
    return stage_table(records, rows, "graph")
