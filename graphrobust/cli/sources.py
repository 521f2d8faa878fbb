"""The GRAPH argument: `-`, a dataset's name or a graph file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from graphrobust.cli.output import say
from graphrobust.cli.stream import read_records
from graphrobust.data.datasets import dataset_name
from graphrobust.data.generation import generate, generator
from graphrobust.data.graph_file import load_graph
from graphrobust.experiments.records import EVALUATION_KEYS, Row, without
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import portable
from graphrobust.support.params import DEFAULT_SEED

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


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
