"""The keys that each stage adds to a record."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphrobust.graphs.graph import Graph
    from graphrobust.training.checkpoint import TrainedModel, TrainingInfo

RECORD_VERSION = 1

Record = dict[str, Any]

# A stage that changes the graph or the model drops these, so that no stale result travels on.
EVALUATION_KEYS = (
    "accuracy", "clean_accuracy", "accuracy_drop", "balanced_accuracy", "majority_rate", "roc_auc",
    "clean_balanced_accuracy", "clean_roc_auc", "homophily", "passed", "predictions", "spectrum", "plot", "results",
    "audit_suite", "mlp_accuracy", "rauc", "rauc_transfer", "warnings", "attack_ratio", "attack_name", "cell",
)  # fmt: skip
ATTACK_KEYS = (
    "method", "threat", "ratio", "actual_ratio", "budget", "added", "removed", "attack_seed", "attack_params",
    "backend", "aim", "knows_test_labels", "attack_seconds", "injected", "victim",
)  # fmt: skip


def without(record: Record, keys: tuple[str, ...]) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def graph_fields(graph: "Graph", tested: "TrainedModel | None" = None) -> Record:
    """The keys of `generate` and, for an attacked graph, those of `attack`.

    An attack that was aimed at another model than the `tested` one is a transfer.
    """
    injected = graph.perturbation.injected if graph.perturbation else 0
    added = int(graph.added.sum()) if graph.perturbation else 0
    removed = len(graph.perturbation.flips) - added if graph.perturbation else 0
    edges = graph.num_edges - added + removed
    fields: Record = {
        "dataset": graph.origin.dataset,
        "split_seed": graph.origin.seed,
        "nodes": graph.num_nodes - injected,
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
            "injected": injected,
            "attack_seed": attack.seed,
            "attack_params": attack.params,
            "backend": attack.backend,
            "aim": "transfer"
            if attack.victim and tested and tested.digest != attack.victim
            else attack.aim,
            "victim": attack.victim,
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
