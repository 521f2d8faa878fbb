"""The cells of an audit: one model under each member of the suite, and an MLP as its floor."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from graphrobust.attacks.unspent_budget import FEWEST
from graphrobust.graphs.threat_model import with_edge_values
from graphrobust.runner.audit_steps import FewestCellStep, FewestStep, floor_step, refit_cells
from graphrobust.runner.cells import Cell, CellStep, Measures
from graphrobust.runner.graph_steps import AttackStep
from graphrobust.runner.model_steps import Fit
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import StepOutput
from graphrobust.support.cache_keys import cache_key
from graphrobust.verdicts.audit_budgets import AuditLevel, rising
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.audit_suite import (
    Member,
    PoisoningSuite,
    Reach,
    Suite,
    poisoning_reach,
)
from graphrobust.verdicts.grid import Budget
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import FLOOR_MODEL

FLOOR = "mlp floor"

_RUNGS = (0, 1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
_MOST_RUNG_BY_DEGREE = 10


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


def audit_cells(
    target: Target, suite: Suite, reach: Reach, levels: Sequence[AuditLevel], measures: Measures
) -> list[Cell]:
    """The model's clean cell, the MLP's, and then the attacks' at the rising `levels`.

    Under poisoning all but the MLP's come once for each fresh training.
    """
    measures = replace(measures, spectrum=False, peak_memory=False, examines=False)
    explained = replace(measures, damage=True)
    members = suite.members(reach, levels[0].words)
    attacks = _Attacks(target, suite, measures.scoring, levels)

    def scored(place: Record, graph: StepOutput, own: Measures) -> list[Cell]:
        if isinstance(suite, PoisoningSuite):
            return refit_cells(
                place, graph, target.graph, target.fit, suite.fits, replace(own, damage=False)
            )
        return [Cell.at(place, CellStep(graph, target.fit, own))]

    cells = scored(target.place, target.graph, measures)
    cells.append(_floor_cell(attacks, members[0], measures))
    by_member = [attacks.run(member) for member in members]
    for member, graphs in zip(members, by_member, strict=True):
        for level, graph in zip(levels, graphs, strict=True):
            place = attacks.place(member.name, member.attack.name, member.aim, level)
            # Once is enough: under the control, which always applies, at the largest budget.
            examines = member is members[0] and level is levels[-1]
            cells += scored(place, graph, replace(explained, examines=examines))
    if levels[0].separate and suite.threat == "evasion":
        step = FewestStep(target.graph, target.fit, attacks.made, by_member[0], measures.scoring)
        for level, path in zip(levels, step.outputs, strict=True):
            place = attacks.place(FEWEST, FEWEST, "adaptive", level)
            cells.append(
                Cell.at(place, FewestCellStep(StepOutput(path, step), target.fit, explained))
            )
    return cells


def audit_summaries(
    target: Target, suite: Suite, levels: Sequence[AuditLevel], measures: Measures
) -> dict[Budget, tuple[str, list[Cell], Callable[[Sequence[Record]], Record]]]:
    """An audit within a spec. For each budget: a cell's key, its parts, and what joins them."""
    reach = Reach(uses_edges=target.place.model != FLOOR_MODEL)
    if suite.threat == "poisoning":
        reach = poisoning_reach(target.fit.recipe.entry())
    levels = rising(levels)
    parts = audit_cells(target, suite, reach, levels, measures)
    metric = measures.scoring.metric
    whole = cache_key([part.step for part in parts], suite, measures.scoring)
    left_out = suite.left_out(reach, levels[0].words)

    def worst_at(position: int, records: Sequence[Record]) -> Record:
        worst = Findings(records, suite, metric, left_out).worst_cases[position]
        return worst | Record(aim="adaptive")

    return {
        level.size: (cache_key(whole, level.size)[:20], parts, partial(worst_at, k))
        for k, level in enumerate(levels)
    }


class _Attacks:
    """The members' attacked graphs. `made` has all that were planned so far."""

    def __init__(
        self, target: Target, suite: Suite, scoring: Scoring, levels: Sequence[AuditLevel]
    ) -> None:
        self.target = target
        self.levels = levels
        self.made: list[StepOutput] = []
        self._suite = suite
        self._scoring = scoring
        self._earlier: dict[Budget, list[StepOutput]] = defaultdict(list)

    def run(self, member: Member) -> list[StepOutput]:
        """Its graph at each level."""
        entry = member.attack
        if entry.greedy and self.levels[0].ratio:  # one run serves every ratio
            first = self.graph(member, self.levels[0], self.target.graph).step
            assert isinstance(first, AttackStep)
            step = replace(first, ratios=[level.ratio for level in self.levels])
            return [StepOutput(path, step) for path in step.outputs]
        own: dict[Budget, StepOutput] = {}
        climbs = member.goes_on and self._suite.threat == "evasion"
        for level in _with_rungs(self.levels) if climbs else self.levels:
            smaller = [*own.values()]
            if level.per_target != "degree":  # where the largest does not fit every target
                smaller = smaller[-1:]
            starts = [*self._earlier[level.size], *smaller] if member.goes_on else []
            own[level.size] = self.graph(member, level, self.target.graph, starts)
            if entry.follows_gradients or entry.one_target:
                self._earlier[level.size].append(own[level.size])
        self.made += own.values()
        return [own[level.size] for level in self.levels]

    def graph(
        self,
        member: Member,
        level: AuditLevel,
        clean: StepOutput,
        starts: Sequence[StepOutput] = (),
        threat: str | None = None,
    ) -> StepOutput:
        options = {
            "threat": threat or self._suite.threat,
            "seed": self.target.attack_seed,
            "params": _params(member, self._suite, self._scoring),
            "backend": "native",
            "threat_model": with_edge_values(level.words, member.attack.chooses_values),
        }
        victim = self.target.fit if member.aim == "adaptive" else None
        return AttackStep(
            clean, Code.of(member.attack), [level.ratio], options, victim, starts
        ).product

    def place(self, name: str, method: str, aim: str, level: AuditLevel) -> Record:
        about = Record(attack_name=name, method=method, aim=aim, threat=self._suite.threat)
        return self.target.place | about | level.place


def _with_rungs(levels: Sequence[AuditLevel]) -> Sequence[AuditLevel]:
    """With smaller budgets for each target, at which a search looks for the fewest flips."""
    largest = levels[-1]
    if not largest.separate:
        return levels
    counts = [level.per_target for level in levels if isinstance(level.per_target, int)]
    most = max([*counts, _MOST_RUNG_BY_DEGREE]) if largest.per_target == "degree" else counts[-1]
    least = 0 if "feature_budget" in largest.words else 1
    return rising([*levels, *(largest.with_flips(k) for k in _RUNGS if least <= k <= most)])


def _floor_cell(attacks: _Attacks, control: Member, measures: Measures) -> Cell:
    """Only an attacked graph names targets, so the MLP is scored on them beside the `control`."""
    target, level = attacks.target, attacks.levels[0]
    place, targeted = target.place, None
    if "target_nodes" in level.words:
        targeted = attacks.graph(control, level, target.graph, threat="evasion")
        place = attacks.place(control.name, control.attack.name, control.aim, level)
    step = floor_step(target.graph, targeted, target.fit, target.train_seed, measures)
    name = f"{FLOOR} of {place.model_name}" if step.rival else FLOOR
    return Cell.at(place | Record(model_name=name, model=FLOOR_MODEL), step)


def _params(member: Member, suite: Suite, scoring: Scoring) -> dict[str, Any]:
    """With the suite's knowledge of labels and its metric, for a member that takes them."""
    entry = member.attack
    offered: dict[str, Any] = {"true_labels": suite.true_labels}
    if scoring.metric != "accuracy" or scoring.threshold is not None:
        offered |= {key: value for key, value in asdict(scoring).items() if value is not None}
    taken = {key: value for key, value in offered.items() if entry.accepts(key)}
    return entry.resolve(taken | member.params)
