"""The settings of the built-in attacks."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from graphrobust.metrics.metric import METRICS, Precision, Threshold
from graphrobust.support.params import Count, NonNegative, Param, Positive, Share

Loss = Literal[
    "cross-entropy", "masked-cross-entropy", "margin", "tanh-margin", "probability-margin"
]

TRUE_LABELS = Param(
    "true_labels", bool, False, "read the test labels, in place of a model's predictions"
)
LOSS = Param(
    "loss",
    Loss,
    "probability-margin",
    "cross-entropy, masked-cross-entropy, margin, tanh-margin or probability-margin",
)
TARGETS = Param(
    "targets", Literal["train", "test", "all"], "test", "the nodes in the loss: train, test or all"
)
STEPS = Param("steps", Count, 200, "gradient steps")
STEP_SIZE = Param(
    "step_size", Positive | None, None, "the first step's size; if unset, it follows the graph"
)
BLOCK_SIZE = Param(
    "block_size",
    Count | None,
    None,
    "non-edges in play at each step; if unset, it grows with the budget",
)

METRIC = (
    Param(
        "metric",
        str,
        "accuracy",
        f"the figure to lower: {', '.join(METRICS)}",
    ),
    Param("positive", Any, None, "the name of the class that the metric is about"),
    Param("threshold", Threshold | None, None, "the probability from which a node is positive"),
    Param("at_precision", Precision | None, None, "the precision for recall_at_precision"),
)
SHARPEN = Param("sharpen", bool, True, "drive the weights towards 0 and 1 before they are rounded")
ALLOW_SINGLETONS = Param("allow_singletons", bool, False, "allow a flip to isolate a node")
DEGREE_CUTOFF = Param(
    "degree_cutoff",
    Positive | None,
    None,
    "limit on the degrees' likelihood ratio; its authors use 0.004",
)
INFLUENCERS = Param(
    "influencers",
    Annotated[int, Field(ge=0, le=10**6)],
    0,
    "attack through this many of the target's neighbours; 0 is a direct attack",
)

METATTACK = (
    Param(
        "train_weight", Share, 0.0, "the training loss's share: 0 is Meta-Self and 1 is Meta-Train"
    ),
    Param(
        "inner_steps",
        Annotated[int, Field(ge=1, le=10_000)],
        100,
        "training steps to differentiate through; aimed, the most steps of a linear solve",
    ),
    Param("flips_per_step", Count, 1, "flips to take from each meta-gradient"),
    ALLOW_SINGLETONS,
    DEGREE_CUTOFF,
    TRUE_LABELS,
    *METRIC,
)
META_PGD = (
    LOSS("tanh-margin"),
    STEPS(40),
    STEP_SIZE,
    Param(
        "epochs",
        Annotated[int, Field(ge=1, le=10_000)],
        30,
        "the most epochs to differentiate through; the learning rate rises to fit them",
    ),
    BLOCK_SIZE,
    TRUE_LABELS,
    *METRIC,
)
MINMAX = (
    LOSS("cross-entropy"),
    TARGETS("train"),
    STEPS,
    replace(STEP_SIZE(200.0), kind=Positive),
    TRUE_LABELS,
)
PGD = (LOSS, TARGETS, STEPS, STEP_SIZE, SHARPEN, TRUE_LABELS, *METRIC)
PRBCD = (LOSS, TARGETS, STEPS(400), STEP_SIZE, BLOCK_SIZE, TRUE_LABELS, *METRIC)
GRBCD = (LOSS("masked-cross-entropy"), TARGETS, STEPS(125), BLOCK_SIZE, TRUE_LABELS, *METRIC)
SEARCH = (
    Param("passes", Count, 1000, "forward passes of the model"),
    TARGETS,
    TRUE_LABELS,
    *METRIC,
)
# As published. Against a wrong prediction they would push the target towards its true class.
_KNOWS_TARGET = TRUE_LABELS(True)
NETTACK = (
    INFLUENCERS,
    DEGREE_CUTOFF(0.004),
    ALLOW_SINGLETONS,
    Param("cooccurrence", bool, True, "switch a feature on only if it goes with the node's others"),
    _KNOWS_TARGET,
)
FGA = (_KNOWS_TARGET,)
SGA = (INFLUENCERS, _KNOWS_TARGET)
INJECTION = (
    LOSS("cross-entropy"),
    TARGETS,
    replace(STEPS(500), kind=Annotated[int, Field(ge=0, le=10**9)]),
    replace(STEP_SIZE(0.01), kind=Positive),
    Param("degree", Count, 20, "edges of each new node"),
    Param(
        "similarity",
        NonNegative,
        1.0,
        "λ, the reward for features like those of a new node's neighbours",
    ),
    TRUE_LABELS,
    *METRIC,
)
