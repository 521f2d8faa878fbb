"""The defences on Cora beside DeepRobust: seconds an epoch, preprocessing included.

Both have 16 hidden units. Each is trained for 200 epochs, but ProGNN for 2.
"""

import contextlib
import io
import warnings
from functools import partial
from types import SimpleNamespace

import torch
from scipy import sparse

import graphrobust
from benchmarks.measure import seconds
from graphrobust import Graph
from graphrobust.attacks.reference import deeprobust

EPOCHS = {"robustgcn": 200, "gcn-svd": 200, "gcn-jaccard": 200, "prognn": 2}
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


def fit_ours(name: str, graph: Graph, epochs: int) -> None:
    params = {"hidden": 16, "epochs": epochs, "patience": epochs}
    graphrobust.train(graph, name, params=params, device="cpu")


def main() -> None:
    warnings.simplefilter("ignore")
    graph = graphrobust.generate("cora")
    for name, epochs in EPOCHS.items():
        times = []
        for fit in (fit_ours, fit_deeprobust):
            with contextlib.redirect_stdout(io.StringIO()):
                if name != "prognn":
                    fit(name, graph, 1)  # both sides import and compile
                times.append(seconds(partial(fit, name, graph, epochs)) / epochs)
        ours, theirs = times
        both = f"{ours * 1e3:8.1f} ms; DeepRobust {theirs * 1e3:8.1f} ms"
        print(f"{name:12} {both}: {theirs / ours:.1f}× faster")


if __name__ == "__main__":
    main()
