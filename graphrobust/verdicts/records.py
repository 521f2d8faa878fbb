"""The record: one experiment as plain values, with the keys that each stage adds."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, TypeAdapter, with_config
from typing_extensions import TypedDict

from graphrobust.attacks.unspent_budget import left_unspent
from graphrobust.graphs.threat_model import LISTED, TARGET_ACCURACY
from graphrobust.metrics.metric import METRICS, OF_THE_RANKING
from graphrobust.training.info import settings_digest

if TYPE_CHECKING:
    from graphrobust.data.graph import Graph
    from graphrobust.training.checkpoint import TrainedModel, TrainingInfo

RECORD_VERSION = 1

Row = Mapping[str, Any]  # a record, to code that only reads it or picks its keys by name


class Doubt(TypedDict):
    """A soundness warning: a reason why a figure may be too good."""

    code: str
    message: str


class GraphKeys(TypedDict, total=False):
    graph: str | None
    dataset: str
    split_seed: int
    nodes: int
    edges: int
    features: int
    classes: int
    inductive: bool
    graph_params: dict[str, Any]
    default_graph: bool


class AttackKeys(TypedDict, total=False):
    method: str | None
    threat: str | None
    ratio: float | None
    actual_ratio: float | None
    budget: int
    added: int
    removed: int
    injected: int
    single_arcs: bool
    simple_view: bool
    unspent: bool
    attack_seed: int
    attack_params: dict[str, Any]
    backend: str
    aim: str | None
    aimed_at: str | None
    victim: str | None
    knows_test_labels: bool | None
    levelled_off: bool | None
    attack_seconds: float | None
    threat_model: dict[str, Any]
    flips_per_target: int | str | None
    targets: int
    edits: int


class TrainingKeys(TypedDict, total=False):
    model: str | None
    checkpoint: str | None
    train_seed: int | None
    params: dict[str, Any]
    tuning: list[dict[str, Any]] | None
    epochs_run: int | None
    val_accuracy: float | None
    train_seconds: float
    procedure: str | None
    graph_input: str | None
    train_path: str | None
    kept_ignored: list[str]
    harden: str | None
    trained_against: dict[str, Any] | None


class EvaluationKeys(TypedDict, total=False):
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    roc_auc: float | None
    recall: float | None
    precision: float | None
    f1: float | None
    average_precision: float | None
    recall_at_precision: float | None
    clean_accuracy: float | None
    clean_balanced_accuracy: float | None
    clean_macro_f1: float | None
    clean_roc_auc: float | None
    clean_recall: float | None
    clean_precision: float | None
    clean_f1: float | None
    clean_average_precision: float | None
    clean_recall_at_precision: float | None
    accuracy_drop: float | None
    target_accuracy: float | None
    clean_target_accuracy: float | None
    majority_rate: float
    positive: str | None
    threshold: float | None
    decided_by: str
    at_precision: float | None
    edgeless_accuracy: float | None
    edgeless_scores: dict[str, float | None] | None
    at_chance: bool | None
    ignores_edges: bool | None
    ignores: list[str]
    homophily: list[dict[str, Any]]
    reached: bool | None
    warnings: list[Doubt]
    metric: str
    passed: bool | None
    missed: list[str]
    predictions: str
    margins: str
    spectrum: dict[str, Any] | None


class AuditKeys(TypedDict, total=False):
    audit_suite: int
    effort: str | None
    attack_ratio: float | None
    worst_attack: str | None
    train_seeds: list[int]
    transfer_score: float
    mlp_accuracy: float | None
    mlp_score: float | None
    floor_of: str
    edgeless_score: float | None
    rauc: float | None
    rauc_transfer: float | None
    damage: dict[str, Any] | None
    left_out: list[str]
    fewest_flips: list[dict[str, Any]]
    flips_by_degree: list[dict[str, Any]]
    plot: str
    results: str


class CertificateKeys(TypedDict, total=False):
    radius: int
    certified_accuracy: float | None
    confidence: float | None
    samples: int | None
    holds_for: list[str]
    statement: str
    above_floor: bool | None
    radii: str
    certificate: dict[str, Any] | None


class CellKeys(TypedDict, total=False):
    cell: str
    dataset_name: str
    attack_name: str | None
    model_name: str
    seed: int
    optional: bool
    tuning_seed: int | None
    device: str
    threads: int
    peak_memory: int
    parameters: int
    inference_seconds: float
    default_params: dict[str, Any]


class ExportKeys(TypedDict, total=False):
    format: str
    files: list[str]


@with_config(ConfigDict(extra="allow", strict=True, allow_inf_nan=False))
class Record(
    GraphKeys,
    AttackKeys,
    TrainingKeys,
    EvaluationKeys,
    AuditKeys,
    CertificateKeys,
    CellKeys,
    ExportKeys,
    total=False,
):
    """What a stage prints, a cell stores and a Python call returns. Users may add keys."""

    record_version: int
    status: Literal["ok", "failed", "skipped"]
    reason: str | None
    index: int
    total: int


SOUND: Record = {"record_version": RECORD_VERSION, "status": "ok", "reason": None}

# A stage that changes the graph or the model drops these, so that no stale result travels on.
ATTACK_KEYS = tuple(AttackKeys.__annotations__)
EVALUATION_KEYS = (
    *EvaluationKeys.__annotations__,
    *AuditKeys.__annotations__,
    *CertificateKeys.__annotations__,
    *(f"certified_{name}" for name in METRICS),
    "attack_name",
    "cell",
)

_adapter = cache(TypeAdapter)


def parse_record(text: str | bytes) -> Record:
    """Raises pydantic's `ValidationError`, a `ValueError`, for JSON that is no record."""
    return _adapter(Record).validate_json(text)


def threshold_of(record: Row, metric: str) -> float | None:
    """The one that this score was cut at. Records without `decided_by` cut only some scores."""
    is_cut = metric in ("recall", "precision", "f1", TARGET_ACCURACY) or (
        record.get("decided_by") == "threshold" and metric not in OF_THE_RANKING
    )
    return record.get("threshold") if is_cut else None


def is_floor(record: Row, metric: str) -> bool:
    """Whether it is of an MLP that had a fair chance in this metric.

    One that a spec lists has its user's settings and threshold, which may flag no rare node at all.
    """
    if "floor_of" in record:
        return record["floor_of"] == metric
    needs_no_weights = metric in ("accuracy", *OF_THE_RANKING) and not threshold_of(record, metric)
    return record["model"] == "mlp" and needs_no_weights


def without(record: Row, keys: Iterable[str]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


def graph_fields(graph: "Graph", tested: "TrainedModel | None" = None) -> Record:
    """The keys of `generate` and, for an attacked graph, those of `attack`."""
    injected = graph.perturbation.injected if graph.perturbation else 0
    flips = len(graph.perturbation.flips) if graph.perturbation else 0
    added = int(graph.added.sum()) if flips else 0
    removed = flips - added
    single_arcs = graph.perturbation and graph.perturbation.single_arcs
    edges = (
        graph.clean.num_edges
        if single_arcs or graph.separate
        else graph.num_edges - added + removed
    )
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
    if not graph.perturbation:
        return fields
    attack = graph.perturbation.attack
    named = attack.aimed_at or attack.victim
    aimed_elsewhere = (
        named and tested and named not in (tested.digest, settings_digest(tested.info))
    )
    flippable = len(graph.clean.arcs.pairs) if single_arcs and graph.clean.arcs else edges
    return {
        **fields,
        "method": attack.method,
        "threat": attack.threat,
        "ratio": attack.ratio if attack.threat_model.flips_per_target is None else None,
        "actual_ratio": flips / flippable if flippable else None,
        "budget": attack.budget,
        "added": added,
        "removed": removed,
        "injected": injected,
        "single_arcs": bool(single_arcs),
        "simple_view": attack.simple_view,
        "unspent": bool(left_unspent(graph)),
        "attack_seed": attack.seed,
        "attack_params": attack.params,
        "backend": attack.backend,
        "aim": "transfer" if aimed_elsewhere else attack.aim,
        "aimed_at": None if aimed_elsewhere else named,
        "victim": attack.victim,
        "knows_test_labels": attack.knows_test_labels,
        "levelled_off": attack.levelled_off,
        "attack_seconds": attack.seconds,
        **_threat_fields(graph),
    }


def _threat_fields(graph: "Graph") -> Record:
    """None at all for an attack that may flip any pair."""
    threat_model = graph.threat_model
    if not (graph.perturbation and threat_model.words):
        return {}
    fields: Record = {"threat_model": threat_model.words}
    if threat_model.targets:
        fields["targets"] = len(threat_model.targets)
        fields["flips_per_target"] = threat_model.flips_per_target
    if threat_model.feature_budget:
        fields["edits"] = graph.perturbation.edits.count
    return fields


def _with_nodes_as_a_word(words: Row) -> dict[str, Any]:
    return (
        {**words, "controlled": LISTED} if isinstance(words.get("controlled"), list) else {**words}
    )


def training_fields(info: "TrainingInfo") -> Record:
    return {
        "model": info.model,
        "train_seed": info.seed,
        "params": info.params,
        "tuning": info.tuning,
        "epochs_run": info.epochs_run,
        "val_accuracy": info.val_accuracy,
        "train_seconds": info.seconds,
        "procedure": info.procedure,
        "graph_input": info.graph_input,
        "train_path": info.path,
        "kept_ignored": list(info.kept_ignored),
        "harden": info.harden,
        "trained_against": info.trained_against and _with_nodes_as_a_word(info.trained_against),
    }
