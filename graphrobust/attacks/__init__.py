"""The attacks by name. A new one takes a file in methods/ and an entry here."""

from typing import Any

from graphrobust.attacks import params
from graphrobust.attacks.interface import AttackEntry, users_own
from graphrobust.graphs.threat_model import EDGE_RULES, EVERYTHING, FEATURES, GOAL
from graphrobust.support.params import Param
from graphrobust.support.registry import Registry

_POISONS: dict[str, Any] = {"threat": "poisoning", "aim": "transfer"}
_THROUGH_FIT: dict[str, Any] = {**_POISONS, "aimable": True, "honours": (*GOAL, *EDGE_RULES)}
_AIMABLE: dict[str, Any] = {"aim": "transfer", "aimable": True}
_BY_GRADIENT: dict[str, Any] = {**_AIMABLE, "follows_gradients": True}
_IN_BLOCKS: dict[str, Any] = {**_BY_GRADIENT, "honours": EVERYTHING}
_LOCAL: dict[str, Any] = {"aim": "transfer", "one_target": True}
_BY_PAIR = ("controlled", "flips", "min_degree")  # a search of all pairs has one budget for all


def _builtin(name: str, summary: str, own: tuple[Param, ...] = (), **traits: Any) -> AttackEntry:
    function = name.replace("-", "_")
    target = f"{__name__}.methods.{function}:{function}"
    return AttackEntry(name, target, summary, own, built_in=True, **traits)


ATTACKS = Registry(
    "attack",
    users_own,
    _builtin(
        "dice",
        "Remove same-class edges, add cross-class ones",
        knows_test_labels=True,
        knows_arcs=True,
        honours=(*GOAL, *EDGE_RULES),
    ),
    _builtin(
        "random",
        "Remove and add edges blindly: the control",
        threat="poisoning",
        knows_arcs=True,
        honours=EVERYTHING,
    ),
    _builtin(
        "metattack", "Greedy flips by meta-gradient", params.METATTACK, greedy=True, **_THROUGH_FIT
    ),
    _builtin(
        "meta-pgd",
        "Projected ascent through a model's own training",
        params.META_PGD,
        follows_gradients=True,
        takes_starts=True,
        resumes=True,
        **_THROUGH_FIT,
    ),
    _builtin(
        "minmax",
        "PGD against a model that keeps training",
        params.MINMAX,
        honours=_BY_PAIR,
        **_POISONS,
    ),
    _builtin(
        "pgd",
        "Projected ascent over all pairs",
        params.PGD,
        honours=(*GOAL, *_BY_PAIR, *FEATURES),
        **_BY_GRADIENT,
    ),
    _builtin("prbcd", "Projected ascent over a random block of pairs", params.PRBCD, **_IN_BLOCKS),
    _builtin("grbcd", "Greedy flips from a random block of pairs", params.GRBCD, **_IN_BLOCKS),
    _builtin(
        "search",
        "Local search by forward passes",
        params.SEARCH,
        outlasts_training=True,
        takes_starts=True,
        knows_arcs=True,
        honours=EVERYTHING,
        **_AIMABLE,
    ),
    _builtin(
        "nettack",
        "Greedy flips and edits by one target's exact margin",
        params.NETTACK,
        honours=EVERYTHING,
        reference_honours=GOAL,
        **_LOCAL,
    ),
    _builtin(
        "fga",
        "Greedy flips by the gradient of one target's loss",
        params.FGA,
        honours=(*GOAL, *EDGE_RULES),
        reference_honours=GOAL,
        **_LOCAL,
    ),
    _builtin(
        "sga",
        "The same on a linear model, towards the runner-up class",
        params.SGA,
        honours=(*GOAL, *EDGE_RULES),
        **_LOCAL,
    ),
    _builtin(
        "injection",
        "New nodes with optimised features",
        params.INJECTION,
        injects=True,
        honours=GOAL,
        **_BY_GRADIENT,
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
    return users_own(name, name, method)
