"""The attacks by name. A new one takes a file beside this and an entry here."""

import inspect
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from graphrobust.graphs.graph import Threat
from graphrobust.support.errors import InputError
from graphrobust.support.params import Count, NonNegative, Param, Positive, Share
from graphrobust.support.plugins import load_target
from graphrobust.support.registry import Entry, Registry

Loss = Literal[
    "cross-entropy", "masked-cross-entropy", "margin", "tanh-margin", "probability-margin"
]

TRUE_LABELS = Param(
    "true_labels", bool, False, "read the test labels, in place of a model's predictions"
)
LOSS = Param(
    "loss",
    Loss,
    "margin",
    "cross-entropy, masked-cross-entropy, margin, tanh-margin or probability-margin",
)
TARGETS = Param(
    "targets", Literal["train", "test", "all"], "test", "the nodes in the loss: train, test or all"
)
STEPS = Param("steps", Count, 200, "gradient steps")
STEP_SIZE = Param(
    "step_size", Positive | None, None, "the first step's size; if unset, it grows with the budget"
)
METATTACK = (
    Param(
        "train_weight", Share, 0.0, "the training loss's share: 0 is Meta-Self and 1 is Meta-Train"
    ),
    Param(
        "inner_steps",
        Annotated[int, Field(ge=1, le=10_000)],
        100,
        "training steps to differentiate through",
    ),
    Param("flips_per_step", Count, 1, "flips to take from each meta-gradient"),
    Param("allow_singletons", bool, False, "allow a flip to isolate a node"),
    Param(
        "degree_cutoff",
        Positive | None,
        None,
        "limit on the degrees' likelihood ratio; its authors use 0.004",
    ),
    TRUE_LABELS,
)
MINMAX = (
    LOSS("cross-entropy"),
    TARGETS("train"),
    STEPS,
    replace(STEP_SIZE(200.0), kind=Positive),
    TRUE_LABELS,
)
PGD = (LOSS, TARGETS, STEPS, STEP_SIZE, TRUE_LABELS)
BLOCK_SIZE = Param(
    "block_size",
    Count | None,
    None,
    "non-edges in play at each step; if unset, it grows with the budget",
)
PRBCD = (LOSS("probability-margin"), TARGETS, STEPS(400), STEP_SIZE, BLOCK_SIZE, TRUE_LABELS)
GRBCD = (LOSS("masked-cross-entropy"), TARGETS, STEPS(125), BLOCK_SIZE, TRUE_LABELS)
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
)
_AIMABLE: dict[str, Any] = {"aim": "transfer", "aimable": True}


@dataclass(frozen=True)
class AttackEntry(Entry):
    """An attack's registration. Its target is a function `(task, **params) -> flips`.

    A `greedy` one is a generator `(task, flips_so_far, **params)` of further flips, whatever the budget.
    One that `injects` returns an `Injection`. An `aimable` one attacks the task's `victim`, if it has one.
    Unless `knows_test_labels` or the parameter `true_labels` is set, the labels outside the training and
    validation sets are erased from the graph that it gets.
    """

    threat: Threat = "evasion"
    aim: Literal["blind", "transfer"] = "blind"
    knows_test_labels: bool = False
    greedy: bool = False
    aimable: bool = False
    injects: bool = False
    given: Any = None  # the function itself, where the user passed that and not its name

    def load(self) -> Any:
        return self.given or super().load()

    def require_aimable(self, threat: str, backend: str) -> None:
        if not self.aimable or backend != "native":
            raise InputError(
                f"{self.name} cannot be aimed at a model. Use the native pgd, prbcd, grbcd or injection."
            )
        if threat != "evasion":
            raise InputError(
                "A trained model can be attacked only after its training. Use evasion."
            )


def _builtin(name: str, summary: str, *params: Param, **traits: Any) -> AttackEntry:
    return AttackEntry(name, f"{__name__}.methods.{name}:{name}", summary, params, **traits)


def _users_own(name: str, target: str, given: Any = None) -> AttackEntry:
    """Its parameters are its keyword arguments, and its traits are attributes of the function."""
    function = given or load_target(target)
    params = tuple(
        Param(
            p.name,
            Any if p.default is None else type(p.default),
            p.default,
            f"a parameter of {name}",
        )
        for p in inspect.signature(function).parameters.values()
        if p.default is not p.empty
    )
    traits = {
        key: getattr(function, key)
        for key in ("threat", "aim", "knows_test_labels")
        if hasattr(function, key)
    }
    return AttackEntry(name, target, "A user's own", params, given=given, **traits)


ATTACKS = Registry(
    "attack",
    _users_own,
    _builtin("dice", "Remove same-class edges, add cross-class ones", knows_test_labels=True),
    _builtin("random", "Remove and add edges blindly: the control", threat="poisoning"),
    _builtin(
        "metattack",
        "Greedy flips by meta-gradient",
        *METATTACK,
        threat="poisoning",
        aim="transfer",
        greedy=True,
    ),
    _builtin(
        "minmax",
        "PGD against a model that keeps training",
        *MINMAX,
        threat="poisoning",
        aim="transfer",
    ),
    _builtin("pgd", "Projected ascent over all pairs", *PGD, **_AIMABLE),
    _builtin("prbcd", "Projected ascent over a random block of pairs", *PRBCD, **_AIMABLE),
    _builtin("grbcd", "Greedy flips from a random block of pairs", *GRBCD, **_AIMABLE),
    _builtin(
        "injection", "New nodes with optimised features", *INJECTION, injects=True, **_AIMABLE
    ),
)


def attack_entry(method: Any) -> AttackEntry:
    """For a name, or for the user's own function."""
    if isinstance(method, AttackEntry):
        return method
    if not callable(method):
        return ATTACKS[str(method)]
    name = f"{method.__module__}:{getattr(method, '__qualname__', type(method).__qualname__)}"
    return _users_own(name, name, method)
