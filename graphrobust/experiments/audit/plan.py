"""The cells of an audit: one model under each member of the suite, and an MLP as its floor."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from graphrobust.experiments.audit.findings import Findings
from graphrobust.experiments.audit.suite import Member, Reach, Suite
from graphrobust.experiments.cells import Cell
from graphrobust.experiments.execution.cell import CellStep, Measures
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.graph_steps import AttackStep
from graphrobust.experiments.execution.model_steps import Fit, Recipe, TrainStep
from graphrobust.experiments.execution.steps import Product
from graphrobust.experiments.measurement import Scoring
from graphrobust.experiments.records import Row
from graphrobust.experiments.soundness import FLOOR_MODEL
from graphrobust.models import MODELS
from graphrobust.support.digest import digest

FLOOR = "mlp floor"


@dataclass(frozen=True)
class Target:
    """A model on a clean graph. `place` is the identity of its clean cell.

    The MLP is fitted with `train_seed`, on `floor_graph` if there is one.
    """

    graph: Product
    fit: Fit
    attack_seed: int
    train_seed: int
    place: Row
    floor_graph: Product | None = None


def audit_cells(
    target: Target, suite: Suite, reach: Reach, ratios: Sequence[float], measures: Measures
) -> list[Cell]:
    """The model's clean cell, the MLP's, and then the attacks' at the rising `ratios`."""
    measures = replace(measures, spectrum=False, peak_memory=False)
    cells = [Cell.at(target.place, CellStep(target.graph, target.fit, measures))]
    cells.append(_floor_cell(target, measures))
    explained = replace(measures, damage=True)
    earlier: dict[float, list[Product]] = {ratio: [] for ratio in ratios}
    for member in suite.members(reach):
        options = {
            "threat": "evasion",
            "seed": target.attack_seed,
            "params": _params(member, suite, measures.scoring),
            "backend": "native",
        }
        aimed = member.aim == "adaptive"
        about = {"attack_name": member.name, "method": member.code.name, "aim": member.aim}
        smaller: list[Product] = []
        for ratio in ratios:
            starts = [*earlier[ratio], *smaller] if member.goes_on else []
            victim = target.fit if aimed else None
            graph = AttackStep(target.graph, member.code, [ratio], options, victim, starts).product
            place = {**target.place, **about, "threat": "evasion", "ratio": ratio}
            cells.append(Cell.at(place, CellStep(graph, target.fit, explained)))
            smaller = [graph]
            if member.code.attack().follows_gradients:
                earlier[ratio].append(graph)
    return cells


def audit_summaries(
    target: Target, suite: Suite, ratios: Sequence[float], measures: Measures
) -> dict[float, tuple[str, list[Cell], Callable[[Sequence[Row]], Row]]]:
    """An audit within a spec. For each ratio: a cell's key, its parts, and what joins them."""
    reach = Reach(uses_edges=target.place["model"] != FLOOR_MODEL)
    parts = audit_cells(target, suite, reach, ratios, measures)
    metric = measures.scoring.metric
    content = [[part.step.key for part in parts], suite.number, suite.effort, metric]

    def worst_at(ratio: float, records: Sequence[Row]) -> Row:
        worst = Findings(records, suite, metric).worst_cases[ratios.index(ratio)]
        return {**worst, "aim": "adaptive"}

    return {r: (digest(content, r)[:20], parts, partial(worst_at, r)) for r in ratios}


def _floor_cell(target: Target, measures: Measures) -> Cell:
    mlp = MODELS.builtin[FLOOR_MODEL]
    recipe = Recipe(Code.of(mlp))
    graph = target.floor_graph or target.graph
    fit = Fit(TrainStep(graph, recipe, target.train_seed, {}, [mlp.resolve()]), recipe)
    place = {**target.place, "model_name": FLOOR, "model": FLOOR_MODEL}
    return Cell.at(place, CellStep(graph, fit, measures))


def _params(member: Member, suite: Suite, scoring: Scoring) -> dict[str, Any]:
    """With the suite's knowledge of labels and its metric, for a member that takes them."""
    entry = member.code.attack()
    offered: dict[str, Any] = {"true_labels": suite.true_labels}
    if scoring.metric != "accuracy":
        offered |= {key: value for key, value in asdict(scoring).items() if value is not None}
    taken = {key: value for key, value in offered.items() if entry.accepts(key)}
    return entry.resolve(taken | member.params)
