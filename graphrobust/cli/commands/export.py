from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, GraphArgument, Out


def export(
    graph: GraphArgument,
    format: Annotated[
        str | None,
        Option(
            metavar="csv|tsv|deeprobust|graphml", help="[default: by the suffix of --out, else csv]"
        ),
    ] = None,
    out: Out = DEFAULT_OUT,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Write a graph for other tools, under its own ids and class names."""
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.cli.destination import Destination, file_name
        from graphrobust.cli.inputs import Source, graph_sources
        from graphrobust.data import export as exporting
        from graphrobust.support.digest import digest
        from graphrobust.support.files import portable
        from graphrobust.verdicts.records import Row, graph_fields

        kind = exporting.format_of(out, format)
        sources = graph_sources(graph, [])
        destination = Destination(out, exporting.SUFFIXES[kind], len(sources))

        def results(source: Source) -> Iterator[Row]:
            loaded = source.load()
            content = digest(loaded.digest, vars(loaded.names))
            path = destination.path(file_name(loaded, content, kind))
            files = [portable(file) for file in exporting.export(loaded, path, kind)]
            yield {**graph_fields(loaded), "format": kind, "files": files}

        with output.records(len(sources), _table):
            for source in sources:
                output.attempt([source.record], results(source))


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    return stage_table(records, [{"format": record.get("format")} for record in records], "files")
