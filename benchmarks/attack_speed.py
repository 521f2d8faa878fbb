"""Metattack and MinMax on Cora at ratio 0.2, beside DeepRobust.

Ours are whole runs, the surrogate's training included. DeepRobust gets sparse features, its faster
form, and is timed over a few steps only, after a first one that is not counted.
"""

import argparse
import contextlib
import io
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse

import graphrobust
from graphrobust.attacks.reference import deeprobust, fitted_surrogate
from graphrobust.attacks.task import AttackTask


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
        return step_seconds(minmax, "projection", run, steps=7)
    meta = attacks.Metattack(model, nnodes=graph.num_nodes, lambda_=0, device=device).to(device)
    others = np.setdiff1d(task.nodes, train)
    run = partial(meta.attack, x, adjacency, graph.y, train, others, 9, ll_constraint=False)
    return step_seconds(meta, "get_adj_score", run, steps=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    graph = graphrobust.generate("cora")
    print(f"{device}, {torch.get_num_threads()} threads")
    for method in ("metattack", "minmax"):
        graphrobust.attack(graph, method, ratio=0.001, device=device)  # compiles the kernels
        info = graphrobust.attack(graph, method, ratio=0.2, device=device).perturbation.attack
        steps = info.params.get("steps", info.budget)
        task = AttackTask(graph, info.budget, "poisoning", np.arange(graph.num_nodes), 15)
        ours = info.seconds / steps
        theirs = deeprobust_step(method, task, device)
        print(
            f"{method:9} {steps} steps in {info.seconds:.1f} s, {ours * 1e3:.1f} ms each; "
            f"DeepRobust {theirs:.2f} s each: {theirs / ours:.0f}× faster"
        )


if __name__ == "__main__":
    main()
