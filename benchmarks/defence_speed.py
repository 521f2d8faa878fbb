"""The defences on Cora beside DeepRobust, both with 16 hidden units: seconds an epoch, preprocessing included.

Each is trained for 200 epochs, but ProGNN for 2.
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


def fit_deeprobust(name: str, graph: Graph, epochs: int) -> None:
    defences, shape = deeprobust("defense"), (graph.num_features, 16, graph.num_classes)
    x, adjacency = sparse.csr_matrix(graph.x), sparse.csr_matrix(graph.adjacency)
    rest = (graph.y, graph.split.train, graph.split.val)
    if name == "robustgcn":
        defences.RGCN(graph.num_nodes, *shape).fit(
            x, adjacency, *rest, train_iters=epochs, verbose=False
        )
    elif name == "gcn-svd":
        defences.GCNSVD(*shape).fit(x, adjacency, *rest, k=15, train_iters=epochs, verbose=False)
    elif name == "gcn-jaccard":
        defences.GCNJaccard(*shape).fit(x, adjacency, *rest, train_iters=epochs, verbose=False)
    else:
        settings = SimpleNamespace(
            alpha=5e-4, beta=1.5, gamma=1, lambda_=1e-3, phi=0, lr_adj=0.01, symmetric=False, lr=0.01,
            weight_decay=5e-4, epochs=epochs, outer_steps=1, inner_steps=2, only_gcn=False, debug=False,
        )  # fmt: skip
        dense = map(torch.tensor, (x.toarray(), adjacency.toarray(), graph.y))
        defences.ProGNN(defences.GCN(*shape, device="cpu"), settings, "cpu").fit(*dense, *rest[1:])


def fit_ours(name: str, graph: Graph, epochs: int) -> None:
    graphrobust.train(
        graph, name, params={"hidden": 16, "epochs": epochs, "patience": epochs}, device="cpu"
    )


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
        print(
            f"{name:12} {ours * 1e3:8.1f} ms; DeepRobust {theirs * 1e3:8.1f} ms: {theirs / ours:.1f}× faster"
        )


if __name__ == "__main__":
    main()
