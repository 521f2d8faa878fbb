"""The attacks that an audit runs. A change to them is a new suite, with a new number."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.threats import Words, flag, require_honoured
from graphrobust.graphs.perturbation import THREATS, Threat
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.runner.user_code import Code
from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Param, checked
from graphrobust.verdicts.soundness import FLOOR_MODEL

# MERGED: The audit's attacks. A change to them is a new suite, with a new number.
LATEST = 2
MOST_NODES_FOR_ALL_PAIRS = 10_000


class Effort(NamedTuple):
    prbcd_steps: int
    search_passes: int


EFFORTS = {"quick": Effort(25, 200), "standard": Effort(100, 1000), "thorough": Effort(400, 5000)}

PARAMS = (
    Param("suite", Literal[2], LATEST, "the suite's number, to keep it when a later one comes"),
    Param("effort", str, "standard", "quick, standard or thorough"),
    Param("true_labels", bool, True, "let the attacks read the test labels"),
)


@dataclass(frozen=True)
class Member:
    """One that `goes_on` starts from the earlier members' flips, and from its own smaller ones."""

    name: str
    code: Code
    aim: str
    params: dict[str, Any] = field(default_factory=dict)
    goes_on: bool = False


@dataclass(frozen=True)
class Reach:
    """What is known of the model and the graph before the audit.

    `all_pairs` says whether the model's gradient can be had for every pair at once, and
    `has_propagation` whether Metattack can be aimed at it.
    """

    uses_edges: bool = True
    has_gradient: bool = True
    all_pairs: bool = False
    nodes: int = 0
    has_propagation: bool = False
    learns_its_graph: bool = False
    inductive: bool = False


@dataclass(frozen=True)
class Suite:
    """`own` are a user's attacks, which join the others."""

    threat: ClassVar[Threat] = "evasion"

    number: int
    effort: str | None
    true_labels: bool
    own: Sequence[Code] = ()

    @staticmethod
    def of(
        number: int, effort: str | None, true_labels: bool | None, own: Sequence[Code]
    ) -> "Suite":
        """None stands for the suite's own default."""
        number = checked("suite", number, Literal[1, 2])
        for code in own:
            if code.attack().injects:
                raise InputError(f"An audit's budget is in flips, so {code.name} cannot join it.")
        if number == 1:
            if effort is not None:
                raise InputError("Suite 1 has a fixed effort. Leave out --effort, or use suite 2.")
            return Suite(number, None, bool(true_labels), own)
        effort = choose("effort", effort or "standard", EFFORTS)
        return Suite(number, effort, true_labels is not False, own)

    def members(self, reach: Reach, words: Words | None = None) -> list[Member]:
        """Those that can honour the threat model. A user's choice is refused, not left out."""
        words = words or {}
        for code in self.own:
            require_honoured(code.attack(), words)
        every = self._every_member(reach, words)
        able = [member for member in every if not member.code.attack().unhonoured(words)]
        if _any_adaptive(every) and not _any_adaptive(able):
            raise InputError(
                f"No adaptive attack of suite {self.number} remains: "
                f"{'; '.join(self.left_out(reach, words))}. Use another suite, or add --attack."
            )
        return able

    def left_out(self, reach: Reach, words: Words) -> list[str]:
        """For each member that cannot honour the threat model, its name and the reason."""
        return [
            f"{member.name} cannot honour {' or '.join(map(flag, refused))}"
            for member in self._every_member(reach, words)
            if (refused := member.code.attack().unhonoured(words))
        ]

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        own = [own_member(code) for code in self.own]
        if self.number == 1:
            return [*_first_suite(reach), *own]
        steps, passes = EFFORTS[self.effort or "standard"]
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


def _any_adaptive(members: Sequence[Member]) -> bool:
    return any(member.aim == "adaptive" for member in members)


def _first_suite(reach: Reach) -> list[Member]:
    members = [builtin_member("random", "blind"), builtin_member("dice", "blind")]
    for aim in ["transfer", "adaptive"] if reach.has_gradient else ["transfer"]:
        is_small = reach.nodes <= MOST_NODES_FOR_ALL_PAIRS
        all_pairs = is_small and (reach.all_pairs or aim == "transfer")
        method, plain = ("pgd", {"sharpen": False}) if all_pairs else ("prbcd", {})
        members += [
            builtin_member("prbcd", aim, loss="probability-margin", steps=100),
            builtin_member(method, aim, loss="tanh-margin", steps=100, **plain),
            builtin_member("grbcd", aim, loss="masked-cross-entropy", steps=100),
        ]
    return members


def builtin_member(method: str, aim: str, **params: Any) -> Member:
    entry = ATTACKS.builtin[method]
    about = ", ".join([aim, params["loss"]] if "loss" in params else [aim])
    name = method if aim == "blind" else f"{method} ({about})"
    return Member(name, Code.of(entry), aim, params, entry.takes_starts)


def own_member(code: Code) -> Member:
    entry = code.attack()
    return Member(code.name, code, "adaptive" if entry.aimable else entry.aim)


# MERGED: The attacks of the poisoning audit. A change to them is a new suite, with a new number.
class PoisoningEffort(NamedTuple):
    fits: int
    flips_per_step: int
    meta_pgd_steps: int
    search_passes: int


POISONING_EFFORTS = {
    "quick": PoisoningEffort(1, 20, 8, 200),
    "standard": PoisoningEffort(2, 1, 20, 1000),
    "thorough": PoisoningEffort(3, 1, 40, 5000),
}


@dataclass(frozen=True)
class PoisoningSuite(Suite):
    threat: ClassVar[Threat] = "poisoning"

    @property
    def fits(self) -> int:
        return POISONING_EFFORTS[self.effort or "standard"].fits

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        members = [builtin_member("random", "blind"), *map(own_member, self.own)]
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        effort = POISONING_EFFORTS[self.effort or "standard"]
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
