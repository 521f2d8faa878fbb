"""What each remedy costs and gains, on Cora split inductively, under local budgets.

    python -m benchmarks.remedies [ROW ...] [SEED ...]

Times are CPU seconds, so run it with OMP_NUM_THREADS=1.
"""

import sys
import tempfile
import time
from typing import Any

import graphrobust
from graphrobust import Graph

THREAT = {"ratio": 0.01, "local_budget": 0.5}
_TRAINING_THREAT = {"harden": "adversarial", "ratio": 0.04, "local_budget": 0.5}
_BRIEF = {"attack_steps": 10, "epochs": 60}
_OWN_FEATURES = {"alpha": 0.9, "filter_lr": 0.002, "weight_decay": 1e-3}
ROWS: dict[str, dict[str, Any]] = {
    "plain": {},
    "own-features": {"params": _OWN_FEATURES},
    "adversarial": {**_TRAINING_THREAT, "params": _BRIEF | _OWN_FEATURES},
    "adversarial-decay": {
        **_TRAINING_THREAT,
        "params": _BRIEF | {"epochs": 80, "weight_decay": 5e-3},
    },
    "vote": {"harden": "vote", "params": {"parts": 5}},
    "rung": {"model": "rung"},
    "evennet": {"model": "evennet"},
    "smooth": {"harden": "smooth", "params": {"p_remove": 0.7}},
    "adversarial-default": {"harden": "adversarial"},
}
_TOO_SLOW_TO_AUDIT = ("smooth",)


def measure(name: str, graph: Graph) -> None:
    started = time.process_time()
    trained = graphrobust.train(graph, **{"model": "gprgnn", **ROWS[name]})
    trained_at = time.process_time()
    trained.scores(graph)
    predicted_at = time.process_time()
    clean = graphrobust.evaluate(trained, graph).accuracy
    figures = f"clean {clean:.1%}"
    if name not in _TOO_SLOW_TO_AUDIT:
        with tempfile.TemporaryDirectory() as folder:
            (worst,) = graphrobust.audit(trained, graph, out=folder, **THREAT)
        figures += (
            f", audited {worst['accuracy']:.1%} by {worst['worst_attack']}, "
            f"no edges {worst['edgeless_accuracy']:.1%}, MLP {worst['mlp_accuracy']:.1%}"
        )
    times = f"training {trained_at - started:.1f} s, prediction {predicted_at - trained_at:.3f} s"
    print(f"{name}, seed {graph.seed}: {figures}; {times}", flush=True)


def main() -> None:
    names = [word for word in sys.argv[1:] if not word.isdigit()]
    for seed in [int(word) for word in sys.argv[1:] if word.isdigit()] or [15]:
        graph = graphrobust.generate("cora", split="10/10/10/70", inductive=True, seed=seed)
        graphrobust.train(graph, "rung", params={"epochs": 1})  # loads the compiled code
        for name in names or ROWS:
            measure(name, graph)


if __name__ == "__main__":
    main()
