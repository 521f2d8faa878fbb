"""ProGNN's approximation beside the exact one, on a poisoned cSBM graph that is small enough."""

import numpy as np

import graphrobust

SEEDS = (15, 26, 37)


def main() -> None:
    clean = [graphrobust.generate(nodes=400, features=64, phi=0.4, seed=seed) for seed in SEEDS]
    graphs = [graphrobust.attack(graph, "metattack", ratio=0.2) for graph in clean]
    exact: list[np.ndarray] = []
    for every in (1, 10, 25):
        accuracies, structures = [], []
        for graph in graphs:
            params = {"shrink_every": every}
            trained = graphrobust.train(graph, "prognn", params=params, clean_twin=False)
            accuracies.append(100 * graphrobust.evaluate(trained, graph).accuracy)
            structures.append(trained.weights["structure"].numpy())
        exact = exact or structures
        pairs = zip(structures, exact, strict=True)
        distances = [np.linalg.norm(own - true) / np.linalg.norm(true) for own, true in pairs]
        print(
            f"every {every:2}: accuracy {np.round(accuracies, 1)}, S off {np.round(distances, 3)}"
        )


if __name__ == "__main__":
    main()
