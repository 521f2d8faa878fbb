"""The attacks by name, with their parameters. A new one takes a file in methods/ and an entry here.

Listing them imports none of them. `AttackEntry` says what an entry's fields mean.
"""

from dataclasses import replace
from typing import Annotated, Any, Literal

from graphrobust.attacks.interface import (
    LABELS_OF_GRAPHS,
    METRIC,
    OF_LABELS,
    TRUE_LABELS,
    AttackEntry,
    UsersAttack,
)
from graphrobust.graphs.items import PAIR_TASKS
from graphrobust.graphs.threat_model import ALL_BUT_LABELS, EDGE_RULES, FEATURES, GOAL
from graphrobust.support.params import Count, NonNegative, Param, Positive, Share, Within
from graphrobust.support.registry import Registry

Loss = Literal[
    "cross-entropy", "masked-cross-entropy", "margin", "tanh-margin", "probability-margin"
]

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

ALLOW_SINGLETONS = Param("allow_singletons", bool, False, "allow a flip to isolate a node")
DEGREE_CUTOFF = Param(
    "degree_cutoff",
    Positive | None,
    None,
    "limit on the degrees' likelihood ratio; its authors use 0.004",
)
INFLUENCERS = Param(
    "influencers",
    Annotated[int, Within(ge=0, le=10**6)],
    0,
    "attack through this many of the target's neighbours; 0 is a direct attack",
)

# As published. Against a wrong prediction they would push the target towards its true class.
_KNOWS_TARGET = TRUE_LABELS(True)

_ANY_FLIPS = tuple(word for word in (*GOAL, *EDGE_RULES) if word != "relations")  # without types
_BY_PAIR = ("controlled", "flips", "min_degree")  # a search of all pairs has one budget for all


def _builtin(
    name: str, summary: str, params: tuple[Param, ...] = (), aim: Any = "transfer", **traits: Any
) -> AttackEntry:
    """Its function is methods/NAME.py's of that name."""
    function = name.replace("-", "_")
    target = f"{__name__}.methods.{function}:{function}"
    return AttackEntry(name, target, summary, params, aim=aim, **traits)


ATTACKS = Registry(
    "attack",
    UsersAttack.of,
    _builtin(
        "dice",
        "Remove same-class edges, add cross-class ones",
        aim="blind",
        honours=(*_ANY_FLIPS, "relations"),
        changes="arcs",
        knows_test_labels=True,
    ),
    _builtin(
        "random",
        "Remove and add edges blindly: the control",
        aim="blind",
        threat="poisoning",
        for_graphs=f"{__name__}.methods.random_in_graphs:random",
        honours=ALL_BUT_LABELS,
        tasks=("node", *PAIR_TASKS),
        changes="arcs",
        chooses_values=True,
    ),
    _builtin(
        "metattack",
        "Greedy flips by meta-gradient",
        (
            Param(
                "train_weight",
                Share,
                0.0,
                "the training loss's share: 0 is Meta-Self and 1 is Meta-Train",
            ),
            Param(
                "inner_steps",
                Annotated[int, Within(ge=1, le=10_000)],
                100,
                "training steps to differentiate through; aimed, the most steps of a linear solve",
            ),
            Param(
                "flips_per_step",
                Count,
                1,
                "flips to take from each meta-gradient, no two at one node",
            ),
            Param(
                "step_tolerance",
                Share,
                1.0,
                "the share by which a step's flips may score below its best; 1 is no limit",
            ),
            ALLOW_SINGLETONS,
            DEGREE_CUTOFF,
            TRUE_LABELS,
            *METRIC,
        ),
        threat="poisoning",
        honours=_ANY_FLIPS,
        through="propagation",
        greedy=True,
    ),
    _builtin(
        "meta-pgd",
        "Projected ascent through a model's own training",
        (
            LOSS("tanh-margin"),
            STEPS(40),
            STEP_SIZE,
            Param(
                "epochs",
                Annotated[int, Within(ge=1, le=10_000)],
                30,
                "the most epochs to differentiate through; the learning rate rises to fit them",
            ),
            BLOCK_SIZE,
            TRUE_LABELS,
            *METRIC,
        ),
        threat="poisoning",
        honours=_ANY_FLIPS,
        through="training",
        takes_starts=True,
    ),
    _builtin(
        "minmax",
        "PGD against a model that keeps training",
        (
            LOSS("cross-entropy"),
            TARGETS("train"),
            STEPS,
            replace(STEP_SIZE(200.0), kind=Positive),
            TRUE_LABELS,
        ),
        threat="poisoning",
        honours=_BY_PAIR,
    ),
    _builtin(
        "pgd",
        "Projected ascent over all pairs",
        (LOSS, TARGETS, STEPS, STEP_SIZE, TRUE_LABELS, *METRIC),
        honours=(*GOAL, *_BY_PAIR, *FEATURES),
        through="gradients",
    ),
    _builtin(
        "prbcd",
        "Projected ascent over a random block of pairs",
        (LOSS, TARGETS, STEPS(400), STEP_SIZE, BLOCK_SIZE, LABELS_OF_GRAPHS, *METRIC),
        for_graphs=f"{__name__}.gradient.whole_graphs:prbcd",
        honours=ALL_BUT_LABELS,
        tasks=("node", *PAIR_TASKS),
        through="gradients",
    ),
    _builtin(
        "grbcd",
        "Greedy flips from a random block of pairs",
        (LOSS("masked-cross-entropy"), TARGETS, STEPS(125), BLOCK_SIZE, LABELS_OF_GRAPHS, *METRIC),
        for_graphs=f"{__name__}.gradient.whole_graphs:grbcd",
        honours=ALL_BUT_LABELS,
        tasks=("node", *PAIR_TASKS),
        through="gradients",
    ),
    _builtin(
        "search",
        "Local search by forward passes",
        (
            Param("passes", Count, 1000, "forward passes of the model"),
            TARGETS,
            LABELS_OF_GRAPHS,
            *METRIC,
        ),
        for_graphs=f"{__name__}.search.whole_graphs:search",
        honours=ALL_BUT_LABELS,
        tasks=("node", *PAIR_TASKS),
        through="outputs",
        changes="arcs",
        takes_starts=True,
        chooses_values=True,
    ),
    _builtin(
        "nettack",
        "Greedy flips and edits by one target's exact margin",
        (
            INFLUENCERS,
            DEGREE_CUTOFF(0.004),
            ALLOW_SINGLETONS,
            Param(
                "cooccurrence",
                bool,
                True,
                "switch a feature on only if it goes with the node's others",
            ),
            _KNOWS_TARGET,
        ),
        honours=(*_ANY_FLIPS, *FEATURES),
        one_target=True,
    ),
    _builtin(
        "fga",
        "Greedy flips by the gradient of one target's loss",
        (_KNOWS_TARGET,),
        honours=_ANY_FLIPS,
        one_target=True,
    ),
    _builtin(
        "sga",
        "The same on a linear model, towards the runner-up class",
        (INFLUENCERS, _KNOWS_TARGET),
        honours=_ANY_FLIPS,
        one_target=True,
    ),
    _builtin(
        "injection",
        "New nodes with optimised features",
        (
            LOSS("cross-entropy"),
            TARGETS,
            replace(STEPS(500), kind=Annotated[int, Within(ge=0, le=10**9)]),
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
        ),
        honours=GOAL,
        through="gradients",
        changes="nodes",
    ),
    _builtin(
        "label-noise",
        "Wrong labels for nodes drawn at random: the control",
        (
            Param(
                "kind",
                Literal["uniform", "pair"],
                "uniform",
                "a new label is any other class (uniform) or the next one (pair)",
            ),
        ),
        aim="blind",
        threat="poisoning",
        honours=(*GOAL, *OF_LABELS),
        changes="labels",
    ),
    _builtin(
        "label-flip",
        "Wrong labels chosen by meta-gradient",
        (TRUE_LABELS, *METRIC),
        threat="poisoning",
        honours=(*GOAL, *OF_LABELS),
        changes="labels",
    ),
    _builtin(
        "backdoor",
        "A trigger of new nodes that gives any host one class",
        (
            Param(
                "trigger",
                Literal["optimised", "fixed"],
                "optimised",
                "optimised to look like its host, or fixed: the same on every host",
            ),
            Param(
                "target_class",
                Any,
                None,
                "the name of the class that a trigger gives; if unset, the rarest in training",
            ),
            Param("size", Annotated[int, Within(ge=1, le=100)], 5, "the nodes of one trigger"),
            Param(
                "likeness",
                Annotated[float, Within(gt=0, lt=1)],
                0.4,
                "the mean cosine to keep between an optimised trigger's features and its host's",
            ),
        ),
        threat="poisoning",
        honours=OF_LABELS,
        changes="trigger",
    ),
)


def attack_entry(method: Any) -> AttackEntry:
    """For a name, or for the user's own function."""
    if isinstance(method, AttackEntry):
        return method
    if not callable(method):
        return ATTACKS[str(method)]
    own_name = getattr(method, "__qualname__", type(method).__qualname__)
    name = f"{method.__module__}:{own_name}"
    return UsersAttack.of(name, name, method)
