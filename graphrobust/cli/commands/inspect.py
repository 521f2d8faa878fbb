"""`graphrobust inspect`: what a graph or a checkpoint holds."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphrobust.analysis.filter_spectra import spectral_view
from graphrobust.cli.inputs import GraphInput, graph_inputs, open_checkpoint
from graphrobust.cli.output import Output, say
from graphrobust.cli.tables import details
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable
from graphrobust.support.options import HOPS
from graphrobust.verdicts.inspection import describe_graph, describe_model
from graphrobust.verdicts.records import Record

_STAGE = Record(record_kind="inspection")


def main(
    output: Output, target: str, graph: str | None, hops: Sequence[int] | None, plot: Path | None
) -> None:
    if plot:
        from graphrobust.reports.figure_files import reserve_plot, save
        from graphrobust.reports.spectra import inspection_chart

        reserve_plot(plot)
    is_checkpoint = target.lower().endswith(".safetensors")
    if graph is not None and not is_checkpoint:
        raise InputError("--graph goes with a checkpoint file. Leave it out.")
    named = Record(checkpoint=portable(target)) if is_checkpoint else Record()
    if is_checkpoint and graph is None:
        if hops:
            raise InputError("--hops applies to a graph, and this is a checkpoint. Add --graph.")
        with output.records(1, details):
            output.emit(named | describe_model(open_checkpoint(target)) | _STAGE)
    else:
        seeds = [open_checkpoint(target).info.split_seed] if is_checkpoint else []
        inputs = graph_inputs(graph or target, seeds)
        with output.records(len(inputs), details):
            for given in inputs:
                record = given.record | named | _STAGE
                output.attempt([record], _described(given, record.checkpoint, hops or HOPS.default))
    if plot:
        save(inspection_chart(output.emitted), plot)
        say("wrote", str(plot))


def _described(given: GraphInput, checkpoint: str | None, hops: Sequence[int]) -> Iterator[Record]:
    graph = given.load()
    trained = open_checkpoint(checkpoint) if checkpoint else None
    about = describe_model(trained) if trained else Record()
    if trained and about.filter:
        trained.require_match(graph)
        about |= Record.from_dict(spectral_view(trained, graph) or {})
    elif trained:
        about |= Record(model=given.record.model)  # only a record may name code to run
    yield about | describe_graph(graph, hops, trained) | _STAGE
