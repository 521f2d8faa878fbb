"""The steps that fit an audit's MLP floor, and score it beside the audited model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from graphrobust.experiments.execution.cell import CellStep, Measures
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.model_steps import Fit, Recipe
from graphrobust.experiments.execution.steps import Product, Runtime, Step, open_graph, stored_name
from graphrobust.experiments.measurement import Scoring
from graphrobust.experiments.records import Record
from graphrobust.experiments.soundness import FLOOR_MODEL
from graphrobust.metrics.metric import TRADED_FOR
from graphrobust.models import MODELS
from graphrobust.support.digest import digest


def floor_step(
    clean: Product, targeted: Product | None, model: Fit, seed: int, measures: Measures
) -> "_FloorCellStep":
    """On the `clean` graph, or on the targets that a `targeted` one names."""
    scoring = replace(measures.scoring, threshold=None)
    if targeted and scoring.positive is not None:  # they may all be of that class
        scoring = replace(scoring, metric="recall")
    fit = Fit(_FitStep(clean, scoring, seed), Recipe(Code.of(MODELS.builtin[FLOOR_MODEL])))
    rival = model if scoring.metric in TRADED_FOR else None
    return _FloorCellStep(targeted or clean, fit, measures, clean=clean, aim=scoring, rival=rival)


@dataclass(frozen=True, eq=False)
class _FitStep(Step):
    graph: Product
    scoring: Scoring
    seed: int

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = self.graph.path, asdict(self.scoring), self.seed
        return [stored_name("checkpoints", ".safetensors", [self.graph.label, "floor"], *content)]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.analysis.mlp_floor import best_mlp

        graph = open_graph(folder, self.graph)
        best_mlp(graph, self.scoring.on(graph), self.seed, *runtime).save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class _FloorCellStep(CellStep):
    """Its record has the MLP's own `threshold`. `rival` is the model that it has to equal."""

    clean: Product = field(kw_only=True)
    aim: Scoring = field(kw_only=True)
    rival: Fit | None = field(kw_only=True)

    @cached_property
    def key(self) -> str:
        plain = CellStep(self.graph, self.fit, self.measures).key
        return digest(plain, self.measures.scoring.metric, self.rival and self.rival.key)[:20]

    def needs(self, folder: Path) -> list[Product]:
        return [
            *super().needs(folder),
            self.clean,
            *(self.rival.needs(folder) if self.rival else []),
        ]

    def record(self, folder: Path, runtime: Runtime) -> Record:
        from graphrobust.analysis.evaluation import evaluate
        from graphrobust.analysis.mlp_floor import own_threshold

        graph, scoring = open_graph(folder, self.clean), self.measures.scoring
        scores = {}
        if self.rival:
            model = self.rival.load(folder)
            scores = vars(evaluate(model, graph, **scoring.options, **runtime._asdict()))
        cut = own_threshold(self.fit.load(folder), graph, self.aim.on(graph), scores, *runtime)
        measures = replace(self.measures, scoring=replace(scoring, threshold=cut))
        record = CellStep(self.graph, self.fit, measures).record(folder, runtime)
        return {**record, "floor_of": scoring.metric}
