"""ProGNN's approximation beside the exact one, on a poisoned part of Cora that is small enough."""

import numpy as np
import torch
from scipy.sparse.csgraph import breadth_first_order
from torch_geometric.data import Data
from torch_geometric.utils import to_scipy_sparse_matrix

import graphrobust
from benchmarks.measure import print_row

SEEDS = (15, 26, 37)
NODES = 600


def part_of_cora() -> Data:
    """The nodes nearest to the first."""
    whole = graphrobust.generate("cora").to_pyg()
    order, _ = breadth_first_order(to_scipy_sparse_matrix(whole.edge_index).tocsr(), 0)
    part = whole.subgraph(torch.as_tensor(order[:NODES]).long())
    return Data(x=part.x, edge_index=part.edge_index, y=part.y)


def main() -> None:
    part = part_of_cora()
    clean = [graphrobust.generate(part, seed=seed) for seed in SEEDS]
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
        distance = np.mean(
            [np.linalg.norm(own - true) / np.linalg.norm(true) for own, true in pairs]
        )
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        print_row(every, each, f"{distance:.1%}")


if __name__ == "__main__":
    main()
