"""What `revision` times. Each uses only what every release offers, and gives its seconds."""

import resource
import sys
from functools import partial
from pathlib import Path

import numpy as np

import graphrobust
from benchmarks.measure import peak_gb, run_command, seconds

CSBM = """
datasets:
  - {<<: &paper {dataset: csbm, nodes: 3000, features: 2000, degree: 5, feature_strength: 0.385},
     name: same, phi: 0.5, phi_test: 0.5}
  - {<<: *paper, name: opposite, phi: 0.5, phi_test: -0.5}
params: {epochs: 1000, patience: 200}
models: [mlp, gcn, gat, gcnii, h2gcn, fagcn, gprgnn, evenreg, evennet]
seeds: [15]
"""


def metattack_step() -> float:
    graph = graphrobust.generate(nodes=19_717, features=500, degree=2 * 44_324 / 19_717, phi=0.6)

    def with_flips(flips: int) -> float:
        ratio = (flips + 0.5) / graph.num_edges
        return seconds(partial(graphrobust.attack, graph, "metattack", ratio=ratio))

    with_flips(1)  # compiles the kernels
    return (with_flips(22) - with_flips(2)) / 20


def minmax_on_squirrel() -> float:
    graph = graphrobust.generate("squirrel")
    return seconds(partial(graphrobust.attack, graph, "minmax", ratio=0.2))


def epoch(model: str) -> float:
    graph = graphrobust.generate("cora")

    def with_epochs(epochs: int) -> float:
        params = {"epochs": epochs, "patience": epochs}
        return seconds(partial(graphrobust.train, graph, model, params=params))

    with_epochs(2)
    return min(with_epochs(40) for _ in range(3)) / 40


def csbm_spec() -> float:
    Path("spec.yaml").write_text(CSBM)
    return run_command("run", "spec.yaml", "--jobs", 2, cwd=".")[0]


def graphml_export() -> float:
    graphrobust.generate(nodes=200_000, features=8, degree=10).save("graph.npz")
    return run_command("export", "graph.npz", "--out", "graph.graphml", cwd=".")[0]


def inspect_many_classes() -> float:
    graph = graphrobust.generate(nodes=10_000, features=8, degree=10)
    labels = np.random.default_rng(0).integers(500, size=graph.num_nodes)
    graphrobust.Graph.from_scipy(graph.adjacency, graph.x, labels).save("graph.npz")
    return run_command("inspect", "graph.npz", cwd=".")[0]


WORKLOADS = {
    "metattack": ("Metattack at PubMed's size, a step", metattack_step),
    "squirrel": ("MinMax on Squirrel, whole", minmax_on_squirrel),
    "gcnii": ("GCNII on Cora, an epoch", partial(epoch, "gcnii")),
    "gat": ("GAT on Cora, an epoch", partial(epoch, "gat")),
    "csbm": ("Two of the cSBM spec's eight settings, on one seed", csbm_spec),
    "graphml": ("`export` of a million edges as GraphML", graphml_export),
    "inspect": ("`inspect` with 500 classes", inspect_many_classes),
}

if __name__ == "__main__":
    elapsed = WORKLOADS[sys.argv[1]][1]()
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(elapsed, max(peak_gb(), peak_gb(commands)))
