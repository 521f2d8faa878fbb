"""The attacks by name. A new one takes a file beside this and an entry here."""

from dataclasses import dataclass
from typing import Any, Literal

from graphrobust.graph import Threat
from graphrobust.params import Param
from graphrobust.registry import Entry, Registry


@dataclass(frozen=True)
class AttackEntry(Entry):
    """An attack's registration. Its target is a function `(task, **params) -> flips`.

    Unless `knows_test_labels` is set, the labels outside the training and validation sets are erased
    from the graph that it gets.
    """

    threat: Threat = "evasion"
    aim: Literal["blind", "transfer"] = "blind"
    knows_test_labels: bool = False


def _builtin(name: str, summary: str, *params: Param, **traits: Any) -> AttackEntry:
    return AttackEntry(name, f"{__name__}.{name}:{name}", summary, params, **traits)


ATTACKS = Registry(
    "attack",
    _builtin("dice", "Remove same-class edges, add cross-class ones", knows_test_labels=True),
    _builtin("random", "Remove and add edges blindly: the control", threat="poisoning"),
)
