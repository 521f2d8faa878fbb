"""Running a method under a threat model: once, or once for each target, and always verified."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphrobust.attacks.aiming import restored
from graphrobust.attacks.budgets import target_budgets
from graphrobust.attacks.entry import AttackEntry
from graphrobust.attacks.proposal import NOTHING, Proposal
from graphrobust.attacks.room import further_flips
from graphrobust.attacks.scaling import Scaling
from graphrobust.attacks.task import AttackTask, Injection
from graphrobust.attacks.verify import require_obeyed, verified, verified_edits
from graphrobust.graphs.edits import Edits, joined
from graphrobust.graphs.graph import Graph, Perturbation
from graphrobust.support.progress import track


class Outcome(NamedTuple):
    """Verified flips and edits, in the graph's own units. The owners are each one's target."""

    flips: np.ndarray
    edits: Edits
    seconds: float
    possible: int
    levelled_off: bool | None
    new_x: np.ndarray | None = None
    owners: np.ndarray | None = None
    edit_owners: np.ndarray | None = None


@dataclass(frozen=True)
class Attacker:
    """A method, ready to run on `graph`. Its tasks have the features after `scaling`."""

    entry: AttackEntry
    propose: Callable[[AttackTask], Proposal]
    graph: Graph
    scaling: Scaling | None
    single_arcs: bool

    def run(self, task: AttackTask, starts: list[Perturbation]) -> Outcome:
        if task.threat_model.flips_per_target is None:
            return self._once(self._starting(task, starts))
        return self._for_each_target(task, starts)

    def _for_each_target(self, whole: AttackTask, starts: list[Perturbation]) -> Outcome:
        threat_model = whole.threat_model
        budgets = target_budgets(threat_model, self.graph).tolist()
        outcomes: list[Outcome] = []
        current = whole
        with track(f"{self.entry.name}, {len(budgets):,} targets", len(budgets)) as advance:
            for target, budget in zip(threat_model.targets, budgets, strict=True):
                task = replace(current, goal=np.array([target]), budget=budget)
                own_starts = [start.part_for(target) for start in starts]
                outcomes.append(self._once(self._starting(task, own_starts)))
                if threat_model.joint:
                    edits = self._scaled(outcomes[-1].edits)
                    current = current.after(outcomes[-1].flips, edits, self.single_arcs)
                advance(1)
        levelled = [each.levelled_off for each in outcomes if each.levelled_off is not None]
        return Outcome(
            flips=np.concatenate([each.flips for each in outcomes]),
            edits=joined(*(each.edits for each in outcomes)),
            seconds=sum(each.seconds for each in outcomes),
            possible=sum(each.possible for each in outcomes),
            levelled_off=all(levelled) if levelled else None,
            owners=np.repeat(threat_model.targets, [len(each.flips) for each in outcomes]),
            edit_owners=np.repeat(threat_model.targets, [each.edits.count for each in outcomes]),
        )

    def _starting(self, task: AttackTask, starts: list[Perturbation]) -> AttackTask:
        fitting = [start for start in starts if len(start.flips) <= task.budget]
        for start in fitting if task.earlier is None else ():
            require_obeyed("The start", start, self._in_own_units(task))
        return replace(
            task,
            starts=tuple(start.flips for start in fitting),
            start_edits=tuple(self._scaled(start.edits) for start in fitting),
        )

    def _once(self, task: AttackTask) -> Outcome:
        name = self.entry.name
        proposal = NOTHING
        if task.budget or task.threat_model.feature_budget:
            proposal = self.propose(task if self.entry.built_in else _own_copy(task))
        flips = verified(name, proposal.proposed, task, self.single_arcs)
        edits = verified_edits(name, proposal.edits, self._in_own_units(task), self.scaling)
        new_x = None
        possible = proposal.possible
        if isinstance(proposal.proposed, Injection):
            new_x = restored(proposal.proposed.x, self.scaling, self.graph)
        elif proposal.exhausted and self.entry.built_in:
            possible = len(flips)
        elif task.threat_model.words:
            possible = len(flips) + further_flips(task, flips, self.single_arcs)
        return Outcome(flips, edits, proposal.seconds, possible, proposal.levelled_off, new_x)

    def _in_own_units(self, task: AttackTask) -> AttackTask:
        earlier = task.earlier and task.earlier._replace(clean=self.graph)
        return replace(task, graph=self.graph, earlier=earlier, memo=self._memo)

    @cached_property
    def _memo(self) -> dict[object, object]:
        """The verifier's own, which no method can reach."""
        return {}

    def _scaled(self, edits: Edits) -> Edits:
        if self.scaling is None or not edits.count:
            return edits
        centred = edits.values - self.scaling.offset[edits.features]
        return edits._replace(values=centred / self.scaling.scale[edits.features])


def _own_copy(task: AttackTask) -> AttackTask:
    """Whatever a user's code does to its task must reach neither the check nor the result."""
    victim = task.victim and replace(task.victim, weights=copy.deepcopy(task.victim.weights))
    arrays = ("graph", "nodes", "goal", "earlier")
    copies = {name: copy.deepcopy(getattr(task, name)) for name in arrays}
    return replace(task, victim=victim, **copies)
