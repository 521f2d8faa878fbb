"""The filtered homophily of one fixed filter across cSBM graphs, with and without its odd terms."""

import numpy as np

import graphrobust
from graphrobust.analysis.spectrum import filtered_homophily, propagation
from graphrobust.models.polynomial import PolynomialModel

PHIS, SEEDS = (-0.75, -0.5, -0.25, 0, 0.25, 0.5, 0.75), (15, 26, 37, 48, 59)


def main() -> None:
    full = np.array(PolynomialModel.initial_coefficients(order=10, alpha=0.1))
    graphs = [
        [graphrobust.generate(nodes=3000, degree=5, phi=phi, seed=seed) for seed in SEEDS]
        for phi in PHIS
    ]
    print("φ   ", *(f"{phi:6}" for phi in PHIS))
    for name, weights in (("full", full), ("even", full * (np.arange(len(full)) % 2 == 0))):
        means = [
            np.mean([filtered_homophily(propagation(g.adjacency), weights, g.y) for g in own])
            for own in graphs
        ]
        print(name, *(f"{mean:6.3f}" for mean in means), f" deviation {np.std(means):.3f}")


if __name__ == "__main__":
    main()
