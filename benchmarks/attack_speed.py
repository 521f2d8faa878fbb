"""Metattack and MinMax at ratio 0.2, beside DeepRobust.

Ours are whole runs, the surrogate's training included. DeepRobust gets sparse features, its faster
form, and is timed over a few steps only, after a first one that is not counted.
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

import graphrobust
from benchmarks.measure import print_ratio
from graphrobust import Graph
from graphrobust.attacks.methods.deeprobust import deeprobust, fitted_surrogate
from graphrobust.attacks.task import AttackTask

RATIO = 0.2
WORK = (
    ("metattack", "cora", "Metattack on Cora, a flip"),
    ("metattack", "citeseer", "Metattack on Citeseer, a flip"),
    ("minmax", "cora", "MinMax on Cora, a step"),
)


def step_seconds(attacker: Any, once_a_step: str, run: Callable[[], None], steps: int) -> float:
    """The median time between calls of a method, ending the attack after `steps` of them."""
    calls = []
    original = getattr(attacker, once_a_step)

    def noted(*arguments: Any) -> Any:
        calls.append(time.perf_counter())
        if len(calls) > steps:
            raise StopIteration
        return original(*arguments)

    setattr(attacker, once_a_step, noted)
    quiet = io.StringIO()
    with (
        contextlib.suppress(StopIteration),
        contextlib.redirect_stdout(quiet),
        contextlib.redirect_stderr(quiet),
    ):
        run()
    return statistics.median(later - earlier for earlier, later in pairwise(calls))


def deeprobust_step(method: str, task: AttackTask, device: str) -> float:
    graph = task.graph
    attacks = deeprobust("global_attack")
    model = fitted_surrogate(task, device, linear=method == "metattack")
    x = sparse.csr_matrix(graph.x)
    adjacency = sparse.csr_matrix(graph.adjacency)
    train = graph.split.train
    if method == "minmax":
        minmax = attacks.MinMax(model, nnodes=graph.num_nodes, device=device).to(device)
        run = partial(minmax.attack, x, adjacency.toarray(), graph.y, train, task.budget)
        return step_seconds(minmax, "projection", run, steps=5)
    meta = attacks.Metattack(model, nnodes=graph.num_nodes, lambda_=0, device=device).to(device)
    others = np.setdiff1d(task.nodes, train)
    run = partial(meta.attack, x, adjacency, graph.y, train, others, 9, ll_constraint=False)
    return step_seconds(meta, "get_adj_score", run, steps=2)


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def our_run(graph: Graph, method: str, device: str) -> tuple[float, int]:
    """Its seconds and its steps."""
    graphrobust.attack(graph, method, ratio=0.001, device=device)  # compiles the kernels
    info = graphrobust.attack(graph, method, ratio=RATIO, device=device).perturbation.attack
    return info.seconds, info.params.get("steps", info.budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for method, dataset, work in WORK:
        graph = graphrobust.generate(dataset)
        seconds, steps = our_run(graph, method, device)
        if (method, dataset) == ("metattack", "cora"):
            with busy_core():
                disturbed, _ = our_run(graph, method, device)
            print_ratio("Metattack on Cora, whole", seconds, disturbed, "With one core kept busy")
        budget = int(RATIO * graph.num_edges)
        task = AttackTask(graph, budget, "poisoning", np.arange(graph.num_nodes), 15)
        theirs = deeprobust_step(method, task, device)
        print_ratio(f"{work} of {steps:,}", seconds / steps, theirs, "DeepRobust")


if __name__ == "__main__":
    main()
