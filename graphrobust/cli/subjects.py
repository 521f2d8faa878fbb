"""The CHECKPOINT argument with `--graph`: which model is to be tested on which graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from graphrobust.cli.sources import Source, graph_opener
from graphrobust.cli.stream import read_records
from graphrobust.data.datasets import dataset_name
from graphrobust.data.generation import generate
from graphrobust.experiments.records import (
    ATTACK_KEYS,
    EVALUATION_KEYS,
    Record,
    graph_fields,
    training_fields,
    without,
)
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


@dataclass(frozen=True, eq=False)
class Subject:
    """`dataset` names a graph to generate in place of the record's file."""

    record: Record
    dataset: str | None
    open_graph: Callable[[Record], Graph]

    def load(self) -> tuple["TrainedModel", Graph, Record]:
        """The record is filled in from the files, which outrank what it claimed."""
        from graphrobust.training.checkpoint import load_checkpoint

        if not self.record.get("checkpoint"):
            raise InputError(
                "A record on standard input names no checkpoint. Add a `train` stage before this one."
            )
        trained = load_checkpoint(self.record["checkpoint"], self.record.get("model"))
        graph = (
            generate(self.dataset, seed=trained.info.split_seed)
            if self.dataset
            else self.open_graph(self.record)
        )
        return (
            trained,
            graph,
            self.record
            | graph_fields(graph, trained)
            | training_fields(trained.info)
            | {"model": trained.model_entry().name},
        )


def subjects(checkpoint: str, graph: str | None, model: str | None) -> list[Subject]:
    if checkpoint == graph == "-":
        raise InputError(
            "Only one of CHECKPOINT and --graph can be `-`. Records after `train` name both."
        )
    if checkpoint != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. Add --graph, or pipe in `train` and use `-`."
        )
    records = read_records() if "-" in (checkpoint, graph) else [{}]
    if checkpoint != "-":
        records = [
            without(record, ("model",)) | {"checkpoint": portable(checkpoint)} for record in records
        ]
    if model:
        records = [record | {"model": model} for record in records]
    dataset = None
    if graph is not None and graph != "-":
        dataset = dataset_name(graph)
        records = [
            without(r, ATTACK_KEYS) | {"graph": None if dataset else portable(graph)}
            for r in records
        ]
    open_graph = graph_opener()
    return [Subject(without(record, EVALUATION_KEYS), dataset, open_graph) for record in records]


def victim_sources(
    victim: str, graph: str | None, model: str | None, seeds: Sequence[int | None]
) -> list[Source]:
    """`attack`'s sources, each with a model to aim at. Their records name it, so `evaluate` can follow."""
    if victim != "-" and graph is None:
        raise InputError(
            "A checkpoint file does not hold its graph. Name the GRAPH that --victim was trained on."
        )
    load = lru_cache(maxsize=1)(Subject.load)
    return [
        Source(
            load(subject)[2] if subject.record.get("status", "ok") == "ok" else subject.record,
            seed,
            partial(lambda chosen: load(chosen)[1], subject),
            partial(lambda chosen: load(chosen)[0], subject),
        )
        for subject in subjects(victim, None if graph == victim else graph, model)
        for seed in seeds or [subject.record.get("train_seed")]
    ]
