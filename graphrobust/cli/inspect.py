from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument

from graphrobust.cli.options import AsJson, Debug, Hops


def inspect(
    target: Annotated[
        str,
        Argument(metavar="GRAPH|CHECKPOINT", help="A dataset's name, a graph or checkpoint file, or - for records."),
    ],
    hops: Hops = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Show what a file holds and where it came from."""
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.analysis.describe import describe_graph
        from graphrobust.cli.parsing import hop_list
        from graphrobust.cli.sources import Source, graph_sources
        from graphrobust.cli.tables import details
        from graphrobust.errors import InputError
        from graphrobust.files import portable

        def results(source: Source) -> Iterator[dict[str, Any]]:
            checkpoint = source.record.get("checkpoint")
            about_model = _describe_checkpoint(checkpoint) if checkpoint else {}
            about_model["model"] = source.record.get("model")  # only a record may name code to run
            yield about_model | describe_graph(source.load(), hop_list(hops))

        if target.lower().endswith(".safetensors"):
            if hops:
                raise InputError("--hops applies to a graph, and this is a checkpoint.")
            with output.records(1, details):
                output.emit({"checkpoint": portable(target), **_describe_checkpoint(target)})
            return
        sources = graph_sources(target, [])
        with output.records(len(sources), details):
            for source in sources:
                output.attempt([source.record], results(source))


def _describe_checkpoint(path: str) -> dict[str, Any]:
    from graphrobust.analysis.describe import describe_model
    from graphrobust.checkpoint import load_checkpoint

    return describe_model(load_checkpoint(path))
