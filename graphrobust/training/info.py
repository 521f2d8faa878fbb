"""What a checkpoint records of its training."""

from dataclasses import dataclass, field, replace
from typing import Any

from graphrobust.graphs.items import TaskName
from graphrobust.graphs.schema import Schema
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.thresholds import ThresholdRule
from graphrobust.models.hardening import Hardening
from graphrobust.models.signatures import Sizes
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError


@dataclass(frozen=True)
class Answers:
    """What stands for a predictor's weights: a `sketch` of its outputs on two graphs.

    `gives_probability` says how to read it, if it gives one number a node.
    """

    sketch: list[float]
    gives_probability: bool | None


@dataclass(frozen=True)
class Threshold:
    """A model flags a node as the class `positive`, called `name`, from this `probability` on.

    If validation chose it, `at_precision` is the precision that it had to reach there.
    """

    positive: int
    name: str
    probability: float
    at_precision: float | None = None

    @property
    def rule(self) -> ThresholdRule:
        """By which the same model gets its threshold when it is trained again."""
        given = None if self.at_precision else self.probability
        return ThresholdRule(self.name, given, self.at_precision)


@dataclass(frozen=True)
class TrainingInfo:
    """How a model was trained, and on what.

    Attributes:
        graph_digest: Of what training and validation saw.
        clean_digest: The same before any attack.
        epochs_run: 0 for given weights, and None under a user's procedure.
        val_accuracy: None without a validation set, as is `val_loss`.
        val_score: The value of the `stop_on` metric, unless that is the loss. After adversarial
            training it is that metric, or else the accuracy, under the training's own attack.
        path: "fast", or "dense" if a user's module worked on the dense features.
        model_arguments: Under a procedure, the part of `params` that the constructor got.
        imported: Whether the weights were given. Their owner may have stated
            `trained_on_split` and `trained_on_poisoned`.
        warnings: What the training and a first examination noticed.
        warning_codes: The code of each warning that records repeat. The examination's are left
            out, since it is made afresh for each record.
        ignores_edges: Whether a user's module gave the same output for other edges.
        ignores_weights: Whether a module that takes a `Data` left its `edge_weight` unread.
        kept_used: Which of the graph's directions, weights and edge features the model reads.
            The others are in `kept_ignored`.
        graph_parts: Digests of the parts of the clean graph, to tell what another one changes.
        feature_meanings: Digests of the features' names and encoding.
        copies_digest: Of the changes on the poisoned copies, if each target's had its own fit.
        harden: "adversarial", "vote" or "smooth", or None for a plain model.
        trained_against: The threat model of adversarial training, with its `ratio`.
        class_outputs: Each class's place among the outputs of an imported module that also has
            outputs for classes that do not occur. None if it has one for each class.
        schema: The node types and relations of its graph, or None if that had no types.
        node_counts: How many nodes each of those types had.
        flattened: Whether the graph had types, and the model was shown it without them.
        filled_in: The keys of `params` that were added when an older file was opened.
        answers: By which a function or an exported model is known again. None for any other.
        edge_columns: How many values each edge of its graph had, with the weight.
        threshold: The model's own, by which it decides unless another is given.
        task: What it predicts: the class of a "node", "graph" or "edge", or a "link".
    """

    model: str
    params: dict[str, Any]
    seed: int
    dataset: str
    split_seed: int
    in_channels: int
    out_channels: int
    graph_digest: str
    clean_digest: str
    epochs_run: int | None
    val_accuracy: float | None
    val_loss: float | None
    seconds: float
    device: str
    threads: int
    torch_version: str
    num_nodes: int | None
    path: str | None
    procedure: str | None
    model_arguments: dict[str, Any] | None
    graph_input: str | None
    imported: bool
    warnings: list[str]
    warning_codes: dict[str, str]
    kept_used: list[str]
    kept_ignored: list[str]
    graph_parts: dict[str, str]
    feature_meanings: dict[str, str]
    harden: str | None
    trained_against: dict[str, Any] | None
    class_outputs: list[int] | None
    # Only some trainings have these.
    tuning: list[dict[str, Any]] | None = None
    val_score: float | None = None
    trained_on_split: bool = False
    trained_on_poisoned: bool = False
    ignores_edges: bool = False
    ignores_weights: bool = False
    copies_digest: str | None = None
    filled_in: list[str] = field(default_factory=list)
    schema: Schema | None = None
    node_counts: tuple[int, ...] = ()
    flattened: bool = False
    answers: Answers | None = None
    edge_columns: int = 0
    threshold: Threshold | None = None
    task: TaskName = "node"

    @property
    def sizes(self) -> Sizes:
        """Those that its constructor got."""
        counts = (self.in_channels, self.out_channels, self.num_nodes)
        edges = ("directions" in self.kept, self.edge_columns)
        sizes = Sizes(*counts, self.schema, self.node_counts, self.task, *edges)
        return sizes.with_outputs(self.class_outputs)

    def deciding(self, metric: Metric) -> Metric:
        """The metric at the model's own threshold, unless it has been given another."""
        own = self.threshold
        if own is None or metric.threshold is not None:
            return metric
        if metric.positive in (None, own.positive):
            return replace(metric, positive=own.positive, threshold=own.probability)
        if self.out_channels == 2:
            return replace(metric, threshold=1 - own.probability)
        raise InputError(
            f"The threshold of {self.model} is for another class than --positive. Name that "
            "class, or give a --threshold for this one."
        )

    @property
    def stated_params(self) -> dict[str, Any]:
        """The settings as digests see them."""
        return {key: value for key, value in self.params.items() if key not in self.filled_in}

    @property
    def hardening(self) -> Hardening | None:
        return Hardening.of(self.harden, self.trained_against) if self.harden else None

    @property
    def kept(self) -> list[str]:
        """All that the training graph kept, in the order of `--keep`."""
        order = ("directions", "weights", "edge-features")
        return [name for name in order if name in self.kept_used + self.kept_ignored]


def settings_digest(info: TrainingInfo) -> str:
    """Of what poisoning is aimed at: a model and its training, whatever the seed and weights."""
    hardening = [info.harden, info.trained_against]
    return digest(info.model, info.stated_params, info.procedure, info.graph_input, hardening)
