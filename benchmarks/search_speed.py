"""How soon the search and the audit get there: beside release 0.3, beside PyG, and at scale.

    python -m benchmarks.search_speed [release] [pyg] [scale]

`release` takes the code of commit 38d3c13 from git. Each side of a comparison runs in a process of
its own, on one thread, after a small run has loaded the compiled code. Times are CPU seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.nn.models import GraphSAGE

import graphrobust
from benchmarks.measure import ROOT, peak_gb, print_row, released_code
from benchmarks.ratings import FRAUDSTERS, Detector, detector, rated_accounts
from graphrobust import Graph, TrainedModel

PASSES = sorted({round(2 * 1.25**step) for step in range(35)})
COPIES, BRIDGES = 34, 20_000
Subject = tuple[Graph, TrainedModel, dict[str, Any], dict[str, Any]]  # with words and scoring


def gcn_on(dataset: str) -> Subject:
    graph = graphrobust.generate(dataset, seed=15)
    return graph, graphrobust.train(graph, "gcn"), {"ratio": 0.1}, {}


def many_accounts(copies: int = COPIES) -> Subject:
    """Copies of Bitcoin-OTC with random edges between them, and a detector trained on one."""
    one = rated_accounts()
    module, threshold = detector(one)
    size = len(one.y)
    bridges = torch.tensor(np.random.default_rng(0).integers(copies * size, size=(2, BRIDGES)))
    edges = [one.edge_index + copy * size for copy in range(copies)]
    columns = {key: torch.cat([value] * copies) for key, value in one if key != "edge_index"}
    graph = Graph.from_pyg(Data(edge_index=torch.cat([*edges, bridges], 1), **columns))
    trained = graphrobust.train(graph, Detector, weights=module.state_dict())
    return graph, trained, FRAUDSTERS, {"metric": "recall", "positive": "1", "threshold": threshold}


def few_controlled(nodes: int) -> Subject:
    """A cSBM graph of degree 10, and PyG's GraphSAGE, trained on a small one."""
    recipe = {"features": 16, "degree": 10, "phi": 0.3, "feature_strength": 2, "seed": 1}
    params = {"hidden_channels": 16, "num_layers": 2}
    small = graphrobust.train(graphrobust.generate(nodes=3000, **recipe), GraphSAGE, params=params)
    graph, weights = graphrobust.generate(nodes=nodes, **recipe), small.module.state_dict()
    trained = graphrobust.train(
        graph, GraphSAGE, params=params, weights=weights, trained_on_split=True
    )
    return graph, trained, {"controlled": graph.split.test[:500], "controlled_budget": 3}, {}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def searched(subject: Subject, passes: Iterable[int], goal: float = 0) -> tuple[float, float]:
    """The score and the seconds of the first search that reaches the goal, or of the last."""
    graph, trained, words, scoring = subject
    for count in passes:
        options = {"victim": trained, "params": {"true_labels": True, "passes": count, **scoring}}
        attacked, seconds = timed(lambda: graphrobust.attack(graph, "search", **options, **words))  # noqa: B023
        scores, test = trained.scores(attacked), graph.split.test
        score = np.mean(scores[test].argmax(1) == graph.y[test])
        if scoring:
            risks = torch.tensor(scores[test[graph.y[test] == 1]]).softmax(1)[:, 1]
            score = np.mean(risks.numpy() >= scoring["threshold"])
        if score <= goal:
            break
    return float(score), seconds


def audited(subject: Subject, **options: Any) -> tuple[float, float]:
    graph, trained, words, scoring = subject
    with tempfile.TemporaryDirectory() as out:
        options |= {"out": out, **words, **scoring}
        (worst,), seconds = timed(lambda: graphrobust.audit(trained, graph, **options))
    return worst[scoring.get("metric", "accuracy")], seconds


def beside_release(goals: list[float] | None) -> list[tuple[float, float]]:
    """The release's scores are the `goals` of the three searches."""
    cora, accounts = gcn_on("cora"), many_accounts()
    if goals is None:
        quick = audited(accounts, effort="quick")
        return [audited(cora), searched(cora, [1000]), quick, searched(accounts, [200])]
    subjects = zip((cora, accounts, accounts), goals[1:], strict=True)
    return [audited(cora), *(searched(subject, PASSES, goal) for subject, goal in subjects)]


def search_at(nodes: int) -> tuple[float, float]:
    return searched(few_controlled(nodes), [1000])


def audit_at(nodes: int) -> tuple[float, float]:
    return audited(few_controlled(nodes), effort="quick")[1], peak_gb()


def in_a_process(work: Callable[[Any], Any], argument: Any, code: Path = ROOT) -> Any:
    """With the package that is in the folder `code`."""
    command = [sys.executable, "-m", "benchmarks.search_speed", work.__name__, json.dumps(argument)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, cwd=code, env=environment))


def compare(work: str, theirs: tuple[float, float], ours: tuple[float, float]) -> None:
    cells = (f"{100 * score:.1f} in {seconds:.3g} s" for score, seconds in (theirs, ours))
    print_row(work, *cells, f"**{theirs[1] / ours[1]:,.{0 if theirs[1] > 20 * ours[1] else 1}f}×**")


def release() -> None:
    theirs = in_a_process(beside_release, None, released_code())
    ours = in_a_process(beside_release, [score for score, _ in theirs])
    works = (
        "The standard audit of Cora's GCN",
        "Its search's score after 1,000 passes",
        "Its quick audit's recall on 200,000 accounts",
        "Its search's recall there after 200 passes",
    )
    for row in zip(works, theirs, ours, strict=True):
        compare(*row)


def pyg() -> None:
    from benchmarks.prbcd import by_pyg

    warm_up()
    for dataset in ("cora", "pubmed"):
        subject = gcn_on(dataset)
        torch.manual_seed(15)
        (score, _), seconds = timed(lambda: by_pyg(*subject[:2]))  # noqa: B023
        compare(f"PyG's PRBCD on {dataset}", (score, seconds), searched(subject, PASSES, score))


def scale() -> None:
    (_, small), (_, large) = (in_a_process(search_at, nodes) for nodes in (10**5, 10**6))
    print(f"The search: {small:.0f} s on 100,000 nodes, and {large:.0f} s on a million", flush=True)
    print(
        "The quick audit of a million: {:.0f} s and {:.2f} GB".format(
            *in_a_process(audit_at, 10**6)
        )
    )


def warm_up() -> None:
    small = graphrobust.generate(nodes=200, features=8)
    trained = graphrobust.train(small, "gcn")
    audited((small, trained, {"ratio": 0.05}, {}), effort="quick")
    searched((small, trained, {"controlled": [0, 1], "controlled_budget": 2}, {}), [20])


def main() -> None:
    torch.set_num_threads(1)
    workers = {each.__name__: each for each in (beside_release, search_at, audit_at)}
    if sys.argv[1:] and sys.argv[1] in workers:
        warm_up()
        print(json.dumps(workers[sys.argv[1]](json.loads(sys.argv[2]))))
        return
    for part in sys.argv[1:] or ["release", "pyg", "scale"]:
        {"release": release, "pyg": pyg, "scale": scale}[part]()


if __name__ == "__main__":
    main()
