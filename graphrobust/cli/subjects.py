"""The CHECKPOINT argument with `--graph`: which model is to be tested on which graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from graphrobust.cli.sources import Source, graph_opener
from graphrobust.cli.stream import read_records
from graphrobust.data.datasets import dataset_name
from graphrobust.data.generation import generate
from graphrobust.experiments.records import (
    ATTACK_KEYS,
    EVALUATION_KEYS,
    Row,
    graph_fields,
    training_fields,
    without,
)
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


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
