"""The attacks of the poisoning audit. A change to them is a new suite, with a new number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from graphrobust.attacks.threats import Words
from graphrobust.experiments.audit.suite import Member, Reach, Suite, builtin_member, own_member
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.soundness import FLOOR_MODEL
from graphrobust.graphs.perturbation import THREATS, Threat
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.support.errors import InputError, choose


class Effort(NamedTuple):
    fits: int
    flips_per_step: int
    meta_pgd_steps: int
    search_passes: int


EFFORTS = {
    "quick": Effort(1, 20, 8, 200),
    "standard": Effort(2, 1, 20, 1000),
    "thorough": Effort(3, 1, 40, 5000),
}


@dataclass(frozen=True)
class PoisoningSuite(Suite):
    threat: ClassVar[Threat] = "poisoning"

    @property
    def fits(self) -> int:
        return EFFORTS[self.effort or "standard"].fits

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        members = [builtin_member("random", "blind"), *map(own_member, self.own)]
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        effort = EFFORTS[self.effort or "standard"]
        is_thorough = self.effort == "thorough"
        per_target = "flips_per_target" in words
        batch = 1 if per_target else effort.flips_per_step
        members.append(builtin_member("metattack", "transfer", flips_per_step=batch))
        if per_target:
            members.append(builtin_member("nettack", "transfer"))
        elif is_thorough:
            members.append(builtin_member("minmax", "transfer"))
        if not reach.learns_its_graph:
            if reach.has_propagation:
                members.append(builtin_member("metattack", "adaptive", flips_per_step=batch))
            if is_thorough or not reach.has_propagation:
                ascent = builtin_member("meta-pgd", "adaptive", steps=effort.meta_pgd_steps)
                members.append(replace(ascent, goes_on=False))
        if not reach.inductive:  # or the test nodes are not in the graph that is poisoned
            aim = "transfer" if reach.learns_its_graph else "adaptive"
            members.append(builtin_member("search", aim, passes=effort.search_passes))
        return members


def poisoning_reach(entry: ModelEntry, inductive: bool = False) -> Reach:
    from graphrobust.models.base import Model

    is_built_in = not isinstance(entry, UserEntry)
    return Reach(
        uses_edges=entry.name != FLOOR_MODEL,
        has_propagation=is_built_in and entry.load().propagation is not Model.propagation,
        learns_its_graph=entry.learns_its_graph,
        inductive=inductive,
    )


def suite_for(
    threat: str, number: int, effort: str | None, true_labels: bool | None, own: Sequence[Code]
) -> Suite:
    """As `Suite.of`, for evasion or for poisoning."""
    suite = Suite.of(number, effort, true_labels, own)
    if choose("threat", threat, THREATS) == "evasion":
        return suite
    if suite.number == 1:
        raise InputError("Suite 1 has only evasion attacks. Use suite 2 for poisoning.")
    for entry in (code.attack() for code in own):
        if entry.aimable:
            entry.require_aimable("poisoning", "native")
    return PoisoningSuite(suite.number, suite.effort, suite.true_labels, own)
