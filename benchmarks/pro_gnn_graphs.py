"""The defences on Cora with Pro-GNN's split and Metattack graphs, beside that paper's figures."""

from statistics import fmean

import graphrobust
from benchmarks.measure import print_row
from graphrobust import Graph

RATIOS = (0.1, 0.25)
SEEDS = (15, 26, 37, 48, 59)
PROGNN_SEEDS = SEEDS[:3]
# Jin et al. (KDD 2020), at second hand: on the clean graph, and at each ratio.
PUBLISHED = {
    "gcn": (83.5, 70.4, 47.5),
    "gat": (84.0, 75.6, 54.8),
    "robustgcn": (83.1, 72.2, 50.5),
    "gcn-jaccard": (82.1, 75.2, 60.8),
    "gcn-svd": (80.6, 71.5, 52.1),
    "prognn": (83.0, 79.0, 69.7),
}


def accuracy(graph: Graph, model: str) -> float:
    is_slow = model == "prognn"
    params = {"hidden": 16} | ({"shrink_every": 25} if is_slow else {})
    trained = (
        graphrobust.train(graph, model, params=params, seed=seed, clean_twin=False)
        for seed in (PROGNN_SEEDS if is_slow else SEEDS)
    )
    return 100 * fmean(graphrobust.evaluate(each, graph).accuracy for each in trained)


def main() -> None:
    clean = graphrobust.generate("cora", split="pro-gnn/cora_prognn_splits.json")
    files = [f"pro-gnn/cora_meta_adj_{ratio}.npz" for ratio in RATIOS]
    graphs = [clean, *(graphrobust.adopt(clean, file, threat="poisoning") for file in files)]
    for model, figures in PUBLISHED.items():
        pairs = zip(graphs, figures, strict=True)
        print_row(model, *(f"{accuracy(graph, model):.1f} ({theirs})" for graph, theirs in pairs))


if __name__ == "__main__":
    main()
