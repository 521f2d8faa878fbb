"""The search under threat models, beside Nettack and PRBCD, with the true labels at seed 15.

    python -m benchmarks.search_threats [targets] [constraints] [scale]

The first two are on Cora, and `scale` on 100,000 nodes. Times are CPU seconds.
"""

import sys
import time
from typing import Any

import torch
from torch_geometric.nn.models import GraphSAGE

import graphrobust
from graphrobust import Graph, TrainedModel


def graphsage(graph: Graph) -> TrainedModel:
    """PyG's own, as it is."""
    params = {"hidden_channels": 64, "num_layers": 2, "dropout": 0.5}
    return graphrobust.train(graph, GraphSAGE, params=params)


def attacked(graph: Graph, trained: TrainedModel, method: str, **words: Any) -> str:
    """The accuracy that is left: of the targets, if there are any."""
    aim: dict[str, Any] = {} if method == "nettack" else {"victim": trained}
    started = time.process_time()
    result = graphrobust.attack(
        graph, method, threat="evasion", params={"true_labels": True}, **aim, **words
    )
    elapsed = time.process_time() - started
    scored = graphrobust.evaluate(trained, result)
    accuracy = scored.target_accuracy if "target_nodes" in words else scored.accuracy
    return f"{method} {accuracy:.1%} in {elapsed:.1f} s"


def compare(title: str, graph: Graph, trained: TrainedModel, rival: str, **words: Any) -> None:
    outcomes = [attacked(graph, trained, method, **words) for method in (rival, "search")]
    print(f"{title:36}", "; ".join(outcomes), flush=True)


def targets() -> None:
    """Pro-GNN's targets: the test nodes of degree above 10."""
    graph = graphrobust.generate("cora", seed=15)
    for name in ("gcn", "evennet", "gnnguard", "graphsage"):
        trained = graphsage(graph) if name == "graphsage" else graphrobust.train(graph, name)
        for flips in (1, 3, 5) if name == "gcn" else (3,):
            words = {"target_nodes": "pro-gnn", "flips_per_target": flips}
            compare(f"{name}, {flips} a target", graph, trained, "nettack", **words)


def constraints() -> None:
    graph = graphrobust.generate("cora", seed=15)
    trained = graphrobust.train(graph, "gcn")
    own = graph.split.test[::40]
    cases: dict[str, dict[str, Any]] = {
        "half of each degree": {"ratio": 0.1, "local_budget": 0.5},
        "removals, least degree 1": {"ratio": 0.1, "flips": "remove", "min_degree": 1},
        "50 nodes, 5 flips each": {"controlled": own, "controlled_budget": 5},
        "5 features of each node": {"feature_budget": 5},
        "targets that share 0.05": {"ratio": 0.05, "target_nodes": "pro-gnn"},
    }
    for title, words in cases.items():
        compare(title, graph, trained, "prbcd", **words)
    words = {"target_nodes": "nettack", "flips_per_target": 0, "feature_budget": 3}
    compare("3 features of a target", graph, trained, "nettack", **words)


def scale() -> None:
    """The difference between the two runs is the time for 20 targets."""
    graph = graphrobust.generate(nodes=100_000, features=64, feature_strength=10, seed=15)
    trained = graphrobust.train(graph, "gcn", params={"epochs": 30})
    for count in (2, 22):
        words = {"target_nodes": graph.split.test[:count], "flips_per_target": 1}
        compare(f"{count} targets", graph, trained, "nettack", **words)


PARTS = {"targets": targets, "constraints": constraints, "scale": scale}


def main() -> None:
    torch.set_num_threads(1)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()


if __name__ == "__main__":
    main()
