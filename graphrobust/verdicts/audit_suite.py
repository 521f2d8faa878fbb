"""The attacks that an audit runs. A change to them is a new suite, with a new number."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from graphrobust.attacks import ATTACKS, AttackEntry
from graphrobust.graphs.perturbation import THREATS
from graphrobust.graphs.threat_model import Words, flag
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, choose
from graphrobust.support.options import EFFORT, Threat
from graphrobust.support.params import Param
from graphrobust.verdicts.soundness import FLOOR_MODEL

SUITE_NUMBER = 2  # records name it, so that figures of two suites are never compared


class Effort(NamedTuple):
    """How long the evasion suite's attacks run."""

    prbcd_steps: int
    search_passes: int


EFFORTS = {"quick": Effort(25, 200), "standard": Effort(100, 1000), "thorough": Effort(400, 5000)}


class PoisoningEffort(NamedTuple):
    """How long the poisoning suite's attacks run, and how many trainings score each graph."""

    fits: int
    flips_per_step: int
    meta_pgd_steps: int
    search_passes: int


POISONING_EFFORTS = {
    "quick": PoisoningEffort(1, 20, 8, 200),
    "standard": PoisoningEffort(2, 1, 20, 1000),
    "thorough": PoisoningEffort(3, 1, 40, 5000),
}


PARAMS = (
    Param("suite", Literal[2], SUITE_NUMBER, "refuse to run if the suite has another number"),
    EFFORT(EFFORT.unset),
    Param("true_labels", bool, True, "let the attacks read the test labels"),
)


@dataclass(frozen=True)
class Member:
    """One attack of the suite, with its aim and settings.

    One that `goes_on` starts from the earlier members' flips, and from its own smaller ones.
    """

    name: str
    attack: AttackEntry
    aim: str
    params: dict[str, Any] = field(default_factory=dict)
    goes_on: bool = False


@dataclass(frozen=True)
class Reach:
    """What is known of the model and the graph before the audit.

    `has_propagation` says whether Metattack can be aimed at it, and `typed` whether the graph has
    node types and relations.
    """

    uses_edges: bool = True
    has_gradient: bool = True
    has_propagation: bool = False
    learns_its_graph: bool = False
    inductive: bool = False
    typed: bool = False


@dataclass(frozen=True)
class Suite:
    """The attacks of an evasion audit. `own` are a user's attacks, which join the others."""

    threat: ClassVar[Threat] = "evasion"

    effort: str = "standard"
    true_labels: bool = True
    own: Sequence[AttackEntry] = ()

    @property
    def digest(self) -> str:
        """The user's own attacks are in the keys of the steps that run them."""
        return cache_key(SUITE_NUMBER, self.threat, settings_of(self, but=["own"]))

    def members(self, reach: Reach, words: Words | None = None) -> list[Member]:
        """Those that can honour the threat model. A user's choice is refused, not left out."""
        words = words or {}
        for entry in self.own:
            if reach.typed:
                entry.require_types(ATTACKS.builtin.values())
            entry.require_applicable(words, ATTACKS.builtin.values())
        every = self._every_member(reach, words)
        able = [member for member in every if not _objection(member.attack, reach, words)]
        if _any_adaptive(every) and not _any_adaptive(able):
            raise InputError(
                f"No adaptive attack of the suite remains: "
                f"{'; '.join(self.left_out(reach, words))}. Add your own with --attack."
            )
        return able

    def left_out(self, reach: Reach, words: Words) -> list[str]:
        """For each member that cannot honour the threat model, its name and the reason."""
        return [
            f"{member.name} {objection}"
            for member in self._every_member(reach, words)
            if (objection := _objection(member.attack, reach, words))
        ]

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        own = [own_member(entry) for entry in self.own]
        steps, passes = EFFORTS[self.effort]
        members = [builtin_member("random", "blind"), *own]
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        if "flips_per_target" in words:  # PRBCD would take all of its steps for each target
            members.append(builtin_member("nettack", "transfer"))
        else:
            members.append(builtin_member("prbcd", "transfer", steps=steps))
            if reach.has_gradient and reach.uses_edges:
                members.append(builtin_member("prbcd", "adaptive", steps=steps))
        return [*members, builtin_member("search", "adaptive", passes=passes)]


@dataclass(frozen=True)
class PoisoningSuite(Suite):
    """The attacks of a poisoning audit."""

    threat: ClassVar[Threat] = "poisoning"

    @property
    def fits(self) -> int:
        return POISONING_EFFORTS[self.effort].fits

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        members = [builtin_member("random", "blind"), *map(own_member, self.own)]
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        effort = POISONING_EFFORTS[self.effort]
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


def suite_for(
    threat: str, effort: str | None, true_labels: bool | None, own: Sequence[AttackEntry]
) -> Suite:
    """The suite for evasion or for poisoning. None stands for a default."""
    is_evasion = choose("threat", threat, THREATS) == "evasion"
    for entry in own:
        if entry.injects:
            raise InputError(f"An audit's budget is in flips, so {entry.name} cannot join it.")
        if entry.aimable and not is_evasion:
            entry.require_aimable("poisoning")
    effort = EFFORT.check(effort or EFFORT.unset)
    return (Suite if is_evasion else PoisoningSuite)(effort, true_labels is not False, own)


def _objection(entry: AttackEntry, reach: Reach, words: Words) -> str | None:
    if reach.typed and not entry.knows_types:
        return "cannot keep to the graph's node types and relations"
    refused = entry.unhonoured(words)
    return f"cannot honour {' or '.join(map(flag, refused))}" if refused else None


def _any_adaptive(members: Sequence[Member]) -> bool:
    return any(member.aim == "adaptive" for member in members)


def builtin_member(method: str, aim: str, **params: Any) -> Member:
    entry = ATTACKS.builtin[method]
    name = method if aim == "blind" else f"{method} ({aim})"
    return Member(name, entry, aim, params, entry.takes_starts)


def own_member(entry: AttackEntry) -> Member:
    return Member(entry.name, entry, "adaptive" if entry.aimable else entry.aim)


def poisoning_reach(entry: ModelEntry, inductive: bool = False) -> Reach:
    """What a poisoning audit can know of a model before it is trained."""
    from graphrobust.models.base import Model

    is_built_in = not isinstance(entry, UserEntry)
    return Reach(
        uses_edges=entry.name != FLOOR_MODEL,
        has_propagation=is_built_in and entry.load().propagation is not Model.propagation,
        learns_its_graph=entry.learns_its_graph,
        inductive=inductive,
    )
