"""PRBCD on our GCN beside PyG's PRBCD on a PyG GCN with the same weights.

Cora at ratio 0.1, with the true labels. Ours runs at PyG's 125 steps, and at its own default.
"""

import time
import warnings

import numpy as np
import torch
from torch_geometric.nn.models import GCN

import graphrobust
from benchmarks.measure import print_row
from graphrobust import Graph, TrainedModel
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.allowed_changes import budget_of

RATIO = 0.1
BLOCK_SIZE = 100_000
SEEDS = (15, 26, 37)
PYG_STEPS = 125
OUR_STEPS = (PYG_STEPS, ATTACKS.builtin["prbcd"].resolve()["steps"])


def by_pyg(graph: Graph, trained: TrainedModel, steps: int = PYG_STEPS) -> tuple[float, float]:
    """The accuracy that the attack leaves, and its seconds."""
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.contrib.nn import PRBCDAttack
    model = GCN(graph.num_features, 64, 2, graph.num_classes).eval().requires_grad_(False)
    for convolution, name in zip(model.convs, ("first", "second"), strict=True):
        convolution.lin.weight.copy_(trained.weights[f"{name}.linear.weight"].T)
        convolution.bias.copy_(trained.weights[f"{name}.bias"])
    data = graph.to_pyg()
    test = torch.as_tensor(graph.split.test)
    attacker = PRBCDAttack(model, BLOCK_SIZE, epochs=steps, log=False)
    started = time.perf_counter()
    edges, _ = attacker.attack(data.x, data.edge_index, data.y, budget_of(RATIO, graph), test)
    elapsed = time.perf_counter() - started
    right = model(data.x, edges).argmax(1) == data.y
    return float(right[test].float().mean()), elapsed


def by_us(graph: Graph, trained: TrainedModel, steps: int) -> tuple[float, float]:
    params = {"true_labels": True, "block_size": BLOCK_SIZE, "steps": steps}
    attacked = graphrobust.attack(
        graph, "prbcd", ratio=RATIO, victim=trained, params=params, device="cpu"
    )
    return graphrobust.evaluate(trained, attacked).accuracy, attacked.perturbation.attack.seconds


def main() -> None:
    theirs = []
    ours: dict[int, list[tuple[float, float]]] = {steps: [] for steps in OUR_STEPS}
    for seed in SEEDS:
        torch.manual_seed(seed)
        graph = graphrobust.generate("cora", seed=seed)
        trained = graphrobust.train(graph, "gcn", device="cpu")
        theirs.append(by_pyg(graph, trained))
        for steps, runs in ours.items():
            runs.append(by_us(graph, trained, steps))
    their_accuracy, their_seconds = np.mean(theirs, axis=0)
    print_row("PyG", PYG_STEPS, f"{their_seconds:.1f}", f"{100 * their_accuracy:.1f}")
    for steps, runs in ours.items():
        accuracy, seconds = np.mean(runs, axis=0)
        speed = f"{seconds:.1f} (**{their_seconds / seconds:.1f}×**)"
        print_row("graphrobust", steps, speed, f"{100 * accuracy:.1f}")


if __name__ == "__main__":
    main()
