"""An audit's attacks that go on from earlier work: the search's doublings, and what was cut short.

An attack that the deadline stops leaves its best graph so far, marked as such. That file is never
replaced. The step that goes on from it has it in its key, and so writes another.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphrobust.attacks.run import CUT_SHORT, attack_series
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.data.graph_file import stored_header
from graphrobust.data.npz_archive import open_npz
from graphrobust.runner.graph_steps import AttackStep, made_of
from graphrobust.runner.steps import StepOutput, open_graph
from graphrobust.support.deadline import current_deadline, has_passed
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.overwriting import working_files
from graphrobust.verdicts.audit_end import MARGIN
from graphrobust.verdicts.audit_findings import ROUNDS
from graphrobust.verdicts.audit_suite import SearchRun
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.measurement import Scoring
from graphrobust.verdicts.records import Record

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

# Among the `params` of a graph from the doubling, beside its `ROUNDS`:
_PASSES_LEFT = "passes_left"  # of the round that was cut short
_PACE = "seconds_per_pass"  # of the last whole run


@dataclass(frozen=True, eq=False)
class GoingOnStep(AttackStep):
    """Attack again, after the `earlier` graph. An attack that takes starts goes on from it."""

    earlier: StepOutput | None = None

    def needs(self, folder: Path) -> list[StepOutput]:
        return [*super().needs(folder), *([self.earlier] if self.earlier else [])]


@dataclass(frozen=True, eq=False)
class DoublingStep(GoingOnStep):
    """Make those of the search's `rounds` that the `earlier` graph has not had.

    It writes only the best graph, whose `params` have the scores after each round. Those of a
    random model are means `over_draws`.
    """

    rounds: Sequence[Sequence[SearchRun]] = ()
    scoring: Scoring = Scoring()  # noqa: RUF009 (frozen)
    over_draws: bool = False

    def _attacked(
        self,
        folder: Path,
        runtime: Runtime,
        ratios: Sequence[float | None],
        resume: Path | None = None,
    ) -> Iterator[Graph]:
        assert self.victim
        starts = [open_graph(folder, each) for each in made_of(folder, self.starts)]
        earlier = open_graph(folder, self.earlier) if self.earlier else None
        clean = open_graph(folder, self.graph)
        doubling = _Doubling(self, clean, self.victim.load(folder), runtime, earlier, starts)
        for runs in self.rounds[len(doubling.scores) :]:
            if doubling.is_exact or not doubling.make_round(runs):
                break
        yield doubling.result()


class _Attacked(NamedTuple):
    """An attacked graph, and the figures that gates test, the one to lower first."""

    graph: Graph
    scores: dict[str, float]


class _Doubling:
    """The state between runs of the search. `scores` are the best graph's after each round."""

    def __init__(
        self,
        step: DoublingStep,
        clean: Graph,
        trained: "TrainedModel",
        runtime: Runtime,
        earlier: Graph | None,
        starts: list[Graph],
    ) -> None:
        self._step = step
        self._clean = clean
        self._trained = trained
        self._runtime = runtime
        self._starts = starts
        self._best = self._scored(earlier) if earlier else None
        done = earlier.perturbation.attack if earlier and earlier.perturbation else None
        noted = done.params if done else {}
        self.scores: list[dict[str, float]] = [*noted.get(ROUNDS, ())]
        self.is_exact = bool(done and done.levelled_off)
        self._passes_left: int | None = noted.get(_PASSES_LEFT)
        self._pace: float | None = noted.get(_PACE)
        self._seconds = (done and done.seconds) or 0.0
        self._calls = (done and done.model_calls) or 0

    def make_round(self, runs: Sequence[SearchRun]) -> bool:
        """Whether there was time for all of it."""
        if self._passes_left:
            runs = [SearchRun(self._passes_left, afresh=False)]
        self._passes_left = sum(run.passes for run in runs)
        for run in runs:
            if self.is_exact:
                break
            if not self._make(run):
                return False
        assert self._best
        self.scores.append(self._best.scores)
        self._passes_left = None
        return True

    def result(self) -> Graph:
        assert self._best
        graph, done = self._best.graph, self._best.graph.perturbation
        assert done
        noted: dict[str, Any] = {ROUNDS: self.scores}
        rounds = self._step.rounds[: len(self.scores)]
        noted["passes"] = sum(run.passes for runs in rounds for run in runs)
        if self._passes_left:
            noted |= {CUT_SHORT: True, _PASSES_LEFT: self._passes_left}
        if self._pace and current_deadline():
            noted[_PACE] = self._pace
        stale = (CUT_SHORT, _PASSES_LEFT, _PACE)
        info = replace(
            done.attack,
            params={k: v for k, v in done.attack.params.items() if k not in stale} | noted,
            levelled_off=self.is_exact or None,
            seconds=self._seconds,
            model_calls=self._calls,
        )
        return replace(graph, perturbation=replace(done, attack=info))

    def _make(self, run: SearchRun) -> bool:
        if self._best and has_passed(current_deadline()):
            return False
        graph = self._searched(run)
        assert graph.perturbation and self._passes_left
        done, found = graph.perturbation.attack, self._scored(graph)
        is_whole, seconds = CUT_SHORT not in done.params, done.seconds or 0.0
        self._seconds += seconds
        self._calls += done.model_calls or 0
        # Of equals the later is kept, but a run that was cut short may have flips to spare.
        order = [*found.scores.values()], not is_whole
        if self._best is None or done.exact or order <= ([*self._best.scores.values()], False):
            self._best = found
        if is_whole:
            is_lowest = not any(v for name, v in self._best.scores.items() if name != MARGIN)
            self.is_exact = is_lowest or (bool(done.levelled_off) and not self._step.over_draws)
            self._pace = seconds / run.passes
            self._passes_left -= run.passes
        elif self._pace and graph.threat_model.flips_per_target is None:
            # With a budget for each target, the time went to the first ones and not to all.
            self._passes_left -= min(int(seconds / self._pace), run.passes - 1)
        return is_whole

    def _searched(self, run: SearchRun) -> Graph:
        step, options = self._step, dict(self._step.options)
        starts = [self._best.graph, *self._starts] if self._best else self._starts
        # One target's search begins with no flips in any case, and keeps its start if that is best.
        # So does that of each graph in a collection.
        is_one_goal = self._best and not self._best.graph.separate and self._clean.task != "graph"
        if run.afresh and is_one_goal:
            starts = []
        if self._best:
            place = options["seed"], len(self.scores), self._passes_left, step.earlier is None
            options["seed"] = int(digest("doubling", *place)[:7], 16)
            options["threat_model"] = self._best.graph.threat_model  # a seed may choose targets
        options["params"] = {**options["params"], "passes": run.passes}
        (graph,) = attack_series(
            self._clean,
            step.code.attack(),
            step.ratios,
            victim=self._trained,
            start=starts or None,
            **options,
            **self._runtime._asdict(),
        )
        assert graph.perturbation
        info = replace(graph.perturbation.attack, seed=step.options["seed"])
        return replace(graph, perturbation=replace(graph.perturbation, attack=info))

    def _scored(self, graph: Graph) -> _Attacked:
        from graphrobust.analysis.draws import mean_scores

        scoring, over_draws = self._step.scoring, self._step.over_draws
        found = mean_scores(self._trained, graph, scoring.on(graph), self._runtime, over_draws)
        names = [*Limits(scoring.metric).metrics_for(Record(targets=len(graph.targets))), MARGIN]
        return _Attacked(graph, {name: found[name] for name in names if name in found})


def attempts(first: StepOutput, folder: Path) -> list[StepOutput]:
    """`first`, and after each graph that was cut short the one that goes on from it."""
    chain = [first]
    while _was_cut_short(folder / chain[-1].path):
        chain.append(_going_on_from(chain[-1]).product)
    return chain


def _going_on_from(earlier: StepOutput) -> GoingOnStep:
    step = earlier.step
    if isinstance(step, DoublingStep):
        return replace(step, earlier=earlier)
    assert isinstance(step, AttackStep)
    settings = {each.name: getattr(step, each.name) for each in fields(AttackStep)}
    settings["ratios"] = [step.ratios[list(step.outputs).index(earlier.path)]]
    if step.code.attack().takes_starts:
        settings["starts"] = [earlier]
    return GoingOnStep(**settings, earlier=earlier)


def _was_cut_short(path: Path) -> bool:
    if path.exists():
        # The schedule mends a damaged one.
        with working_files(), suppress(InputError), open_npz(path) as arrays:
            header = stored_header(arrays)
            return bool(header and header.attack and CUT_SHORT in header.attack.params)
    return False
