"""An audit's budgets, each with its threat model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.attacks.target_nodes import is_recipe
from graphrobust.graphs.threat_model import (
    BY_NODE,
    CLASS,
    LISTED,
    TYPE,
    ThreatModel,
    Words,
    as_recorded,
    checked_words,
    refuse_label_budget,
    with_budget,
)
from graphrobust.support.errors import InputError
from graphrobust.support.options import AUDIT_RATIO
from graphrobust.verdicts.grid import Budget
from graphrobust.verdicts.records import Record

RATIOS = (0.02, 0.05, 0.1, 0.15)
FLIPS_PER_GRAPH = (1, 2, 3)  # those ratios of a molecule's edges are mostly less than one flip

_OWN_BUDGETS = ("target_nodes", "flips_per_target", "feature_budget", *BY_NODE)


class AuditLevel(NamedTuple):
    """One of an audit's budgets, with its threat model.

    `words` are checked, and say all that they imply. The ratio is None if they set the budget.

    An audit's levels differ only in their ratio, or in their flips per target.
    """

    ratio: float | None
    words: Words

    @property
    def per_target(self) -> int | str | None:
        return self.words.get("flips_per_target")

    @property
    def separate(self) -> bool:
        has_targets = "target_nodes" in self.words
        return has_targets and self.per_target is not None and "joint" not in self.words

    @property
    def size(self) -> Budget:
        return Budget(self.ratio or 0, self.per_target)

    @property
    def place(self) -> Record:
        """For a cell's identity."""
        if not self.words:
            return Record(ratio=self.ratio)
        threat_model = as_recorded(self.words)
        place = Record(
            ratio=self.ratio, threat_model=threat_model, flips_per_target=self.per_target
        )
        return place | Record.from_dict(self.words).only(["label_budget"])

    def in_a_collection(self) -> "AuditLevel":
        """Whose graphs are apart already, so that no target needs a copy."""
        joint = {"joint": True} if "target_nodes" in self.words else {}
        return AuditLevel(self.ratio, {**self.words, **joint})

    def with_flips(self, count: int) -> "AuditLevel":
        return AuditLevel(None, {**self.words, "flips_per_target": count})


def rising(levels: Sequence[AuditLevel]) -> list[AuditLevel]:
    """Each budget once."""
    by_size = {level.size: level for level in levels}
    return sorted(by_size.values(), key=lambda level: level.size.order)


def levels_of(
    ratios: Sequence[Any],
    counts: Sequence[Any],
    given: Words,
    min_flips: int | None = None,
    of_graphs: bool = False,
) -> list[AuditLevel]:
    """An audit's levels, rising.

    From the user's ratios, flips per target and other words. Any of them may be empty.
    `of_graphs` says that they are for a collection.
    """
    refuse_label_budget(given, "An audit")
    has_targets = given.get("target_nodes") is not None
    if min_flips is not None and (has_targets or of_graphs) and not (counts or ratios):
        counts = [max(min_flips - 1, 1)]  # the budget that decides the gate
    if of_graphs and not (counts or ratios or given.get("new_nodes")):
        counts = FLIPS_PER_GRAPH
    every = [checked_words({**given, "flips_per_target": count}) for count in counts or [None]]
    sizes: list[float | None] = [AUDIT_RATIO.check(ratio) for ratio in ratios]
    if not sizes:
        sizes = [None] if any(word in every[0] for word in _OWN_BUDGETS) else [*RATIOS]
    levels = [AuditLevel(r, with_budget(words, r is not None)) for r in sizes for words in every]
    levels = rising(
        [each for each in levels if each.per_target != 0 or "feature_budget" in each.words]
    )
    if not levels:
        raise InputError("--flips-per-target 0 leaves nothing to audit. Raise it.")
    _require_counted(levels, min_flips, of_graphs)
    return [each.in_a_collection() for each in levels] if of_graphs else levels


def require_scorable(level: AuditLevel, metric: str) -> None:
    if level.separate and metric not in ("accuracy", "recall"):
        raise InputError(
            f"Each target has its own copy of the graph, so there is no {metric}. "
            "Audit accuracy or recall, or add --joint."
        )


def _require_counted(levels: Sequence[AuditLevel], min_flips: int | None, of_graphs: bool) -> None:
    """That the audit can show whether a target needs `min_flips`."""
    if min_flips is None:
        return
    if not (levels[-1].separate or of_graphs):
        raise InputError(
            "--min-flips tests each target on its own copy of the graph. "
            "Give --target-nodes, and neither --ratio nor --joint."
        )
    most = levels[-1].per_target
    if isinstance(most, int) and most < min_flips - 1:
        raise InputError(
            f"--flips-per-target {most} cannot show that a target needs {min_flips} flips. "
            f"Raise it to {min_flips - 1}, or leave it out."
        )


def pinned(level: AuditLevel, resolved: ThreatModel) -> AuditLevel:
    """With its nodes in a form that a step is named by, so that an edited file is noticed."""
    words = dict(level.words)
    for name, word, nodes in (
        ("target_nodes", resolved.target_nodes, resolved.targets),
        ("controlled", resolved.controlled, resolved.controlled_nodes),
    ):
        if word is None:
            continue
        given = words[name]
        is_named = not isinstance(given, os.PathLike) and (
            word.startswith((CLASS, TYPE)) or is_recipe(word)
        )
        if is_named:
            words[name] = word
        elif word == LISTED:
            words[name] = list(nodes)
        else:
            words[name] = Path(str(given).strip()).absolute()
    return AuditLevel(level.ratio, words)
