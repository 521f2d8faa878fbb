"""Every key that a record can have, declared once with its type and its meaning.

The attributes of `Record`, the check of JSON that comes in, the keys that a stage drops as stale
and the manual's reference all follow from these declarations.
"""

import inspect
from typing import Any, Literal, dataclass_transform

from typing_extensions import TypedDict

RECORD_VERSION = 1
ANY_DEGREE = "any"  # the one band of whole graphs in `flips_by_degree`

RecordKind = Literal[
    "graph",
    "attack",
    "training",
    "evaluation",
    "audit",
    "certificate",
    "export",
    "inspection",
    "listing",
]
Json = dict[str, Any]
Score = float | None


class Doubt(TypedDict):
    """A soundness warning: a reason why a figure may be too good."""

    code: str
    message: str


class Key:
    """One key as an attribute. A record without it reads as `default`, or as what that makes."""

    def __init__(self, help: str, default: Any) -> None:
        self.help = help
        self.default = default

    def __set_name__(self, group: type, name: str) -> None:
        self.group = group
        self.name = name

    def __get__(self, record: "KeyGroup | None", owner: type) -> Any:
        if record is None:
            return self
        if self.name in record._values:
            return record._values[self.name]
        return self.default() if callable(self.default) else self.default

    def __set__(self, record: "KeyGroup", value: Any) -> None:
        raise AttributeError(f"A record does not change. Use `record | Record({self.name}=...)`.")

    @property
    def type(self) -> Any:
        return inspect.get_annotations(self.group)[self.name]


def key(help: str, default: Any = None) -> Any:
    return Key(help, default)


def _clean(metric: str) -> Any:
    return key(f"`{metric}` of the same model, trained and tested without the attack.")


def _hits(k: int) -> Any:
    return key(f"For links, the share that score above the non-link of rank {k}.")


def _certified(metric: str) -> Any:
    return key(f"The least `{metric}` that any attack within the radius can leave.")


@dataclass_transform(kw_only_default=True, frozen_default=True)
class KeyGroup:
    """The keys that one stage adds. Only those that were given are held, in their order."""

    _values: Json

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - KEYS.keys():
            raise TypeError(f"Declare {', '.join(sorted(unknown))} in {__name__}.")
        self._values = values


class CommonKeys(KeyGroup):
    """Every record."""

    record_version: int = key("The version of the record's format, 1.", RECORD_VERSION)
    record_kind: RecordKind | None = key("What the record tells of: the last stage that wrote it.")
    status: Literal["ok", "failed", "skipped", "missing"] = key(
        "How the work ended. A spec's cell that has not been run is `missing`.", "ok"
    )
    reason: str | None = key("Why it failed or was skipped.")
    index: int = key("Its place among the command's records, from 1.", 0)
    total: int = key("How many records the command prints.", 0)


class GraphKeys(KeyGroup):
    """`generate`: the graph. The counts are those of the clean one."""

    graph: str | None = key("The graph's file. After `attack` it is the attacked one.")
    dataset: str = key("The dataset's name.", "")
    task: str = key("What is predicted: `node`, `graph`, `link` or `edge`.", "node")
    split_seed: int = key("The seed of the split, and of a synthetic graph.", 0)
    graphs: int | None = key("In a collection: the number of graphs. The next two are totals.")
    nodes: int = key("The number of nodes.", 0)
    edges: int = key("The number of undirected edges. With types, those of all relations.", 0)
    node_types: dict[str, int] = key("With types: the number of nodes of each.", dict)
    labelled_type: str | None = key("With types: the one whose nodes are classified.")
    relation_edges: dict[str, int] = key("With types: the number of edges of each relation.", dict)
    features: int = key("The number of features.", 0)
    classes: int = key("The number of classes.", 0)
    inductive: bool = key("Whether the test nodes are hidden from training.", False)
    graph_params: Json = key("The settings that made the graph.", dict)
    default_graph: bool = key("Whether `attack` used its built-in graph, for want of one.", False)


class AttackKeys(KeyGroup):
    """`attack`: what was asked for, and what was done."""

    method: str | None = key("The attack's name.")
    threat: str | None = key("`evasion` or `poisoning`.")
    ratio: float | None = key("The budget that was asked for, as a fraction of the edges.")
    actual_ratio: float | None = key("The flips that were made, as a fraction of the edges.")
    budget: int | None = key("The most flips that were allowed.")
    added: int = key("The edges that were added.", 0)
    removed: int = key("The edges that were removed.", 0)
    flips_by_relation: Json | None = key(
        "On a graph with types: each relation that could be changed, with its `added` and "
        "`removed` edges."
    )
    injected: int = key("The nodes that were added.", 0)
    single_arcs: bool = key("Whether a flip is one arc of a directed graph.", False)
    simple_view: bool = key("Whether the attack saw kept arcs as a simple graph.", False)
    unspent: bool = key("Whether under 90% of the possible changes were made.", False)
    attack_seed: int | None = key("The attack's seed.")
    attack_params: Json = key("The attack's settings.", dict)
    backend: str | None = key("`native`, `deeprobust` or `adopted`.")
    aim: str | None = key("`blind`, `transfer` or `adaptive`, as it bears on the tested model.")
    aimed_at: str | None = key("The digest of the model that the attack was asked to aim at.")
    victim: str | None = key("That digest, if the attack could use the model.")
    knows_test_labels: bool | None = key("Whether the attack read the test nodes' true labels.")
    levelled_off: bool | None = key(
        "Whether more effort would gain little: in an audit, whether the last doublings did."
    )
    exact: bool = key("Whether every allowed attack was tried, so that none is stronger.", False)
    attack_seconds: float | None = key("How long the attack took.")
    model_calls: int | None = key(
        "How often the attack ran the model under test. In an audit, all of its attacks together."
    )
    noticeability: dict[str, Score] = key(
        "How much the attack shows, by each measure. `detection_auc` is the best detector's. "
        "One that does not apply is null.",
        dict,
    )
    threat_model: Json = key("The options that limit the attacker, if any were given.", dict)
    flips_per_target: int | str | None = key("Each target's budget: a count, or `degree`.")
    targets: int = key("The number of targets.", 0)
    edits: int | None = key("The features that were changed, if any could be.")
    label_budget: int | float | None = key("The label budget as it was given: a count or a share.")
    labels_allowed: int | None = key("The most labels that it lets the attack change.")
    labels_changed: int | None = key("The labels that were changed, if any could be.")
    backdoor: bool = key("Whether the attack plants a trigger.", False)
    target_class: str | None = key("For a backdoor, the class that its trigger is to give.")


class TrainingKeys(KeyGroup):
    """`train`: the model, and how it was fitted."""

    model: str | None = key("The model's name.")
    checkpoint: str | None = key("The checkpoint's file.")
    train_seed: int | None = key("The training's seed.")
    params: Json = key("The model's and the trainer's settings.", dict)
    tuning: list[Json] | None = key("Each point of the grid that was tried, with its score.")
    epochs_run: int | None = key("The epochs that were run: 0 for given weights.")
    val_accuracy: Score = key("The accuracy on the validation nodes.")
    train_seconds: float = key("How long the training took.", 0.0)
    procedure: str | None = key("Your own training function, if one was used.")
    graph_input: str | None = key("The form in which your own model is given the graph.")
    train_path: str | None = key("`fast` or `dense`: how your own model was run in training.")
    kept_ignored: list[str] = key("What the graph keeps and the model does not read.", list)
    flattened: bool = key("Whether the graph has types, and the model was not shown them.", False)
    harden: str | None = key("`adversarial`, `smooth`, `vote` or `no-edges`, if it was hardened.")
    trained_against: Json | None = key("The threat model and `aim` of adversarial training.")


class ScoreKeys(KeyGroup):
    """`evaluate`: the scores on the test nodes, as fractions."""

    accuracy: Score = key("The share of the test nodes that the model gets right.")
    balanced_accuracy: Score = key("The mean recall of the classes.")
    macro_f1: Score = key("The mean F1 of the classes.")
    roc_auc: Score = key("The area under the ROC curve, for two classes.")
    recall: Score = key("The share of the positive class that the model flags.")
    precision: Score = key("The share of the flagged nodes that are of the positive class.")
    f1: Score = key("The harmonic mean of `recall` and `precision`.")
    average_precision: Score = key("The area under the curve of precision against recall.")
    recall_at_precision: Score = key("The highest recall at a precision of `at_precision` or more.")
    mrr: Score = key("For links, the mean reciprocal rank of each among the pairs that are none.")
    hits_at_1: Score = _hits(1)
    hits_at_3: Score = _hits(3)
    hits_at_10: Score = _hits(10)
    hits_at_20: Score = _hits(20)
    hits_at_50: Score = _hits(50)
    hits_at_100: Score = _hits(100)
    target_accuracy: Score = key("The share of the attack's targets that the model gets right.")
    clean_accuracy: Score = _clean("accuracy")
    clean_balanced_accuracy: Score = _clean("balanced_accuracy")
    clean_macro_f1: Score = _clean("macro_f1")
    clean_roc_auc: Score = _clean("roc_auc")
    clean_recall: Score = _clean("recall")
    clean_precision: Score = _clean("precision")
    clean_f1: Score = _clean("f1")
    clean_average_precision: Score = _clean("average_precision")
    clean_recall_at_precision: Score = _clean("recall_at_precision")
    clean_mrr: Score = _clean("mrr")
    clean_hits_at_1: Score = _clean("hits_at_1")
    clean_hits_at_3: Score = _clean("hits_at_3")
    clean_hits_at_10: Score = _clean("hits_at_10")
    clean_hits_at_20: Score = _clean("hits_at_20")
    clean_hits_at_50: Score = _clean("hits_at_50")
    clean_hits_at_100: Score = _clean("hits_at_100")
    clean_target_accuracy: Score = _clean("target_accuracy")
    attack_success_rate: Score = key(
        "For a backdoor, the share of the test nodes of other classes that are given its class "
        "once a trigger is attached."
    )
    clean_attack_success_rate: Score = key(
        "The same for the clean twin: what the trigger does without the poisoning."
    )
    accuracy_drop: Score = key("`clean_accuracy` less `accuracy`.")
    unshifted_accuracy: Score = key(
        "If the split is shifted, the accuracy on its unshifted test nodes, without the attack."
    )


class EvaluationKeys(KeyGroup):
    """`evaluate`: how the scores were taken, and how far they can be trusted."""

    majority_rate: float = key("The accuracy of always naming the largest class.", 0.0)
    positive: str | None = key("The class that recall, precision and their kin are about.")
    positives: int | None = key("How many of the scored nodes are of that class.")
    threshold: float | None = key("The probability from which a node is flagged, if there is one.")
    decided_by: str = key("`threshold` or `argmax`: what gave each node its class.", "argmax")
    at_precision: float | None = key("The precision that `recall_at_precision` must reach.")
    edgeless_accuracy: Score = key("Under evasion, the model's accuracy when it is given no edge.")
    edgeless_scores: dict[str, Score] | None = key("The same for each metric, by its name.")
    unshifted_scores: dict[str, Score] | None = key("Each metric on the unshifted test nodes.")
    at_chance: bool | None = key("Whether the model is no better than chance on the clean graph.")
    ignores_edges: bool | None = key("Whether the model's output is the same without any edge.")
    ignores: list[str] = key("What the model is meant to ignore, such as `edges`.", list)
    rising_class: str | None = key("For `monotone`, the class whose risk no addition lowers.")
    homophily: list[Json] = key("For each walk length: `hops`, `train`, `test` and `gap`.", list)
    accuracy_by_homophily: list[Json] = key(
        "For each `band` of a node's own homophily in the clean graph: `nodes` and `accuracy`.",
        list,
    )
    draw_scores: dict[str, list[float]] = key(
        "For a random model: each score at each of some fresh draws of its noise.", dict
    )
    draw_mean: Score = key("The mean of `metric` over those draws.")
    draw_spread: Score = key("Its standard deviation over them.")
    reached: bool | None = key("Whether an aimed attack worked on the model itself.")
    warnings: list[Doubt] = key("Reasons to doubt the figure, each a `code` and a `message`.", list)
    metric: str = key("The score that the gates test.", "accuracy")
    passed: bool | None = key("Whether the gates passed, if there are any.")
    missed: list[str] = key("A sentence for each gate that was missed.", list)
    predictions: str | None = key("The file of `--predictions`.")
    margins: str | None = key("The file of `--margins`.")
    spectrum: Json | None = key("In a spec, the model's filter and how it suits the graph.")


class AuditKeys(KeyGroup):
    """`audit`: the worst case at one budget. Its other keys are those of the strongest attack."""

    audit_suite: int | None = key("The number of the suite of attacks.")
    effort: str | None = key("`quick`, `standard` or `thorough`.")
    doubling_gain: Score = key("How far the last doubling of the effort lowered the score.")
    doublings: list[Json] = key("After each round: the search's `passes`, and the scores.", list)
    within_reach: dict[str, float] = key("How far more effort may yet lower each score.", dict)
    at_cap: bool = key("Whether no gate can ask for a further doubling.", False)
    other_efforts: dict[str, Json] = key(
        "The `doublings` and `at_cap` of the same audit at another effort, for a baseline.", dict
    )
    cut_short: bool = key("Whether the time limit left any work for a later run.", False)
    audit_round: int = key("On an attack's own record, the first round that it counts in.", 0)
    attack_ratio: float | None = key("The strongest attack's ratio, which may be a smaller one.")
    worst_attack: str | None = key("The strongest attack's name, if any lowered the score.")
    train_seeds: list[int] = key("Under poisoning, the seeds of the trainings averaged.", list)
    audit_seed: int | None = key("On the record of one such training, the audit's own seed.")
    transfer_score: Score = key("The worst score without the adaptive attacks.")
    mlp_accuracy: Score = key("The accuracy of an MLP, which no edge can move.")
    mlp_score: Score = key("That MLP's score in `metric`: the floor.")
    floor_of: str | None = key("On the MLP's own record, the metric that it is the floor of.")
    edgeless_score: Score = key("The model's own score in `metric` when it is given no edge.")
    rauc: float | None = key("The relative area between the worst scores and the floor.")
    rauc_transfer: float | None = key("The same without the adaptive attacks.")
    damage: Json | None = key("Which nodes fell, by class and degree, and which flips did it.")
    left_out: list[str] = key("The attacks of the suite that did not apply, and why.", list)
    fewest_flips: list[Json] = key("For each target, the fewest flips found to turn it.", list)
    flips_by_degree: list[Json] = key("Those counts for each band of the targets' degrees.", list)
    turned_graphs: list[Json] = key("In a collection: a few that were turned, to draw.", list)
    plot: str | None = key("The file of the plot.")
    results: str | None = key("The folder that has each attack's own record and graph.")


class CertificateKeys(KeyGroup):
    """`certify`: the bounds at one radius. A metric's own key has its bound too."""

    radius: int | None = key("The number of flips that the bounds hold against.")
    certified_accuracy: Score = _certified("accuracy")
    certified_balanced_accuracy: Score = _certified("balanced_accuracy")
    certified_macro_f1: Score = _certified("macro_f1")
    certified_roc_auc: Score = _certified("roc_auc")
    certified_recall: Score = _certified("recall")
    certified_precision: Score = _certified("precision")
    certified_f1: Score = _certified("f1")
    certified_average_precision: Score = _certified("average_precision")
    certified_recall_at_precision: Score = _certified("recall_at_precision")
    confidence: float | None = key("For smoothing, the level of each node's certificate.")
    samples: int | None = key("For smoothing, the noisy graphs that bound each probability.")
    holds_for: list[str] = key("The threats that the certificate covers.", list)
    statement: str = key("What exactly is certified, in words.", "")
    above_floor: bool | None = key("Whether the bound beats an MLP, and the model without edges.")
    radii: str | None = key("The file of `--radii`.")
    certificate: Json | None = key("In a spec or an audit, the bounds at all radii.")


class RemedyKeys(KeyGroup):
    """`remedy`: the choice. Its other keys are those of its audit, and the `files` written."""

    remedy: str | None = key("The name of the candidate that was chosen.")
    candidates: list[Json] = key(
        "Each one's `clean` and `worst` in validation, and its cost.", list
    )
    beats_floor: bool | None = key("Whether the choice beat the models that read no edge.")
    usage: str = key("How to run the written model.", "")


class CellKeys(KeyGroup):
    """`run`: a cell's place in the spec, and what it cost."""

    cell: str = key("The digest of all that the cell's result depends on.", "")
    dataset_name: str = key("The dataset's name in the spec.", "")
    attack_name: str | None = key("The attack's name in the spec, or in the audit's suite.")
    model_name: str = key("The model's name in the spec.", "")
    seed: int = key("The cell's seed.", 0)
    optional: bool = key("Whether the spec may do without this dataset.", False)
    tuning_seed: int | None = key("The seed on which the settings were tuned.")
    device: str | None = key("Where the model was trained.")
    threads: int | None = key("The CPU threads that trained it.")
    peak_memory: int | None = key("The most resident bytes of one training, if it was asked for.")
    parameters: int | None = key("In a clean cell, the number of the model's weights.")
    inference_seconds: float | None = key("In a clean cell, the time of one pass over the graph.")
    default_params: Json = key("The arguments of your own code that kept their defaults.", dict)


class ExportKeys(KeyGroup):
    """`export`: the files for other tools."""

    format: str | None = key("The format that was written.")
    files: list[str] = key("The files that were written.", list)


class InspectionKeys(KeyGroup):
    """`inspect` and `run --dry-run`: what they show. No later stage reads these."""

    split_sizes: dict[str, int] = key("The number of nodes in each set.", dict)
    class_sizes: list[int] = key("The number of nodes in each class.", list)
    class_names: list[str] | None = key("The classes' names, if they have any.")
    edge_types: list[Json] = key("With types: each relation's ends, reverse and values.", list)
    isolated_nodes: int | None = key("The number of nodes without an edge.")
    edge_homophily: float | None = key("The share of the edges that lie within a class.")
    adjusted_homophily: float | None = key("The same, less what chance would give.")
    homophily_degrees: list[Json] = key("For each walk length: `hops` and `degree`.", list)
    label_energy: Any = key("How the labels' energy is spread over the graph's spectrum.")
    flip_counts: list[Json] | None = key("Additions and removals, by class and by set.")
    clean_digest: str | None = key("The digest of the clean graph.")
    target_ids: list[str] = key("The ids of the attack's targets.", list)
    trained_on_poisoned: bool | None = key("Whether the model was fitted to a poisoned graph.")
    has_clean_twin: bool | None = key("Whether the checkpoint has a fit on the clean graph too.")
    weights: int | None = key("The number of values in the checkpoint.")
    filter: Any = key("The terms of the model's polynomial filter, if it has one.")
    filtered_homophily: Any = key("The homophily of the graph after that filter.")
    regression_loss: Any = key("How well that filter suits the labels.")
    torch_version: str | None = key("The version of torch that trained the model.")
    state: str | None = key("In a dry run, whether the cell is `done`, `skipped` or `to run`.")


def keys_of(*groups: type[KeyGroup]) -> list[Key]:
    return [each for group in groups for each in vars(group).values() if isinstance(each, Key)]


GROUPS = tuple(KeyGroup.__subclasses__())
KEYS = {each.name: each for each in keys_of(*GROUPS)}
