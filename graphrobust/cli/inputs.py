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
from graphrobust.verdicts.records import (
    ATTACK_KEYS,
    EVALUATION_KEYS,
    Row,
    graph_fields,
    training_fields,
    without,
)

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

# MERGED: Records on standard input. The whole stream is checked before any of it is used.
MAX_LINE_BYTES = 2**20

_COUNTS = ("record_version", "index", "total")


def read_records() -> list[Row]:
    """Every record, provided that none is missing. Whole streams may be joined, as by `cat`."""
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
    seen = Counter((record["total"], record["index"]) for record in records)
    for total in {total for total, _ in seen}:
        counts = [count for (of, _), count in seen.items() if of == total]
        if sum(counts) < total * max(counts):
            raise InputError(
                f"Standard input ended after {sum(counts)} of {total * max(counts)} records. "
                "An earlier stage stopped, or lines were lost; run it again."
            )
    return records


def _parse(line: bytes, number: int) -> Row:
    def no_record(problem: str) -> InputError:
        return InputError(
            f"Line {number} of standard input is not a record ({problem}). "
            "Pipe in the JSON lines of another graphrobust command."
        )

    try:
        record: Row = parse_record(line.decode("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise no_record(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None
    if absent := [key for key in (*_COUNTS, "status") if key not in record]:
        raise no_record(f"{absent[0]} is missing")
    if min(record[key] for key in _COUNTS) < 1 or record["index"] > record["total"]:
        raise no_record("its version, index or total is out of range")
    if record["record_version"] > RECORD_VERSION:
        raise InputError(
            f"Line {number} of standard input is from a newer graphrobust. Upgrade this one."
        )
    return record


# MERGED: The GRAPH argument: `-`, a dataset's name or a graph file.
@dataclass(frozen=True)
class Source:
    """One graph and seed to work on. A `seed` of None leaves the graph's own."""

    record: Row
    seed: int | None
    load: Callable[[], Graph]
    victim: Callable[[], "TrainedModel | None"] = lambda: None


def graph_sources(argument: str, seeds: Sequence[int | None]) -> list[Source]:
    """A name is generated anew for each seed, as `generate --seed` would do."""
    if argument == "-":
        records = [without(record, EVALUATION_KEYS) for record in read_records()]
    elif dataset_name(argument):
        split_seeds = [DEFAULT_SEED if seed is None else seed for seed in seeds or [None]]
        generated = lru_cache(maxsize=1)(generator(argument))
        return [Source({}, seed, partial(generated, seed)) for seed in split_seeds]
    else:
        records = [{"graph": portable(argument)}]
    open_graph = graph_opener()
    return [
        Source(record, seed, partial(open_graph, record))
        for record in records
        for seed in seeds or [record.get("train_seed")]
    ]


def default_sources(seeds: Sequence[int]) -> list[Source]:
    """The built-in graph, marked in its file so that no gate accepts it later."""

    def marked(seed: int) -> Graph:
        graph = generate(seed=seed)
        return replace(graph, origin=replace(graph.origin, default_graph=True))

    notice = "No graph was named, so this attacks the built-in cSBM graph."
    say("note", f"{notice} To read a pipe, add `-`.")
    return [Source({}, seed, partial(marked, seed)) for seed in seeds or [DEFAULT_SEED]]


def graph_opener() -> Callable[[Row], Graph]:
    """Opens a record's graph. Neighbouring records usually share one, so it keeps the last."""
    load = lru_cache(maxsize=1)(load_graph)

    def open_graph(record: Row) -> Graph:
        if not record.get("graph"):
            raise InputError(
                "A record on standard input names no graph. Pipe in `generate` or `attack`."
            )
        return load(record["graph"])

    return open_graph


# MERGED: The CHECKPOINT argument with `--graph`: which model is to be tested on which graph.
class Loaded(NamedTuple):
    trained: "TrainedModel"
    graph: Graph


@dataclass(frozen=True, eq=False)
class Subject:
    """`dataset` names a graph to generate in place of the record's file."""

    record: Row
    dataset: str | None
    open_graph: Callable[[Row], Graph]

    def load(self) -> Loaded:
        from graphrobust.training.checkpoint import load_checkpoint

        if not self.record.get("checkpoint"):
            raise InputError(
                "A record on standard input names no checkpoint. "
                "Add a `train` stage before this one."
            )
        trained = load_checkpoint(self.record["checkpoint"], self.record.get("model"))
        if self.dataset:
            return Loaded(trained, generate(self.dataset, seed=trained.info.split_seed))
        return Loaded(trained, self.open_graph(self.record))


def subjects(checkpoint: str, graph: str | None, model: str | None) -> list[Subject]:
    if checkpoint == graph == "-":
        raise InputError(
            "Only one of CHECKPOINT and --graph can be `-`. Records after `train` name both."
        )
    if checkpoint != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. "
            "Add --graph, or pipe in `train` and use `-`."
        )
    dataset = None
    outdated = [*EVALUATION_KEYS]
    named: dict[str, str | None] = {"model": model} if model else {}
    if checkpoint != "-":
        outdated.append("model")
        named["checkpoint"] = portable(checkpoint)
    if graph is not None and graph != "-":
        dataset = dataset_name(graph)
        outdated += ATTACK_KEYS
        named["graph"] = None if dataset else portable(graph)
    records = read_records() if "-" in (checkpoint, graph) else [{}]
    open_graph = graph_opener()
    return [Subject(without(each, outdated) | named, dataset, open_graph) for each in records]


def victim_sources(
    victim: str, graph: str | None, model: str | None, seeds: Sequence[int | None]
) -> list[Source]:
    """`attack`'s sources, each with a model to aim at, which its record names for `evaluate`."""
    if victim != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. "
            "Name the GRAPH that --victim was trained on."
        )
    load = lru_cache(maxsize=1)(Subject.load)

    def described(subject: Subject) -> Row:
        """The files outrank what the record claimed."""
        if subject.record.get("status", "ok") != "ok":
            return subject.record
        trained, clean = load(subject)
        about = {**graph_fields(clean), **training_fields(trained.info)}
        return {**subject.record, **about, "model": trained.model_entry().name}

    def graph_of(subject: Subject) -> Graph:
        return load(subject).graph

    def model_of(subject: Subject) -> "TrainedModel":
        return load(subject).trained

    return [
        Source(described(subject), seed, partial(graph_of, subject), partial(model_of, subject))
        for subject in subjects(victim, None if graph == victim else graph, model)
        for seed in seeds or [subject.record.get("train_seed")]
    ]
