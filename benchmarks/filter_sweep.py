"""A fixed filter's filtered homophily across cSBM graphs, with and without its odd terms."""

import numpy as np

import graphrobust
from benchmarks.measure import print_row
from graphrobust.analysis.filter_spectra import filtered_homophily, propagation
from graphrobust.models.polynomial import PolynomialModel

PHIS = (-0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75)
SEEDS = (15, 26, 37, 48, 59)


def draw_graphs(phi: float) -> list[graphrobust.Graph]:
    return [graphrobust.generate(nodes=3000, degree=5, phi=phi, seed=seed) for seed in SEEDS]


def mean_homophily(graphs: list[graphrobust.Graph], weights: np.ndarray) -> float:
    found = [filtered_homophily(propagation(graph.adjacency), weights, graph.y) for graph in graphs]
    return float(np.mean(found))


def main() -> None:
    full = np.array(PolynomialModel.initial_coefficients(order=10, alpha=0.1))
    even = full * (np.arange(len(full)) % 2 == 0)
    graphs = {phi: draw_graphs(phi) for phi in PHIS}
    print("φ:", *PHIS, "and the deviation")
    for name, weights in (("All terms", full), ("Even terms", even)):
        means = [mean_homophily(graphs[phi], weights) for phi in PHIS]
        print_row(name, *(f"{value:z.3f}" for value in (*means, np.std(means))))


if __name__ == "__main__":
    main()
