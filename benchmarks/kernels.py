"""Each compiled path that has a twin in torch, switched on and off in turn: `kernels [PATH…]`.

A gain is the time without the path over the time with it, each the least of several rounds. It is
measured on the path's own operation, and on the epoch or step that it serves on Cora: by CPU time
on one thread, and by the clock on torch's default threads, which needs an idle machine.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

import graphrobust
from benchmarks.measure import duration, print_row
from graphrobust import Graph, TrainedModel
from graphrobust.attacks.gradient import pair_gradient
from graphrobust.attacks.gradient.pair_gradient import PairGradient
from graphrobust.compute import dense, sparse, sparse_kernels
from graphrobust.compute.sparse import Pattern, SparseMatrix
from graphrobust.models import MODELS, polynomial
from graphrobust.training.trainer import Trainer

EPOCHS = 5
REPLAYED_CALLS = 40

Clock = Callable[[], float]
Work = Callable[[Clock], float]  # does some work, and gives the seconds of one epoch or step
Place = tuple[Any, str]  # a module or class, and the name of a function in it


class CompiledPath(NamedTuple):
    """A compiled path, its `operation`, the `work` that it serves, and what stands in for it."""

    title: str
    operation: Place
    work_title: str
    work: Work
    twins: dict[Place, Any]


@cache
def cora() -> Graph:
    return graphrobust.generate("cora")


@cache
def trainer(model: str) -> Trainer:
    params = MODELS[model].resolve()
    built = MODELS[model].build(params, cora().num_features, cora().num_classes)
    return Trainer(built, cora(), params, torch.device("cpu"))


@cache
def trained(model: str) -> TrainedModel:
    return graphrobust.train(cora(), model, params={"epochs": 30}, device="cpu")


@contextmanager
def watching(place: Place, note: Callable[..., None]) -> Iterator[None]:
    """`note` gets the positional arguments of each call first."""
    function = getattr(*place)

    def noted(*arguments: Any, **named: Any) -> Any:
        note(*arguments)
        return function(*arguments, **named)

    with patch.object(*place, noted):
        yield


def epoch(model: str) -> Work:
    def work(clock: Clock) -> float:
        started = clock()
        for _ in range(EPOCHS):
            trainer(model).epoch()
        return (clock() - started) / EPOCHS

    return work


def step(method: str, victim: str | None, each_step: Place, **options: Any) -> Work:
    """The mean time between two calls of `each_step`, which leaves out the attack's set-up."""

    def work(clock: Clock) -> float:
        aimed_at, times = trained(victim) if victim else None, []
        with watching(each_step, lambda *_: times.append(clock())):
            graphrobust.attack(cora(), method, victim=aimed_at, device="cpu", **options)
        return (times[-1] - times[0]) / (len(times) - 1)

    return work


def own_operation(path: CompiledPath) -> Work:
    """The last calls that the path's work makes to its operation, again and alone."""
    calls = []
    with watching(path.operation, lambda *arguments: calls.append(arguments)):
        path.work(time.perf_counter)

    @torch.no_grad()
    def work(clock: Clock) -> float:
        started = clock()
        for arguments in calls[-REPLAYED_CALLS:]:
            getattr(*path.operation)(*arguments)
        return clock() - started

    return work


def gathered(function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """A function of a pattern and two tensors, with the arguments of a compiled loop."""

    def twin(*arrays: Any) -> Any:
        indptr, indices, left, right = map(torch.from_numpy, arrays)
        return function(Pattern(indptr, indices, len(right)), left, right).numpy()

    return twin


@gathered
def gathered_products(pattern: Pattern, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return sparse.row_products(left, pattern.rows, right, pattern.indices)


def series_by_torch(operator: SparseMatrix, *rest: Any, series: Any = polynomial._series) -> Any:
    return series(SimpleNamespace(arrays=None, multiply=operator.multiply), *rest)


SEARCH, FROM_PAIRS = (PairGradient, "search"), (SparseMatrix, "from_pairs")
METATTACK = "A step of Metattack", step("metattack", None, SEARCH, ratio=0.002)
PGD = "A step of PGD on GCN", step("pgd", "gcn", SEARCH, ratio=0.2, params={"steps": 15})
PRBCD = "A step of PRBCD on GAT", step("prbcd", "gat", FROM_PAIRS, ratio=0.1, params={"steps": 5})
PATHS = {
    "distances": CompiledPath(
        "Distances along edges",
        (sparse_kernels, "entry_distances"),
        "An epoch of SoftMedian",
        epoch("soft-median"),
        {(sparse_kernels, "entry_distances"): gathered(sparse.gathered_distances)},
    ),
    "pairs": CompiledPath(
        "Picking pairs from a gradient",
        (PairGradient, "at"),
        *PGD,
        {(pair_gradient, "ON_CPU"): pair_gradient.ON_ANY_DEVICE},
    ),
    "entries": CompiledPath(
        "The gradient for a sparse matrix's entries",
        (Pattern, "products"),
        *PRBCD,
        {
            (sparse_kernels, "entry_products"): gathered_products,
            (sparse_kernels, "short_entry_products"): gathered_products,
        },
    ),
    "series": CompiledPath(
        "A polynomial filter",
        (polynomial, "_series"),
        "An epoch of EvenNet",
        epoch("evennet"),
        {(polynomial, "_series"): series_by_torch},
    ),
    "ceilings": CompiledPath(
        "Ceilings on a gradient's rows",
        (pair_gradient.MixedRows, "bound"),
        *METATTACK,
        {
            (pair_gradient, "_maxima_loop"): lambda table: torch.from_numpy(table).amax(0).numpy(),
            (pair_gradient, "_shares_loop"): lambda table, inverse: (
                (torch.from_numpy(table).clamp_min(0) * torch.from_numpy(inverse)).amax(1).numpy()
            ),
        },
    ),
    "dense": CompiledPath(
        "Thin dense products",
        (dense, "times"),
        "An epoch of GCN",
        epoch("gcn"),
        {(dense, "_suits_loops"): lambda *_: False, (dense, "_MOST_COMPILED"): 0},
    ),
}


def on_and_off(path: CompiledPath, work: Work, clock: Clock, rounds: int) -> tuple[float, float]:
    """The least seconds with the path, and without it."""
    on, off = [], []
    for _ in range(rounds):
        on.append(work(clock))
        with ExitStack() as stack:
            for place, twin in path.twins.items():
                stack.enter_context(patch.object(*place, twin))
            off.append(work(clock))
    return min(on), min(off)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=PATHS, help=", ".join(PATHS))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    default_threads = torch.get_num_threads()
    for path in (PATHS[name] for name in arguments.paths):
        torch.set_num_threads(1)
        operation = own_operation(path)  # which also compiles the loops
        times = [
            on_and_off(path, work, time.process_time, arguments.rounds)
            for work in (operation, path.work)
        ]
        torch.set_num_threads(default_threads)
        times.append(on_and_off(path, path.work, time.perf_counter, arguments.rounds))
        alone, *served = (f"{off / on:.2f}×" for on, off in times)
        print_row(path.title, alone, path.work_title, duration(times[1][0]), *served)


if __name__ == "__main__":
    main()
