"""What a command works on: records from a pipe, and the graphs and checkpoints that it names."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ValidationError

from graphrobust.cli.output import say
from graphrobust.data.datasets import dataset_name
from graphrobust.data.graph import Graph, generate, generator, load_graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable
from graphrobust.support.overwriting import note_input
from graphrobust.support.params import DEFAULT_SEED
from graphrobust.verdicts.record_keys import RECORD_VERSION
from graphrobust.verdicts.record_upgrade import parse_record
from graphrobust.verdicts.records import Record, graph_fields, training_fields

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

MAX_LINE_BYTES = 2**20

_COUNTS = ("record_version", "index", "total")


def read_records() -> list[Record]:
    """Every record, provided that none is missing. Whole streams may be joined, as by `cat`.

    The whole stream is checked before any of it is used.
    """
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(
            "`-` reads records from a pipe, but nothing is piped in. "
            "Pipe a stage in, or name a file."
        )
    note_input(Path("/dev/stdin"))  # which may be a file
    lines = iter(lambda: sys.stdin.buffer.readline(MAX_LINE_BYTES), b"")
    records = [_parse(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    if not records:
        raise InputError(
            "Standard input has no records after `-`. Check the stage before this one."
        )
    seen = Counter((record.total, record.index) for record in records)
    for total in {total for total, _ in seen}:
        counts = [count for (of, _), count in seen.items() if of == total]
        if sum(counts) < total * max(counts):
            raise InputError(
                f"Standard input ended after {sum(counts)} of {total * max(counts)} records. "
                "An earlier stage stopped, or lines were lost; run it again."
            )
    return records


def _parse(line: bytes, number: int) -> Record:
    def no_record(problem: str) -> InputError:
        return InputError(
            f"Line {number} of standard input is not a record ({problem}). "
            "Pipe in the JSON lines of another graphrobust command."
        )

    try:
        record = parse_record(line.decode("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise no_record(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None
    if absent := [key for key in (*_COUNTS, "status") if not record.has(key)]:
        raise no_record(f"{absent[0]} is missing")
    if min(record.value(key) for key in _COUNTS) < 1 or record.index > record.total:
        raise no_record("its version, index or total is out of range")
    if record.record_version > RECORD_VERSION:
        raise InputError(
            f"Line {number} of standard input is from a newer graphrobust. Upgrade this one."
        )
    return record


@dataclass(frozen=True)
class GraphInput:
    """One graph and seed to work on. A `seed` of None leaves the graph's own."""

    record: Record
    seed: int | None
    load: Callable[[], Graph]
    victim: Callable[[], "TrainedModel | None"] = lambda: None


def graph_inputs(argument: str, seeds: Sequence[int | None]) -> list[GraphInput]:
    """For a GRAPH: `-`, a file, or a dataset's name, which is generated anew for each seed."""
    if argument == "-":
        records = [record.without_results() for record in read_records()]
    elif dataset_name(argument):
        split_seeds = [DEFAULT_SEED if seed is None else seed for seed in seeds or [None]]
        generated = lru_cache(maxsize=1)(generator(argument))
        return [GraphInput(Record(), seed, partial(generated, seed)) for seed in split_seeds]
    else:
        records = [Record(graph=portable(argument))]
    open_graph = graph_opener()
    return [
        GraphInput(record, seed, partial(open_graph, record))
        for record in records
        for seed in seeds or [record.train_seed]
    ]


def default_inputs(seeds: Sequence[int]) -> list[GraphInput]:
    """The built-in graph, marked in its file so that no gate accepts it later."""

    def marked(seed: int) -> Graph:
        graph = generate(seed=seed)
        return replace(graph, origin=replace(graph.origin, default_graph=True))

    notice = "No graph was named, so this attacks the built-in cSBM graph."
    say("note", f"{notice} To read a pipe, add `-`.")
    return [GraphInput(Record(), seed, partial(marked, seed)) for seed in seeds or [DEFAULT_SEED]]


def graph_opener() -> Callable[[Record], Graph]:
    """Opens a record's graph. Neighbouring records usually share one, so it keeps the last."""
    load = lru_cache(maxsize=1)(load_graph)

    def open_graph(record: Record) -> Graph:
        if not record.graph:
            raise InputError(
                "A record on standard input names no graph. Pipe in `generate` or `attack`."
            )
        return load(record.graph)

    return open_graph


class ModelAndGraph(NamedTuple):
    """A checkpoint and its graph, opened."""

    trained: "TrainedModel"
    graph: Graph


@dataclass(frozen=True, eq=False)
class ModelInput:
    """One model and the graph to test it on.

    `dataset` names a graph to generate in place of the record's file.
    """

    record: Record
    dataset: str | None
    open_graph: Callable[[Record], Graph]

    def load(self) -> ModelAndGraph:
        if not self.record.checkpoint:
            raise InputError(
                "A record on standard input names no checkpoint. "
                "Add a `train` stage before this one."
            )
        trained = open_checkpoint(self.record.checkpoint, self.record.model)
        if self.dataset:
            return ModelAndGraph(trained, generate(self.dataset, seed=trained.info.split_seed))
        return ModelAndGraph(trained, self.open_graph(self.record))


def model_inputs(checkpoint: str, graph: str | None, model: str | None) -> list[ModelInput]:
    """For a CHECKPOINT with `--graph` and `--model`, which outrank what a record names."""
    if checkpoint == graph == "-":
        raise InputError(
            "Only one of CHECKPOINT and --graph can be `-`. Records after `train` name both."
        )
    if checkpoint != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. "
            "Add --graph, or pipe in `train` and use `-`."
        )
    records = read_records() if "-" in (checkpoint, graph) else [Record()]
    records = [record.without_results() for record in records]
    if checkpoint != "-":
        named = Record(checkpoint=portable(checkpoint))
        records = [record.without(["model"]) | named for record in records]
    if model:
        records = [record | Record(model=model) for record in records]
    dataset = None
    if graph is not None and graph != "-":
        dataset = dataset_name(graph)
        named = Record(graph=None if dataset else portable(graph))
        records = [record.without_attack() | named for record in records]
    open_graph = graph_opener()
    return [ModelInput(record, dataset, open_graph) for record in records]


def open_checkpoint(path: str, model: str | None = None) -> "TrainedModel":
    """torch is imported only here, so that commands on graphs alone start without it."""
    from graphrobust.training.checkpoint import load_checkpoint

    return load_checkpoint(path, model)


def victim_inputs(
    victim: str, graph: str | None, model: str | None, seeds: Sequence[int | None]
) -> list[GraphInput]:
    """`attack`'s graphs, each with a model to aim at, which its record names for `evaluate`."""
    if victim != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. "
            "Name the GRAPH that --victim was trained on."
        )
    load = lru_cache(maxsize=1)(ModelInput.load)

    def described(given: ModelInput) -> Record:
        """The files outrank what the record claimed."""
        if not given.record.is_ok:
            return given.record
        trained, clean = load(given)
        about = graph_fields(clean) | training_fields(trained.info)
        return given.record | about | Record(model=trained.model_entry().name)

    def graph_of(given: ModelInput) -> Graph:
        return load(given).graph

    def model_of(given: ModelInput) -> "TrainedModel":
        return load(given).trained

    return [
        GraphInput(described(given), seed, partial(graph_of, given), partial(model_of, given))
        for given in model_inputs(victim, None if graph == victim else graph, model)
        for seed in seeds or [given.record.train_seed]
    ]
