"""The keys that each stage adds to a record."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphrobust.checkpoint import TrainingInfo
    from graphrobust.graph import Graph

RECORD_VERSION = 1

Record = dict[str, Any]

# A stage that changes the graph or the model drops these, so that no stale result travels on.
EVALUATION_KEYS = (
    "accuracy", "clean_accuracy", "accuracy_drop", "balanced_accuracy", "majority_rate", "roc_auc",
    "clean_balanced_accuracy", "clean_roc_auc", "homophily", "passed", "predictions",
)  # fmt: skip
ATTACK_KEYS = (
    "method", "threat", "ratio", "actual_ratio", "budget", "added", "removed", "attack_seed", "attack_params",
    "backend", "aim", "knows_test_labels", "attack_seconds",
)  # fmt: skip


def without(record: Record, keys: tuple[str, ...]) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def graph_fields(graph: "Graph") -> Record:
    """The keys of `generate` and, for an attacked graph, those of `attack`."""
    added = int(graph.added.sum()) if graph.perturbation else 0
    removed = len(graph.perturbation.flips) - added if graph.perturbation else 0
    edges = graph.num_edges - added + removed
    fields: Record = {
        "dataset": graph.origin.dataset,
        "split_seed": graph.origin.seed,
        "nodes": graph.num_nodes,
        "edges": edges,
        "features": graph.num_features,
        "classes": graph.num_classes,
        "inductive": graph.split.inductive,
        "graph_params": graph.origin.settings,
        "default_graph": graph.origin.default_graph,
    }
    if graph.perturbation:
        attack = graph.perturbation.attack
        fields |= {
            "method": attack.method,
            "threat": attack.threat,
            "ratio": attack.ratio,
            "actual_ratio": (added + removed) / edges if edges else None,
            "budget": attack.budget,
            "added": added,
            "removed": removed,
            "attack_seed": attack.seed,
            "attack_params": attack.params,
            "backend": attack.backend,
            "aim": attack.aim,
            "knows_test_labels": attack.knows_test_labels,
            "attack_seconds": attack.seconds,
        }
    return fields


def training_fields(info: "TrainingInfo") -> Record:
    return {
        "model": info.model,
        "train_seed": info.seed,
        "params": info.params,
        "tuning": info.tuning,
        "epochs_run": info.epochs_run,
        "val_accuracy": info.val_accuracy,
        "train_seconds": info.seconds,
    }
