"""The attacks that an audit runs. A change to them is a new suite, with a new number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, ClassVar, NamedTuple

from graphrobust.attacks import ATTACKS, AttackEntry
from graphrobust.graphs.items import PAIR_TASKS, TITLES
from graphrobust.graphs.perturbation import THREATS
from graphrobust.graphs.threat_model import Words, flag
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, choose
from graphrobust.support.options import EFFORT, TIME_LIMIT, Threat
from graphrobust.support.params import Count, Param
from graphrobust.verdicts.soundness import FLOOR_MODEL

SUITE_NUMBER = 3  # records name it, so that figures of two suites are never compared


class Effort(NamedTuple):
    """How long the evasion suite's attacks run. The search's rounds share its passes."""

    prbcd_steps: int
    search_passes: int


EFFORTS = {"quick": Effort(25, 200), "standard": Effort(25, 1200), "thorough": Effort(200, 5000)}
# Embeddings are wide, so each pass costs more. PRBCD suffers most, and the search soon passes it.
LINK_EFFORTS = EFFORTS | {"quick": Effort(0, 200), "standard": Effort(0, 600)}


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

_CAP = 1.5  # times the greatest effort's passes: a gate asks for no doubling that would pass it


class SearchRun(NamedTuple):
    """One run of the search: from the best flips so far, or else `afresh`."""

    passes: int
    afresh: bool


PARAMS = (
    Param("suite", Count, SUITE_NUMBER, "refuse to run if the suite has another number"),
    EFFORT(EFFORT.unset),
    TIME_LIMIT(kind=TIME_LIMIT.kind | None),
    Param("true_labels", bool, True, "let the attacks read the test labels"),
)


@dataclass(frozen=True)
class Member:
    """One attack of the suite, with its aim and settings.

    One that `goes_on` starts from the flips of each earlier member that `leads`, and from its own
    smaller ones. One that `doubles` is run in rounds of twice the effort. Any other counts from
    one `round` of the doubling on.
    """

    name: str
    attack: AttackEntry
    aim: str
    params: dict[str, Any] = field(default_factory=dict)
    goes_on: bool = False
    leads: bool = False
    doubles: bool = False
    round: int = 0


@dataclass(frozen=True)
class Reach:
    """What is known of the model and the graph before the audit.

    `has_propagation` says whether Metattack can be aimed at it, and `typed` whether the graph has
    node types and relations. Only the examination can tell that it `is_random`. `task` is
    the graph's. It `is_too_large` for gradient attacks if it has many edges and few can be changed.
    """

    uses_edges: bool = True
    has_gradient: bool = True
    has_propagation: bool = False
    learns_its_graph: bool = False
    inductive: bool = False
    typed: bool = False
    is_random: bool = False
    is_too_large: bool = False
    task: str = "node"


@dataclass(frozen=True)
class Suite:
    """The attacks of an evasion audit. `own` are a user's attacks, which join the others."""

    threat: ClassVar[Threat] = "evasion"
    first_rounds: ClassVar[int] = 3  # that the effort has. A gate may ask for more

    effort: str = "standard"
    true_labels: bool = True
    own: Sequence[AttackEntry] = ()

    @property
    def digest(self) -> str:
        """The user's own attacks are in the keys of the steps that run them."""
        return cache_key(SUITE_NUMBER, self.threat, settings_of(self, but=["own"]))

    @property
    def _efforts(self) -> Mapping[str, "Effort | PoisoningEffort"]:
        return EFFORTS

    def for_task(self, task: str) -> "Suite":
        is_for_links = task == "link" and self.threat == "evasion"
        return LinkSuite(self.effort, self.true_labels, self.own) if is_for_links else self

    def passes_in(self, round: int) -> int:
        """The search's, which double from round to round."""
        passes = self._efforts[self.effort].search_passes
        return max(passes * 2**round // (2**self.first_rounds - 1), 1)

    def passes_by(self, rounds: int) -> int:
        return sum(map(self.passes_in, range(rounds)))

    def times_quick(self, rounds: int) -> float:
        return self.passes_by(rounds) / min(each.search_passes for each in self._efforts.values())

    @property
    def most_rounds(self) -> int:
        """The cap on a gated audit, which is about the thorough effort."""
        most = _CAP * max(each.search_passes for each in self._efforts.values())
        return next(n for n in count(self.first_rounds) if self.passes_by(n + 1) > most)

    def runs_in(self, round: int) -> list[SearchRun]:
        """Two rounds afresh, and one from the best of all. A further one has a run of each kind."""
        passes = self.passes_in(round)
        if round < self.first_rounds:
            return [SearchRun(passes, afresh=round < self.first_rounds - 1)]
        return [
            SearchRun(max(passes // 3, 1), afresh=True),
            SearchRun(passes - passes // 3, afresh=False),
        ]

    def members(self, reach: Reach, words: Words | None = None) -> list[Member]:
        """Those that can honour the threat model. A user's choice is refused, not left out."""
        words = words or {}
        for entry in self.own:
            entry.require_task(reach.task, ATTACKS.builtin.values())
            if reach.typed:
                entry.require_types(ATTACKS.builtin.values())
            entry.require_applicable(words, ATTACKS.builtin.values())
        every = self._every_member(reach, words)
        able = [member for member in every if not _objection(member, reach, words, self.threat)]
        if _any_adaptive(every) and not _any_adaptive(able):
            raise InputError(
                f"No adaptive attack of the suite remains: "
                f"{'; '.join(self.left_out(reach, words))}. Add your own with --attack."
            )
        return able

    def further_members(self, reach: Reach, words: Words, round: int) -> list[Member]:
        """Those that join in a round that a gate asks for.

        Noise can stall the adaptive search, so the one on a surrogate has to double too.
        """
        if not reach.is_random:
            return []
        replay = builtin_member("search", "transfer", passes=self.passes_in(round))
        name = f"search (transfer, round {round + 1})"
        return [replace(replay, name=name, leads=True, round=round)]

    def left_out(self, reach: Reach, words: Words) -> list[str]:
        """For each member that does not apply, its name and the reason."""
        return [
            f"{member.name} {objection}"
            for member in self._every_member(reach, words)
            if (objection := _objection(member, reach, words, self.threat))
        ]

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        own = [own_member(entry) for entry in self.own]
        steps, passes = self._efforts[self.effort][-2:]
        members = [builtin_member("random", "blind"), *own]
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        if reach.task == "graph":  # each graph gets the worst of all; a surrogate would add little
            members.append(builtin_member("grbcd", "adaptive"))
            members = [*map(_leading, members)]
        elif not steps or (reach.task in PAIR_TASKS and "flips_per_target" in words):
            pass  # the search goes alone
        elif "flips_per_target" in words:  # PRBCD would take all of its steps for each target
            members.append(_leading(builtin_member("nettack", "transfer")))
        else:
            transferred = builtin_member("prbcd", "transfer", steps=steps)
            members.append(
                replace(transferred, leads=not (reach.has_gradient and reach.uses_edges))
            )
            if reach.uses_edges:
                members.append(_leading(builtin_member("prbcd", "adaptive", steps=steps)))
        if reach.is_random:  # a surrogate has no noise to mislead the search
            members.append(_leading(builtin_member("search", "transfer", passes=passes)))
        # What the last round starts from is no gain of that round's.
        members = [replace(each, round=self.first_rounds - 1 - each.leads) for each in members]
        return [*members, replace(builtin_member("search", "adaptive"), doubles=True)]


@dataclass(frozen=True)
class LinkSuite(Suite):
    """The attacks of an evasion audit of link prediction."""

    @property
    def _efforts(self) -> Mapping[str, Effort]:
        return LINK_EFFORTS


@dataclass(frozen=True)
class PoisoningSuite(Suite):
    """The attacks of a poisoning audit."""

    threat: ClassVar[Threat] = "poisoning"
    first_rounds: ClassVar[int] = 2

    @property
    def _efforts(self) -> Mapping[str, PoisoningEffort]:
        return POISONING_EFFORTS

    @property
    def fits(self) -> int:
        return POISONING_EFFORTS[self.effort].fits

    def _every_member(self, reach: Reach, words: Words) -> list[Member]:
        members = [builtin_member("random", "blind"), *map(own_member, self.own)]
        effort = POISONING_EFFORTS[self.effort]
        if reach.task == "link":  # its edges are its labels, so they poison even an MLP
            members.append(
                _leading(builtin_member("search", "transfer", passes=effort.search_passes))
            )
        if not (reach.uses_edges or "feature_budget" in words):
            return members
        is_thorough = self.effort == "thorough"
        per_target = "flips_per_target" in words
        batch = 1 if per_target else effort.flips_per_step
        members.append(builtin_member("metattack", "transfer", flips_per_step=batch))
        if per_target:
            members.append(builtin_member("nettack", "transfer"))
        elif is_thorough:
            members.append(builtin_member("minmax", "transfer"))
        needs_replay = reach.learns_its_graph or (reach.is_random and reach.task != "link")
        if needs_replay and not reach.inductive:
            replay = builtin_member("search", "transfer", passes=effort.search_passes)
            members.append(_leading(replay))
        for round in range(self.first_rounds):
            members += self._new_in(round, reach, words)
        return members

    def further_members(self, reach: Reach, words: Words, round: int) -> list[Member]:
        new = self._new_in(round, reach, words)
        return [member for member in new if not _objection(member, reach, words, self.threat)]

    def _new_in(self, round: int, reach: Reach, words: Words) -> list[Member]:
        """One that is at its greatest effort already is not run again."""
        before = [each.params for each in self._aimed(round - 1, reach, words)] if round else []
        last = self.first_rounds - 1
        usual = [each.params for each in self._aimed(last, reach, words)]

        def named(member: Member) -> str:
            times = "" if member.params in usual else f", {2.0 ** (round - last):g}×"
            return member.name.replace(")", f"{times})")

        return [
            replace(each, name=named(each), round=round)
            for each in self._aimed(round, reach, words)
            if each.params not in before
        ]

    def _aimed(self, round: int, reach: Reach, words: Words) -> list[Member]:
        """The attacks on the model itself, each with twice its effort of the round before."""
        if reach.learns_its_graph:
            return []
        effort, times = POISONING_EFFORTS[self.effort], 2.0 ** (round - self.first_rounds + 1)
        members = []
        if reach.has_propagation:
            is_exact = "flips_per_target" in words or effort.flips_per_step == 1
            batch = 1 if is_exact else max(int(effort.flips_per_step / times), 1)
            members.append(builtin_member("metattack", "adaptive", flips_per_step=batch))
        if self.effort == "thorough" or not reach.has_propagation:
            most = _CAP * max(each.meta_pgd_steps for each in POISONING_EFFORTS.values())
            steps = max(int(min(effort.meta_pgd_steps * times, most)), 1)
            ascent = builtin_member("meta-pgd", "adaptive", steps=steps)
            members.append(replace(ascent, goes_on=False, leads=True))
        if not reach.inductive:  # or the test nodes are not in the graph that is poisoned
            members.append(
                _leading(builtin_member("search", "adaptive", passes=self.passes_in(round)))
            )
        return members


def require_this_suite(number: int) -> None:
    if number != SUITE_NUMBER:
        raise InputError(
            f"This audit is pinned to suite {number}, and only suite {SUITE_NUMBER} can be run. "
            f"Its attacks differ, so scores change. Write `suite: {SUITE_NUMBER}`, check the "
            "gates' limits, and run any baseline again."
        )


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


def _objection(member: Member, reach: Reach, words: Words, threat: Threat) -> str | None:
    entry = member.attack
    if reach.task not in entry.served:
        return f"does not apply to {TITLES[reach.task]}"
    if reach.typed and not entry.knows_types:
        return "cannot keep to the graph's node types and relations"
    if refused := entry.unhonoured(words):
        return f"cannot honour {' or '.join(map(flag, refused))}"
    if threat == "evasion" and entry.built_in and entry.follows_gradients:
        if reach.is_too_large:
            return "would run the whole of a large graph for a few controlled nodes"
        if member.aim == "adaptive" and not reach.has_gradient:
            return "gets no gradient for the edges from this model"
    return None


def _any_adaptive(members: Sequence[Member]) -> bool:
    return any(member.aim == "adaptive" for member in members)


def builtin_member(method: str, aim: str, **params: Any) -> Member:
    entry = ATTACKS.builtin[method]
    name = method if aim == "blind" else f"{method} ({aim})"
    return Member(name, entry, aim, params, entry.takes_starts)


def _leading(member: Member) -> Member:
    return replace(member, leads=True)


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
