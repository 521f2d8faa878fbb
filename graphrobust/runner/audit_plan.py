"""The cells of an audit: one model under each member of the suite, and an MLP as its floor.

They are not all known at the start. The examination may find the model random, a gate may ask for
another doubling, and a time limit may cut an attack short. So the plan follows the results folder.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.attacks.unspent_budget import FEWEST
from graphrobust.graphs.threat_model import with_edge_values
from graphrobust.runner.audit_search import DoublingStep, attempts
from graphrobust.runner.audit_steps import FewestCellStep, FewestStep, floor_step, refit_cells
from graphrobust.runner.cells import Cell, CellStep, Measures
from graphrobust.runner.graph_steps import AttackStep
from graphrobust.runner.model_steps import Fit
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import StepOutput
from graphrobust.runner.store import Store
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.verdicts.audit_budgets import AuditLevel, rising
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.audit_suite import (
    Member,
    PoisoningSuite,
    Reach,
    Suite,
    poisoning_reach,
)
from graphrobust.verdicts.grid import Budget, grouped
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import FLOOR_MODEL, is_random

FLOOR = "mlp floor"

_RUNGS = (0, 1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
_MOST_RUNG_BY_DEGREE = 10

# What a time limit keeps back, to score the best graph so far and to write the results.
_PASSES_TO_SCORE = 15
_SECONDS_TO_WRITE = 0.5
_MOST_KEPT_BACK = 0.4  # of the limit


@dataclass(frozen=True)
class Target:
    """A model on a clean graph. `place` is the identity of its clean cell.

    The MLP is fitted with `train_seed`.
    """

    graph: StepOutput
    fit: Fit
    attack_seed: int
    train_seed: int
    place: Record


@dataclass
class Clock:
    """The seconds that an audit has had, and whether its time limit has stopped any work."""

    spent: float = 0.0
    is_late: bool = False


class AuditPlan:
    """One audit as it goes. Its `peers` are the same audit at the efforts that baselines had."""

    def __init__(
        self,
        target: Target,
        suite: Suite,
        reach: Reach,
        levels: Sequence[AuditLevel],
        measures: Measures,
        time_limit: float | None = None,
    ) -> None:
        self.target = target
        self.suite = suite = suite.for_task(reach.task)
        self.reach = reach
        self.levels = rising(levels)
        self.measures = replace(measures, spectrum=False, peak_memory=False, examines=False)
        self.time_limit = time_limit
        self.clock = Clock()
        self.peers: dict[str, AuditPlan] = {}
        self.left_out = suite.left_out(reach, self.levels[0].words)
        self._rounds: dict[Budget, int] = {}  # that gates have asked for
        self._lineup: _Lineup | None = None

    @staticmethod
    def in_a_spec(
        target: Target,
        suite: Suite,
        levels: Sequence[AuditLevel],
        measures: Measures,
        time_limit: float | None,
        task: str,
    ) -> "AuditPlan":
        """Of a model that has not been trained yet."""
        reach = Reach(uses_edges=target.place.model != FLOOR_MODEL, task=task)
        levels = [level.in_a_collection() for level in levels] if task == "graph" else levels
        if suite.threat == "poisoning":
            reach = replace(poisoning_reach(target.fit.recipe.entry()), task=task)
        return AuditPlan(target, suite, reach, levels, measures, time_limit)

    @cached_property
    def digest(self) -> str:
        """Of what was asked for, however far it gets."""
        steps = [cell.step for cell in self._from_scratch.cells]
        return cache_key(steps, self.suite, self.measures.scoring)

    def cells(self, store: Store) -> list[Cell]:
        """The model's clean cell, the MLP's, and then the attacks', as far as they are known.

        Under poisoning all but the MLP's come once for each fresh training.
        """
        lineup = self._lined_up(store)
        return lineup.so_far if self.clock.is_late else lineup.cells

    def wanted(self, store: Store) -> Iterator[tuple[list[Cell], bool]]:
        """What to compute next, the most pressing first, and whether the time limit may stop it."""
        lineup = self._lined_up(store)
        if lineup.is_examined and self.time_limit is None:
            yield lineup.cells, False
        yield lineup.first, False
        if lineup.is_examined and self.clock.is_late:
            yield lineup.to_score_late, False
        elif lineup.is_examined:
            yield lineup.by_urgency, True

    @contextmanager
    def working(self, store: Store, may_stop: bool) -> Iterator[float | None]:
        """A context whose time counts against the limit. It gives the deadline, if there is one."""
        started, deadline = time.time(), None
        if may_stop and self.time_limit is not None:
            deadline = started + self.time_limit - self.clock.spent - self._kept_back(store)
        try:
            yield deadline
        finally:
            self.clock.spent += time.time() - started
            self.clock.is_late |= deadline is not None and time.time() >= deadline

    def look_again(self) -> None:
        """After the folder has changed."""
        self._lineup = None

    def go_on(self, budgets: Iterable[Budget], store: Store) -> bool:
        """Ask for one more doubling at these budgets. Gives whether there is room for any."""
        rounds, asked = self._lined_up(store).rounds, set(budgets)
        if self.levels[0].separate:  # the smaller ones find the fewest flips
            asked |= {size for size in rounds for each in asked if size.order <= each.order}
        more = {size: rounds[size] + 1 for size in asked & rounds.keys()}
        more = {size: n for size, n in more.items() if n <= self.suite.most_rounds}
        if self.clock.is_late or not more:
            return False
        self._rounds |= more
        self.look_again()
        return True

    def going_on(self, wishes: Iterable[tuple[Budget, str]], store: Store) -> "list[AuditPlan]":
        """The plans that have more to do, given the budgets and efforts at which more is wanted."""
        going = []
        for effort, own in grouped(wishes, lambda wish: wish[1]).items():
            plan = self if effort == self.suite.effort else self.peers.get(effort)
            if plan is None and not self.clock.is_late:
                asked = self.reach, self.levels, self.measures, self.time_limit
                peer = AuditPlan(self.target, replace(self.suite, effort=effort), *asked)
                peer.clock, self.peers[effort] = self.clock, peer
                going.append(peer)
            elif plan and plan.go_on((budget for budget, _ in own), store):
                going.append(plan)
        return going

    def findings(self, store: Store, read: Callable[[Record], Record | None]) -> Findings:
        """`read` gives the record of a cell's identity, if it has one."""
        blank = Record(status="missing", reason="The time limit left it for later.")
        if not self.clock.is_late:
            blank = Record(status="failed", reason="A result was deleted during the run.")
        lineup = self._lined_up(store)
        records = [read(cell.identity) or cell.identity | blank for cell in self.cells(store)]
        is_cut = self.clock.is_late and any(read(cell.identity) is None for cell in lineup.cells)
        return Findings(records, self.suite, self.measures.scoring.metric, self.left_out, is_cut)

    @cached_property
    def _from_scratch(self) -> "_Lineup":
        return _Lineup(self, self.reach, None, {})

    def _lined_up(self, store: Store) -> "_Lineup":
        if self._lineup is None:
            examined = store.stored(self._from_scratch.examination.identity)
            reach = replace(self.reach, is_random=bool(examined and is_random(examined)))
            self._lineup = _Lineup(self, reach, store.folder, self._rounds)
            self._lineup.is_examined = bool(examined) or not self.target.fit.recipe.users_code
        return self._lineup

    def _kept_back(self, store: Store) -> float:
        assert self.time_limit is not None
        lineup = self._lined_up(store)
        clean, attacked = (
            store.stored(c.identity) or Record() for c in lineup.cells[:1] + lineup.first[-1:]
        )
        passes = _PASSES_TO_SCORE + 4 * attacked.targets * self.levels[0].separate
        passes *= 3 if lineup.reach.is_random else 1
        seconds = passes * (clean.inference_seconds or 0)
        if isinstance(self.suite, PoisoningSuite):
            seconds = (seconds + clean.train_seconds) * self.suite.fits
        return min(seconds + _SECONDS_TO_WRITE, _MOST_KEPT_BACK * self.time_limit)


@dataclass(frozen=True)
class Summary:
    """A cell whose record is an audit's worst case at one budget."""

    identity: Record
    audit: AuditPlan
    budget: Budget
    skipped: str | None = None

    @staticmethod
    def at(
        place: Record, audit: AuditPlan, budget: Budget, skipped: str | None = None
    ) -> "Summary":
        key = cache_key(audit.digest, budget)[:20]
        return Summary(Record(cell=key, record_kind="audit") | place, audit, budget, skipped)

    def parts(self, store: Store) -> list[Cell]:
        return self.audit.cells(store)


def leaves(cells: Sequence[Cell | Summary], store: Store) -> Iterator[Cell]:
    """The cells that have a step of their own."""
    for cell in cells:
        yield from cell.parts(store) if isinstance(cell, Summary) else [cell]


class _Lane(NamedTuple):
    """One member at one level. Each of its `graphs` goes on from the one before."""

    member: Member
    level: AuditLevel
    graphs: list[StepOutput]


class _Lineup:
    """An audit's cells, given what a folder has now. `rounds` are the doubling's, by budget."""

    is_examined = False

    def __init__(
        self, plan: AuditPlan, reach: Reach, folder: Path | None, asked: dict[Budget, int]
    ) -> None:
        self.reach = reach
        self.rounds: dict[Budget, int] = {}
        self._plan, self._target, self._suite = plan, plan.target, plan.suite
        self._levels, self._folder, self._asked = plan.levels, folder, asked
        self._measures = replace(plan.measures, draws=reach.is_random)
        self._lanes: list[_Lane] = []
        self._at_size: dict[Budget, list[_Lane]] = defaultdict(list)
        members = self._suite.members(reach, self._levels[0].words)
        self._control = members[0]
        for member in members:
            self._add(member)
        if isinstance(self._suite, PoisoningSuite):
            self._add_further_rounds(self._suite)

    @cached_property
    def cells(self) -> list[Cell]:
        return self._all_cells(_aim, self._fewest(_aim))

    @cached_property
    def so_far(self) -> list[Cell]:
        """The same with the last graph that each lane has got to."""
        fewest = self._fewest(self._last_made) if self._has_searched else []
        return self._all_cells(lambda lane: self._last_made(lane) or _aim(lane), fewest)

    @cached_property
    def first(self) -> list[Cell]:
        """What any result needs: the clean score, a graph within every budget, the examination."""
        own = [lane for lane in self._lanes if lane.member is self._control]
        own = own if self._levels[0].separate else [own[0], own[-1]]
        return [*self._clean, *(c for lane in own for c in self._scored(lane, lane.graphs[-1]))]

    @property
    def examination(self) -> Cell:
        return self.first[-1]

    @property
    def by_urgency(self) -> list[Cell]:
        """The attacks on the model itself come first, and the surrogates and the floor last."""

        def urgency(lane: _Lane) -> tuple[bool, bool, int, bool]:
            member = lane.member
            is_search = member.attack.name == "search"
            return member.aim == "transfer", member.aim == "blind", member.round, not is_search

        lanes = sorted(self._asked_lanes, key=urgency)
        # The search's first rounds need no other member, so they do not wait for any.
        openings = [(lane, self._opening(lane)) for lane in lanes if lane.member.doubles]
        early = [self._scored(lane, graph) for lane, graph in openings if not self._exists(graph)]
        later = [self._scored(lane, lane.graphs[-1]) for lane in lanes]
        cells = [cell for each in (*early, *later) for cell in each]
        return [*cells, *self._fewest(_aim), self._floor]

    @property
    def to_score_late(self) -> list[Cell]:
        """Those of `so_far` that need no further attack, and under poisoning few trainings."""
        made = [(lane, self._last_made(lane)) for lane in self._asked_lanes]
        if self._suite.threat == "poisoning":
            made = [(lane, graph) for lane, graph in made if graph != lane.graphs[-1]]
        cells = [cell for lane, graph in made if graph for cell in self._scored(lane, graph)]
        return [*cells, *(self._fewest(self._last_made) if self._has_searched else ())]

    # The attacks.

    def _add(self, member: Member) -> None:
        entry, levels = member.attack, self._levels
        if entry.greedy and levels[0].ratio:  # one run serves every ratio
            step = replace(self._step(member, levels[0]), ratios=[each.ratio for each in levels])
            for level, path in zip(levels, step.outputs, strict=True):
                self._keep(member, level, self._attempts(StepOutput(path, step)))
            return
        smaller: list[_Lane] = []
        for level in _with_rungs(levels) if member.doubles else levels:
            if level.per_target != "degree":  # where the largest does not fit every target
                smaller = smaller[-1:]
            if member.doubles:
                graphs = self._doubled(member, level, smaller)
            else:
                starts = [lane.graphs[0] for lane in (*self._leads(member, level), *smaller)]
                step = self._step(member, level, starts if member.goes_on else [])
                graphs = self._attempts(step.product)
            smaller.append(self._keep(member, level, graphs))

    def _keep(self, member: Member, level: AuditLevel, graphs: list[StepOutput]) -> _Lane:
        self._lanes.append(lane := _Lane(member, level, graphs))
        self._at_size[level.size].append(lane)
        return lane

    def _leads(self, member: Member, level: AuditLevel) -> list[_Lane]:
        """The earlier members that it starts from. One on a surrogate knows no model."""
        return [
            lane
            for lane in self._at_size[level.size]
            if lane.member.leads and (member.aim == "adaptive" or lane.member.aim != "adaptive")
        ]

    def _doubled(self, member: Member, level: AuditLevel, smaller: list[_Lane]) -> list[StepOutput]:
        """The rounds that need no other member, the effort's last round, and any further ones.

        Of another lane they take its first attempt, so that no later one undoes their progress.
        """
        suite, first = self._suite, self._suite.first_rounds
        graphs: list[StepOutput] = []
        for rounds in count(first - 1):
            joining = []
            if rounds > first:
                every = (lane for lane in self._at_size[level.size] if lane.member.attack.built_in)
                others = [lane for lane in every if lane.member.aim != "blind"]
                joining = self._joining(level, rounds - 1)
            else:
                others = self._leads(member, level) if rounds == first else []
            starts = [*(lane.graphs[0] for lane in others), *(graph for _, graph in joining)]
            starts += [self._with_rounds(lane, min(rounds, first)) for lane in smaller]
            step = DoublingStep(
                **settings_of(self._step(member, level, starts)),
                earlier=graphs[-1] if graphs else None,
                rounds=[suite.runs_in(number) for number in range(rounds)],
                scoring=self._measures.scoring,
                over_draws=self.reach.is_random,
            )
            if not self._goes_to(rounds, level, [step.product]):
                return graphs
            for other, graph in joining:
                self._keep(other, level, self._attempts(graph))
            graphs += self._attempts(step.product)
            self.rounds[level.size] = rounds
        raise AssertionError

    def _add_further_rounds(self, suite: PoisoningSuite) -> None:
        for level in self._levels:
            if not any(lane.member.round for lane in self._at_size[level.size]):
                continue
            self.rounds[level.size] = suite.first_rounds
            for number in count(suite.first_rounds):
                steps = self._joining(level, number)
                if not self._goes_to(number + 1, level, [graph for _, graph in steps]):
                    break
                for member, graph in steps:
                    self._keep(member, level, self._attempts(graph))
                self.rounds[level.size] = number + 1

    def _joining(self, level: AuditLevel, round: int) -> list[tuple[Member, StepOutput]]:
        """The members that a further round adds, each with its graph."""
        found = []
        for member in self._suite.further_members(self.reach, level.words, round):
            starts = [lane.graphs[0] for lane in self._leads(member, level) if member.goes_on]
            found.append((member, self._step(member, level, starts).product))
        return found

    def _goes_to(self, rounds: int, level: AuditLevel, graphs: list[StepOutput]) -> bool:
        """A round that an earlier run has made counts too, since a lower score is never hidden."""
        asked = self._asked.get(level.size, self._suite.first_rounds)
        return rounds <= asked or any(map(self._exists, graphs))

    def _step(
        self,
        member: Member,
        level: AuditLevel,
        starts: Sequence[StepOutput] = (),
        threat: str | None = None,
    ) -> AttackStep:
        options = {
            "threat": threat or self._suite.threat,
            "seed": self._target.attack_seed,
            "params": _params(member, self._suite, self._measures.scoring),
            "backend": "native",
            "threat_model": with_edge_values(level.words, member.attack.chooses_values),
        }
        victim = self._target.fit if member.aim == "adaptive" else None
        code = Code.of(member.attack)
        return AttackStep(self._target.graph, code, [level.ratio], options, victim, starts)

    def _attempts(self, first: StepOutput) -> list[StepOutput]:
        return attempts(first, self._folder) if self._folder else [first]

    def _exists(self, graph: StepOutput) -> bool:
        return self._folder is not None and (self._folder / graph.path).exists()

    def _last_made(self, lane: _Lane) -> StepOutput | None:
        return next(filter(self._exists, reversed(lane.graphs)), None)

    @property
    def _asked_lanes(self) -> list[_Lane]:
        """Without the smaller budgets that only serve to find the fewest flips."""
        sizes = {level.size for level in self._levels}
        return [lane for lane in self._lanes if lane.level.size in sizes]

    @property
    def _has_searched(self) -> bool:
        return any(lane.member.doubles and self._last_made(lane) for lane in self._lanes)

    def _opening(self, lane: _Lane) -> StepOutput:
        return [each for each in lane.graphs if _rounds_of(each) < self._suite.first_rounds][-1]

    @staticmethod
    def _with_rounds(lane: _Lane, rounds: int) -> StepOutput:
        return next(graph for graph in lane.graphs if _rounds_of(graph) == rounds)

    # Their cells.

    def _all_cells(self, graph_of: Callable[[_Lane], StepOutput], fewest: list[Cell]) -> list[Cell]:
        asked = self._asked_lanes
        attacked = [cell for lane in asked for cell in self._scored(lane, graph_of(lane))]
        return [*self._clean, self._floor, *attacked, *fewest]

    @cached_property
    def _clean(self) -> list[Cell]:
        return self._cells_of(self._target.place, self._target.graph, self._measures)

    def _scored(self, lane: _Lane, graph: StepOutput) -> list[Cell]:
        member, measures = lane.member, replace(self._measures, damage=True)
        # Once is enough: under the control, which always applies, at the largest budget.
        if member is self._control and lane.level is self._levels[-1]:
            measures = replace(measures, examines=True, draws=False)
        place = self._place(member.name, member.attack.name, member.aim, lane.level)
        return self._cells_of(place | Record(audit_round=member.round), graph, measures)

    def _cells_of(self, place: Record, graph: StepOutput, measures: Measures) -> list[Cell]:
        clean, fit = self._target.graph, self._target.fit
        if isinstance(self._suite, PoisoningSuite):
            plain = replace(measures, damage=False)
            return refit_cells(place, graph, clean, fit, self._suite.fits, plain)
        return [Cell.at(place, CellStep(graph, fit, measures))]

    def _fewest(self, graph_of: Callable[[_Lane], StepOutput | None]) -> list[Cell]:
        if not (self._levels[0].separate and self._suite.threat == "evasion"):
            return []
        target, scoring = self._target, self._measures.scoring
        made = [graph for lane in self._lanes if (graph := graph_of(lane))]
        like = [lane.graphs[-1] for lane in self._lanes if lane.member is self._control]
        step = FewestStep(target.graph, target.fit, made, like, scoring)
        measures = replace(self._measures, damage=True)
        return [
            Cell.at(
                self._place(FEWEST, FEWEST, "adaptive", level),
                FewestCellStep(StepOutput(path, step), target.fit, measures),
            )
            for level, path in zip(self._levels, step.outputs, strict=True)
        ]

    @cached_property
    def _floor(self) -> Cell:
        """Only an attacked graph names targets, so the MLP is scored on them beside the control."""
        target, level, control = self._target, self._levels[0], self._control
        place, targeted = target.place, None
        if "target_nodes" in level.words:
            targeted = self._step(control, level, threat="evasion").product
            place = self._place(control.name, control.attack.name, control.aim, level)
        measures = self._plan.measures
        step = floor_step(target.graph, targeted, target.fit, target.train_seed, measures)
        name = f"{FLOOR} of {place.model_name}" if step.rival else FLOOR
        return Cell.at(place | Record(model_name=name, model=FLOOR_MODEL), step)

    def _place(self, name: str, method: str, aim: str, level: AuditLevel) -> Record:
        about = Record(attack_name=name, method=method, aim=aim, threat=self._suite.threat)
        return self._target.place | about | level.place


def _aim(lane: _Lane) -> StepOutput:
    return lane.graphs[-1]


def _rounds_of(graph: StepOutput) -> int:
    assert isinstance(graph.step, DoublingStep)
    return len(graph.step.rounds)


def _with_rungs(levels: Sequence[AuditLevel]) -> Sequence[AuditLevel]:
    """With smaller budgets for each target, at which a search looks for the fewest flips."""
    largest = levels[-1]
    if not largest.separate:
        return levels
    counts = [level.per_target for level in levels if isinstance(level.per_target, int)]
    most = max([*counts, _MOST_RUNG_BY_DEGREE]) if largest.per_target == "degree" else counts[-1]
    least = 0 if "feature_budget" in largest.words else 1
    return rising([*(largest.with_flips(k) for k in _RUNGS if least <= k <= most), *levels])


def _params(member: Member, suite: Suite, scoring: Scoring) -> dict[str, Any]:
    """With the suite's knowledge of labels and its metric, for a member that takes them."""
    entry = member.attack
    offered: dict[str, Any] = {"true_labels": suite.true_labels}
    if scoring.metric != "accuracy" or scoring.threshold is not None:
        offered |= {key: value for key, value in asdict(scoring).items() if value is not None}
    taken = {key: value for key, value in offered.items() if entry.accepts(key)}
    return entry.resolve(taken | member.params)
