from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from graphrobust.cli.options import AsJson, Debug, Hops, option

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

_TARGET = Argument(
    metavar="GRAPH|CHECKPOINT",
    help="A dataset's name, a graph or checkpoint file, or - for records.",
)
_GRAPH = option("--graph", "GRAPH", "For a checkpoint: the graph to measure its filter on.")
_PLOT = option("--plot", "FILE", "Draw the filters and the labels' spectrum as .png, .pdf or .svg.")


def inspect(
    target: Annotated[str, _TARGET],
    graph: Annotated[str | None, _GRAPH] = None,
    hops: Hops = None,
    plot: Annotated[Path | None, _PLOT] = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Show what a file holds, where it came from, and its spectral view."""
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.analysis.spectrum import spectral_view
        from graphrobust.cli.inputs import Source, graph_sources
        from graphrobust.cli.parsing import hop_list
        from graphrobust.cli.tables import details
        from graphrobust.support.errors import InputError
        from graphrobust.support.files import portable
        from graphrobust.verdicts.inspection import describe_graph, describe_model

        def results(source: Source, checkpoint: str | None) -> Iterator[dict[str, Any]]:
            loaded = source.load()
            trained = _trained(checkpoint) if checkpoint else None
            about = describe_model(trained).to_dict() if trained else {}
            if trained and about["filter"]:
                trained.require_match(loaded)
                about |= spectral_view(trained, loaded) or {}
            elif trained:
                about["model"] = source.record.get("model")  # only a record may name code to run
            yield about | describe_graph(loaded, hop_list(hops), trained).to_dict()

        if plot:
            from graphrobust.cli.output import say
            from graphrobust.reports.figure_files import reserve_plot, save
            from graphrobust.reports.spectra import inspection_chart

            reserve_plot(plot)
        is_checkpoint = target.lower().endswith(".safetensors")
        if graph is not None and not is_checkpoint:
            raise InputError("--graph goes with a checkpoint file. Leave it out.")
        if is_checkpoint and graph is None:
            if hops:
                raise InputError(
                    "--hops applies to a graph, and this is a checkpoint. Add --graph."
                )
            with output.records(1, details):
                output.emit({"checkpoint": portable(target), **describe_model(_trained(target))})
        else:
            named = {"checkpoint": portable(target)} if is_checkpoint else {}
            seeds = [_trained(target).info.split_seed] if is_checkpoint else []
            sources = graph_sources(graph or target, seeds)
            with output.records(len(sources), details):
                for source in sources:
                    record = {**source.record, **named}
                    output.attempt([record], results(source, record.get("checkpoint")))
        if plot:
            save(inspection_chart(output.emitted), plot)
            say("wrote", str(plot))


def _trained(checkpoint: str) -> "TrainedModel":
    from graphrobust.training.checkpoint import load_checkpoint

    return load_checkpoint(checkpoint)
