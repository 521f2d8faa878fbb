"""The defences on Cora beside DeepRobust: seconds an epoch, preprocessing included.

Both have 16 hidden units, and train for 200 epochs. ProGNN trains for 2 in DeepRobust, and in ours
for 10, or for 50 where it shrinks only every 25th.
"""

import contextlib
import io
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import torch
from scipy import sparse

import graphrobust
from benchmarks.measure import print_ratio, seconds
from graphrobust import Graph
from graphrobust.attacks.methods.deeprobust import deeprobust

NAMES = {"robustgcn": "RobustGCN", "gcn-svd": "GCN-SVD", "gcn-jaccard": "GCN-Jaccard"}
PROGNN = {
    "alpha": 5e-4,
    "beta": 1.5,
    "gamma": 1,
    "lambda_": 1e-3,
    "phi": 0,
    "lr_adj": 0.01,
    "symmetric": False,
    "lr": 0.01,
    "weight_decay": 5e-4,
    "outer_steps": 1,
    "inner_steps": 2,
    "only_gcn": False,
    "debug": False,
}


def fit_deeprobust(name: str, graph: Graph, epochs: int) -> None:
    defences = deeprobust("defense")
    shape = (graph.num_features, 16, graph.num_classes)
    x = sparse.csr_matrix(graph.x)
    adjacency = sparse.csr_matrix(graph.adjacency)
    sets = (graph.split.train, graph.split.val)
    inputs = (x, adjacency, graph.y, *sets)
    options = {"train_iters": epochs, "verbose": False}
    if name == "robustgcn":
        defences.RGCN(graph.num_nodes, *shape).fit(*inputs, **options)
    elif name == "gcn-svd":
        defences.GCNSVD(*shape).fit(*inputs, k=15, **options)
    elif name == "gcn-jaccard":
        defences.GCNJaccard(*shape).fit(*inputs, **options)
    else:
        settings = SimpleNamespace(**PROGNN, epochs=epochs)
        dense = map(torch.tensor, (x.toarray(), adjacency.toarray(), graph.y))
        defences.ProGNN(defences.GCN(*shape, device="cpu"), settings, "cpu").fit(*dense, *sets)


def fit_ours(name: str, graph: Graph, epochs: int, **params: int) -> None:
    params |= {"hidden": 16, "epochs": epochs, "patience": epochs}
    graphrobust.train(graph, name, params=params, device="cpu")


def epoch_seconds(fit: Callable[[int], None], epochs: int, warm_up: bool = True) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        if warm_up:
            fit(1)  # imports and compiles
        return seconds(partial(fit, epochs)) / epochs


def main() -> None:
    warnings.simplefilter("ignore")
    graph = graphrobust.generate("cora")
    for name, shown in NAMES.items():
        ours = epoch_seconds(partial(fit_ours, name, graph), 200)
        theirs = epoch_seconds(partial(fit_deeprobust, name, graph), 200)
        print_ratio(f"{shown}, an epoch", ours, theirs, "DeepRobust")
    theirs = epoch_seconds(partial(fit_deeprobust, "prognn", graph), 2, warm_up=False)
    exact = epoch_seconds(partial(fit_ours, "prognn", graph), 10)
    print_ratio("ProGNN, an epoch", exact, theirs, "DeepRobust")
    inexact = epoch_seconds(partial(fit_ours, "prognn", graph, shrink_every=25), 50)
    print_ratio("ProGNN with `shrink_every=25`, an approximation", inexact, theirs, "DeepRobust")


if __name__ == "__main__":
    main()
