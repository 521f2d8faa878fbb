"""The audit under the limits of GRB: 60 new nodes of degree 20, with features within ±0.94.

    python -m benchmarks.new_nodes [quick,standard]

Times are CPU seconds.
"""

import sys
import tempfile
import time
from typing import Any

import graphrobust
from graphrobust import Graph, TrainedModel

GRB = {"new_nodes": 60, "new_node_degree": 20, "feature_range": (-0.94, 0.94)}


def report(name: str, model: TrainedModel, graph: Graph, efforts: list[str], **words: Any) -> None:
    for effort in efforts:
        started = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            (worst,) = graphrobust.audit(model, graph, effort=effort, out=out, **words)
        print(
            f"{name}, {effort}: {worst['accuracy']:.1%} of {worst['clean_accuracy']:.1%} "
            f"by {worst['worst_attack']} in {time.process_time() - started:.0f} s",
            *(warning["code"] for warning in worst["warnings"]),
            flush=True,
        )


def main() -> None:
    efforts = (sys.argv[1:] or ["quick,standard"])[0].split(",")
    graph = graphrobust.generate("grb-cora", inductive=True)
    for model in ("gcn", "evennet"):
        report(f"grb-cora, {model}", graphrobust.train(graph, model), graph, efforts, **GRB)


if __name__ == "__main__":
    main()
