"""Running an attack: set the budget, hide what the attacker may not know, and verify the result."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from graphrobust.attacks import ATTACKS, attack_entry
from graphrobust.attacks.aiming import aimed, metric_of, named, on_common_scale
from graphrobust.attacks.allowed_changes import edge_count, target_budgets, total_budget
from graphrobust.attacks.feature_scaling import Scaling
from graphrobust.attacks.interface import TRUE_LABELS, AttackEntry
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.new_node_rules import with_new_nodes
from graphrobust.attacks.target_nodes import threat_model_for
from graphrobust.attacks.task import AttackTask, Found, attacked_phase
from graphrobust.attacks.warm_starts import checked_starts, describe, knowledge, one_arc_each
from graphrobust.attacks.whole_graph_rules import (
    attacked_graphs,
    graph_budgets,
    require_threat_of,
    spared_graphs,
)
from graphrobust.compute.runtime import check_runtime
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import contains
from graphrobust.graphs.features import Edits, joined
from graphrobust.graphs.perturbation import THREATS, AttackInfo, Perturbation
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.threat_model import (
    CLASS,
    ThreatModel,
    Words,
    checked_words,
    threat_under,
    with_budget,
)
from graphrobust.graphs.trigger import Trigger
from graphrobust.graphs.views import visible_nodes
from graphrobust.support.cache_keys import cache_key
from graphrobust.support.deadline import current_deadline
from graphrobust.support.errors import InputError, NotApplicableError, WorkError, choose
from graphrobust.support.files import PathLike
from graphrobust.support.memory import release_memory
from graphrobust.support.options import RATIO, SEED, Threat
from graphrobust.support.progress import track
from graphrobust.support.registry import route_to
from graphrobust.support.stopwatch import clock, imports_untimed
from graphrobust.tasks import task_of

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)

CUT_SHORT = "cut_short"  # among the `params` of an attack that the deadline has stopped


def attack_series(
    graph: Graph,
    method: str | Callable[..., Any] | AttackEntry,
    ratios: Sequence[float | None],
    *,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    backend: str = "native",
    victim: "TrainedModel | None" = None,
    start: "Graph | Data | Sequence[Graph | Data] | None" = None,
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    threat_model: Words | ThreatModel | None = None,
) -> Iterator[Graph]:
    """One attacked graph for each ratio, each the same as `attack` alone would give.

    Each start must be within the largest budget. A smaller budget gets the starts that fit it.
    The one ratio None leaves the budget to `threat_model`, which may be the user's words.
    """
    entry = attack_entry(method).on(backend)
    settings = entry.resolve(route_to(entry, params))
    ratios = _checked_ratios(ratios)
    seed = graph.seed if seed is None else SEED.check(seed)
    is_collection = graph.task == "graph"
    usual_threat = "evasion" if is_collection else entry.threat
    stated = threat and choose("threat", threat, THREATS)
    if entry.built_in and settings.get(TRUE_LABELS.name, False) is None:
        settings[TRUE_LABELS.name] = is_collection
    check_runtime(device, threads)
    require_clean(graph)
    allowed = _threat_model(graph, entry, threat_model, None not in ratios, seed)
    kind = cast(Threat, threat_under(allowed.words, stated, usual_threat))
    require_threat_of(graph.task, kind)
    usual = entry.resolve().get("targets") if entry.built_in else None
    if is_collection and usual and settings["targets"] != usual:
        raise InputError("In a collection the test graphs are attacked. Leave out --set targets=.")
    if allowed.targets and usual and settings["targets"] != usual:
        raise InputError(
            "--set targets= and --target-nodes each choose the goal. Give one of them."
        )

    knows_labels = bool(entry.knows_test_labels or settings.get(TRUE_LABELS.name))
    knows_arcs = entry.changes in ("arcs", "labels") or (allowed.one_way and not entry.built_in)
    knows_arcs |= graph.schema is not None  # there every flip is one edge
    knows_arcs |= is_collection and not graph.directed  # each pair is its two arcs
    single_arcs = (knows_arcs or allowed.one_way) and graph.directed and not is_collection
    budgets = [total_budget(ratio, allowed, graph, single_arcs) for ratio in ratios]
    told = _named_by_class(allowed)
    grown = with_new_nodes(graph, allowed)
    reachable = _reachable(graph, kind, allowed, max(budgets))
    largest = AttackTask(
        graph=grown if knows_labels else _without_test_labels(grown, told),
        budget=max(budgets),
        threat=kind,
        nodes=np.r_[reachable, graph.num_nodes : grown.num_nodes],
        seed=seed,
        device=device,
        threads=threads,
        metric=metric_of(entry, settings, graph, allowed),
        threat_model=allowed,
        goal=np.array(allowed.targets) if allowed.targets else None,
        as_pairs=allowed.one_way and not knows_arcs,
        deadline=current_deadline(),
    )
    largest = _with_default_values(largest, entry)
    all_starts = checked_starts(start, entry, graph, largest)
    calls = None
    if victim is not None:
        from graphrobust.training.checkpoint import as_trained  # it needs torch

        victim, calls = as_trained(victim).counted()
        largest = aimed(largest, entry, graph, victim)
    elif entry.aim == "adaptive":
        raise InputError(f"{entry.name} is adaptive, so it needs a model. Name one with --victim.")
    reached = victim.digest if victim and largest.victim else None
    if graph.arcs is not None and not knows_arcs:
        log.info("%s flips node pairs of the simple undirected view of this graph.", entry.name)
    scaling = None
    if entry.built_in and entry.aim == "transfer" and not reached:
        largest, scaling = on_common_scale(largest)
    if resume is not None and entry.built_in:
        largest = replace(largest, resume=Path(resume, cache_key(entry.name, settings)))
    per_target = allowed.flips_per_target is not None
    if entry.greedy and not per_target:  # the smaller budgets then take a part of this run
        with imports_untimed():
            entry.propose(largest, settings)
    attacker = _Attacker(entry, settings, grown, scaling, single_arcs)
    edges = edge_count(graph, single_arcs)
    if allowed.label_budget and not LabelRules(allowed, graph).budget:
        log.warning("A label budget of %g is less than one label.", allowed.label_budget)

    for ratio, budget in zip(ratios, budgets, strict=True):
        starts = [each for each in all_starts if per_target or len(each.flips) <= budget]
        own = _own_budgets(ratio, allowed, graph) if is_collection else None
        with imports_untimed():
            outcome = attacker.run(replace(largest, budget=budget, budgets=own), starts)
        if outcome.trigger:  # its edges come with the labels, and are no budget of their own
            budget = outcome.possible
        noted: dict[str, Any] = {"start": [*map(describe, starts)]} if starts else {}
        if largest.out_of_time():
            noted[CUT_SHORT] = True
        info = AttackInfo(
            method=entry.name,
            threat=kind,
            ratio=ratio,
            budget=budget,
            seed=seed,
            params=settings | noted,
            backend=entry.backend,
            aim="adaptive" if reached else entry.aim,
            knows_test_labels=knowledge(knows_labels or bool(told), starts),
            seconds=outcome.seconds,
            victim=reached,
            possible=outcome.possible,
            levelled_off=outcome.levelled_off,
            simple_view=graph.arcs is not None and not knows_arcs,
            aimed_at=named(victim, kind) if victim else None,
            exact=bool(outcome.exact and reached and knows_labels),
            threat_model=allowed,
            model_calls=calls.take() if calls else 0,
        )
        if CUT_SHORT not in noted:
            _note_unspent(info, len(outcome.flips), edges, largest.is_restricted)
        done = Perturbation(
            outcome.flips,
            info,
            injected=0 if outcome.new_x is None else len(outcome.new_x),
            single_arcs=single_arcs,
            edits=outcome.edits,
            owners=outcome.owners,
            edit_owners=outcome.edit_owners,
            values=outcome.values,
            label_changes=outcome.label_changes,
            trigger=outcome.trigger,
        )
        release_memory()
        yield graph.perturbed(done, outcome.new_x)
    largest.memo.clear()  # it refers back to the task, so it would outlast this call
    release_memory()


def _threat_model(
    graph: Graph,
    entry: AttackEntry,
    given: Words | ThreatModel | None,
    has_ratio: bool,
    seed: int,
) -> ThreatModel:
    """What can be refused is refused first: a recipe trains a surrogate."""
    is_resolved = isinstance(given, ThreatModel)
    words = given.words if isinstance(given, ThreatModel) else checked_words(given)
    words = with_budget(words, has_ratio)
    entry.require_task(graph.task, ATTACKS.builtin.values())
    if graph.schema:
        entry.require_types(ATTACKS.builtin.values())
    entry.require_applicable(words, ATTACKS.builtin.values(), has_ratio)
    if entry.changes == "trigger" and not graph.num_features:
        raise NotApplicableError(
            f"{graph.origin.dataset} has no features for a trigger to carry. Use label-flip."
        )
    resolved = threat_model_for(graph, given if is_resolved else words, seed)
    implied = ("joint", "flips_per_target", "new_nodes_only")
    return replace(resolved, **{word: words[word] for word in implied if word in words})


def _own_budgets(ratio: float | None, threat_model: ThreatModel, graph: Graph) -> np.ndarray:
    if warning := spared_graphs(ratio, threat_model, graph):
        log.warning("%s", warning)
    return graph_budgets(ratio, threat_model, graph)


def _with_default_values(task: AttackTask, entry: AttackEntry) -> AttackTask:
    """So that every run of the model has the fixed columns' values on the new edges."""
    rules = task.value_rules
    if rules is None:
        return task
    if rules.has_choice and not entry.chooses_values:
        raise NotApplicableError(
            f"{entry.name} cannot honour --edge-values, since it chooses no values. Use the native "
            "search, or add typical to --edge-values, which settles the columns that are not fixed."
        )
    return task.carrying((), None, rules.defaults)


def _named_by_class(threat_model: ThreatModel) -> tuple[int, ...]:
    """Whoever names nodes by their class knows their labels."""
    by_word = {
        threat_model.target_nodes: threat_model.targets,
        threat_model.controlled: threat_model.controlled_nodes,
    }
    return sum((nodes for word, nodes in by_word.items() if (word or "").startswith(CLASS)), ())


def require_clean(graph: Graph) -> None:
    if graph.perturbation:
        raise InputError(
            f"This graph was already attacked, by {graph.perturbation.attack.method}. "
            "Attack the clean graph; for several strengths, list the ratios."
        )


def _checked_ratios(given: Sequence[float | None]) -> Sequence[float | None]:
    if list(given) == [None]:
        return given
    ratios = [RATIO.check(ratio) for ratio in given]
    if (most := max(ratios)) > 2:
        log.warning("A ratio is a fraction of the edges, so %g is %g%% of them.", most, 100 * most)
    return ratios


def _note_unspent(info: AttackInfo, made: int, edges: int, is_restricted: bool) -> None:
    if made < info.budget:
        room = (info.possible or 0) if is_restricted else info.budget
        level = logging.WARNING if made < 0.95 * room else logging.INFO
        message = "%s made %d of %d flips."
        at = "" if info.ratio is None else f" at ratio {info.ratio:g}"
        log.log(level, message, info.method + at, made, info.budget)
    elif info.ratio and not info.budget:
        log.warning("Ratio %g of %d edges is less than one flip.", info.ratio, edges)


def _without_test_labels(graph: Graph, told: Sequence[int] = ()) -> Graph:
    split = task_of(graph).split
    known = np.concatenate([split.train, split.val, np.array(told, np.int64)])
    y = np.full_like(graph.y, UNLABELLED)
    y[known] = graph.y[known]
    return replace(graph, y=y)


def _reachable(graph: Graph, threat: Threat, threat_model: ThreatModel, flips: int) -> np.ndarray:
    """The part of the graph that the attacked phase sees. Separate graphs are never joined."""
    nodes = visible_nodes(graph, attacked_phase(threat))
    if graph.task == "graph" or (threat_model.label_budget is not None and not flips):
        return nodes
    shown = task_of(graph).shown(attacked_phase(threat))
    if not contains(shown, np.asarray(threat_model.targets, np.int64)).all():
        raise NotApplicableError(
            "The split is inductive, so poisoning cannot reach the targets. Use --threat evasion."
        )
    if len(nodes) < graph.num_nodes:
        log.warning(
            "The split is inductive, so the flips stay among the %d nodes that %s sees. "
            "The ratio still counts all %d edges.",
            len(nodes),
            "testing" if threat == "evasion" else "training",
            graph.num_edges,
        )
    return nodes


class _Outcome(NamedTuple):
    """Verified flips and edits, in the graph's own units. The owners are each one's target."""

    flips: np.ndarray
    edits: Edits
    seconds: float
    possible: int
    levelled_off: bool | None
    new_x: np.ndarray | None = None
    owners: np.ndarray | None = None
    edit_owners: np.ndarray | None = None
    values: np.ndarray | None = None
    exact: bool = False
    label_changes: np.ndarray | None = None
    trigger: Trigger | None = None


@dataclass(frozen=True)
class _Attacker:
    """Runs an attack on `graph`, once or once for each target, and verifies what it proposes.

    Its tasks have the features after `scaling`.
    """

    entry: AttackEntry
    settings: Mapping[str, Any]
    graph: Graph
    scaling: Scaling | None
    single_arcs: bool

    def run(self, task: AttackTask, starts: list[Perturbation]) -> _Outcome:
        if task.budgets is not None:
            return self._for_each_graph(task, starts)
        if task.threat_model.flips_per_target is None:
            return self._once(self._starting(task, starts))
        return self._for_each_target(task, starts)

    def _for_each_graph(self, whole: AttackTask, starts: list[Perturbation]) -> _Outcome:
        """A built-in attack takes all at once. A user's gets each as the only test graph."""
        graph, budgets = whole.graph, whole.budgets
        assert graph.items and budgets is not None
        numbers = attacked_graphs(whole.threat_model, graph)
        if self.entry.built_in:
            outcomes = [self._once(self._starting(whole, starts))]
        else:
            outcomes = []
            with track(f"{self.entry.name}, {len(numbers):,} graphs", len(numbers)) as advance:
                for number, budget in zip(numbers[:, None], budgets.tolist(), strict=True):
                    alone = replace(graph, split=replace(graph.split, test=number))
                    own: dict[str, Any] = {
                        "nodes": graph.items.only(number).nodes,
                        "budget": budget,
                    }
                    outcomes.append(
                        self._once(replace(whole, graph=alone, goal=number, budgets=None, **own))
                    )
                    advance(1)
        together = self._together(outcomes)
        owners = graph.items.batch[together.flips[:, 0]]
        made = np.bincount(owners, minlength=graph.items.count)[numbers]
        if (made > budgets).any() or made.sum() < len(owners):
            raise WorkError(
                f"The attack '{self.entry.name}' is faulty: it passed a graph's budget."
            )
        if not whole.threat_model.words:  # without any, a file has no place for the owners
            return together
        return together._replace(owners=owners, edit_owners=owners[:0])

    def _for_each_target(self, whole: AttackTask, starts: list[Perturbation]) -> _Outcome:
        threat_model = whole.threat_model
        budgets = target_budgets(threat_model, self.graph).tolist()
        outcomes: list[_Outcome] = []
        current = whole
        with track(f"{self.entry.name}, {len(budgets):,} targets", len(budgets)) as advance:
            for target, budget in zip(threat_model.targets, budgets, strict=True):
                task = replace(current, goal=np.array([target]), budget=budget)
                own_starts = [start.part_for(target) for start in starts]
                outcomes.append(self._once(self._starting(task, own_starts)))
                if threat_model.joint:
                    edits = self._scaled(outcomes[-1].edits)
                    flips, single = outcomes[-1].flips, self.single_arcs
                    current = current.carrying(flips, outcomes[-1].values, single_arcs=single)
                    current = current.after(flips, edits, single)
                advance(1)
        return self._together(outcomes)._replace(
            owners=np.repeat(threat_model.targets, [len(each.flips) for each in outcomes]),
            edit_owners=np.repeat(threat_model.targets, [each.edits.count for each in outcomes]),
        )

    def _together(self, outcomes: Sequence[_Outcome]) -> _Outcome:
        levelled = [each.levelled_off for each in outcomes if each.levelled_off is not None]
        if self.entry.built_in and len(levelled) < len(outcomes):  # not every target's is exact
            levelled = []
        values = [each.values for each in outcomes if each.values is not None]
        return _Outcome(
            values=np.concatenate(values) if values else None,
            flips=np.concatenate([each.flips for each in outcomes]),
            edits=joined(*(each.edits for each in outcomes)),
            seconds=sum(each.seconds for each in outcomes),
            possible=sum(each.possible for each in outcomes),
            levelled_off=all(levelled) if levelled else None,
            exact=all(each.exact for each in outcomes),
        )

    def _starting(self, task: AttackTask, starts: list[Perturbation]) -> AttackTask:
        fitting = [start for start in starts if len(start.flips) <= task.budget]
        for start in fitting if task.earlier is None else ():
            self._in_own_units(task).allowed_changes().require_obeyed("The start", start)
        return replace(
            task,
            starts=tuple(start.rows for start in fitting),
            start_edits=tuple(self._scaled(start.edits) for start in fitting),
            start_rows=tuple(self._scaled_rows(start.new_x) for start in fitting),
            start_values=tuple(start.values for start in fitting),
        )

    def _once(self, task: AttackTask) -> _Outcome:
        entry, single_arcs = self.entry, self.single_arcs
        found, started = Found(np.empty((0, 2), np.int64)), clock.now()
        has_labels = task.threat_model.label_budget is not None
        if not (task.budget or task.threat_model.feature_budget or has_labels):
            found = found._replace(exact=True)
        elif not task.out_of_time():
            found = entry.propose(task, self.settings)
        elif task.starts and task.earlier is None:  # the targets that are left keep what they had
            rows, values = task.start_rows[0], task.start_values[0]
            found = Found(task.starts[0], None, task.start_edits[0], False, rows, None, values)
        seconds = clock.now() - started if found.seconds is None else found.seconds
        if task.as_pairs:
            found = found._replace(flips=one_arc_each(found.flips, task))
        allowed = self._in_own_units(task).allowed_changes()
        new_x = allowed.verified_nodes(entry.name, found.new_nodes, entry.injects, self.scaling)
        new = len(new_x) if entry.injects and new_x is not None else 0  # beyond the task's graph
        flips = allowed.verified_flips(entry.name, found.flips, task.budget, single_arcs, new)
        edits = allowed.verified_edits(entry.name, found.edits, self.scaling)
        values = allowed.verified_values(
            entry.name, found.edge_values, found.flips, flips, single_arcs
        )
        labels = allowed.verified_labels(entry.name, found.labels)
        trigger = None
        if entry.changes == "trigger":
            assert labels is not None
            trigger = allowed.verified_trigger(entry.name, found.trigger, labels, self.scaling)
            new_x = trigger.rows_at(self.graph.x, labels[:, 0]) if len(labels) else None
            flips = trigger.edges_at(labels[:, 0], self.graph.num_nodes)
        elif found.trigger is not None:
            raise WorkError(
                f"The attack '{entry.name}' is faulty: it proposed a trigger. "
                "Give the function the attribute backdoor = True."
            )
        if found.exhausted or trigger:
            possible = len(flips)
        elif task.is_restricted:
            possible = replace(task, as_pairs=False).possible_flips(flips, single_arcs)
        else:
            possible = min(task.budget, math.comb(len(task.nodes), 2) * (1 + single_arcs))
        # One run cannot tell that more effort would gain little. An audit finds that by doubling.
        levelled_off = (found.exact or None) if entry.built_in else found.levelled_off
        outcome = _Outcome(flips, edits, seconds, possible, levelled_off, new_x, values=values)
        return outcome._replace(exact=found.exact, label_changes=labels, trigger=trigger)

    def _in_own_units(self, task: AttackTask) -> AttackTask:
        earlier = task.earlier and task.earlier._replace(clean=self.graph)
        graph = replace(task.graph, x=self.graph.x) if earlier else self.graph
        return replace(task, graph=graph, earlier=earlier, memo=self._memo, as_pairs=False)

    @cached_property
    def _memo(self) -> dict[object, object]:
        """The verifier's own, which no method can reach."""
        return {}

    def _scaled_rows(self, rows: np.ndarray | None) -> np.ndarray | None:
        return self.scaling.of_rows(rows) if self.scaling and rows is not None else rows

    def _scaled(self, edits: Edits) -> Edits:
        if self.scaling is None or not edits.count:
            return edits
        centred = edits.values - self.scaling.offset[edits.features]
        return edits._replace(values=centred / self.scaling.scale[edits.features])
