"""GCN's accuracy on five splits of Cora at ratio 0.2: our attacked graphs and published ones."""

import numpy as np

import graphrobust
from benchmarks.measure import print_row
from graphrobust import Graph

SPLIT_SEEDS = (15, 26, 37, 48, 59)
PUBLISHED = {"metattack": "Meta", "minmax": "MM"}


def accuracy(graph: Graph) -> float:
    """The mean of three trainings."""
    models = [graphrobust.train(graph, "gcn", seed=seed, clean_twin=False) for seed in range(3)]
    return float(np.mean([graphrobust.evaluate(model, graph).accuracy for model in models]))


def main() -> None:
    results: dict[str, list[float]] = {}
    for run, seed in enumerate(SPLIT_SEEDS):
        clean = graphrobust.generate("cora", seed=seed)
        graphs = {"clean": clean}
        for method, prefix in PUBLISHED.items():
            graphs[method] = graphrobust.attack(clean, method, ratio=0.2)
            file = f"evennet/{prefix}_cora_20_{run}.pt"
            graphs[f"{method}, published"] = graphrobust.adopt(clean, file, threat="poisoning")
        graphs["random, poisoning"] = graphrobust.attack(clean, "random", ratio=0.2)
        graphs["pgd"] = graphrobust.attack(clean, "pgd", ratio=0.2)
        graphs["random, evasion"] = graphrobust.attack(clean, "random", ratio=0.2, threat="evasion")
        for name, graph in graphs.items():
            results.setdefault(name, []).append(100 * accuracy(graph))
    shown = {
        name: f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}"
        for name, values in results.items()
    }
    print_row("None", shown["clean"], "", "")
    for method, name in (("metattack", "Metattack"), ("minmax", "MinMax")):
        print_row(name, shown[method], shown[f"{method}, published"], shown["random, poisoning"])
    print_row("PGD, evasion", shown["pgd"], "", shown["random, evasion"])


if __name__ == "__main__":
    main()
