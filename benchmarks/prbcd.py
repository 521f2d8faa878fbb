"""PRBCD on our GCN beside PyG's PRBCD on a PyG GCN with the same weights: Cora at 0.1, with the true labels."""

import time
import warnings

import numpy as np
import torch
from torch_geometric.nn.models import GCN

import graphrobust

RATIO, BLOCK_SIZE, SEEDS = 0.1, 100_000, (15, 26, 37)


def by_pyg(
    graph: graphrobust.Graph, trained: graphrobust.TrainedModel, budget: int
) -> tuple[float, float]:
    with warnings.catch_warnings(action="ignore"):
        from torch_geometric.contrib.nn import PRBCDAttack
    data, model = (
        graph.to_pyg(),
        GCN(graph.num_features, 64, 2, graph.num_classes).eval().requires_grad_(False),
    )
    for convolution, name in zip(model.convs, ("first", "second"), strict=True):
        convolution.lin.weight.copy_(trained.weights[f"{name}.linear.weight"].T)
        convolution.bias.copy_(trained.weights[f"{name}.bias"])
    test, started = torch.as_tensor(graph.split.test), time.perf_counter()
    edges, _ = PRBCDAttack(model, BLOCK_SIZE, log=False).attack(
        data.x, data.edge_index, data.y, budget, test
    )
    elapsed = time.perf_counter() - started
    return float((model(data.x, edges).argmax(1) == data.y)[test].float().mean()), elapsed


def main() -> None:
    results: dict[str, list[tuple[float, float]]] = {"graphrobust": [], "PyG": []}
    for seed in SEEDS:
        torch.manual_seed(seed)
        graph = graphrobust.generate("cora", seed=seed)
        trained, params = (
            graphrobust.train(graph, "gcn", device="cpu"),
            {"true_labels": True, "block_size": BLOCK_SIZE},
        )
        attacked = graphrobust.attack(
            graph, "prbcd", ratio=RATIO, victim=trained, params=params, device="cpu"
        )
        info = attacked.perturbation.attack
        results["graphrobust"].append(
            (graphrobust.evaluate(trained, attacked).accuracy, info.seconds)
        )
        results["PyG"].append(by_pyg(graph, trained, info.budget))
    ours, theirs = (np.mean(rows, axis=0) for rows in results.values())
    print(f"PyG         accuracy {theirs[0]:.1%}, {theirs[1]:5.1f} s")
    print(
        f"graphrobust accuracy {ours[0]:.1%}, {ours[1]:5.1f} s: {theirs[1] / ours[1]:.1f}× faster"
    )


if __name__ == "__main__":
    main()
