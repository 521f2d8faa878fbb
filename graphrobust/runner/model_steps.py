"""The steps that write checkpoints."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.metrics.thresholds import ThresholdRule
from graphrobust.models import MODELS, model_entry
from graphrobust.models.entry import ModelEntry, Procedure
from graphrobust.models.hardening import Hardening
from graphrobust.runner.fingerprints import is_alike, of_checkpoint, sketch_tensors
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import (
    Behaviour,
    DamagedError,
    Input,
    Step,
    StepOutput,
    open_graph,
    reading,
)
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.digest import digest, file_digest
from graphrobust.support.errors import InputError
from graphrobust.support.files import atomic_path

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel

_LONGEST_REPEAT_SECONDS = 60


@dataclass(frozen=True)
class Recipe:
    """A model, and the code that trains it."""

    code: Code
    procedure: Code | None = None
    graph_input: str | None = None
    hardening: Hardening | None = None
    threshold: ThresholdRule | None = None

    @cached_property
    def digest(self) -> str:
        return cache_key(settings_of(self))

    @property
    def is_plain_built_in(self) -> bool:
        built_in = MODELS.builtin.get(self.code.name)
        is_built_in = built_in is not None and built_in.target == self.code.target
        return is_built_in and not (self.procedure or self.hardening or self.threshold)

    @cached_property
    def users_code(self) -> str | None:
        if self.code.is_built_in and not self.procedure:
            return None
        trained_by = f" with {self.procedure.name}" if self.procedure else ""
        return f"{self.code.name}{trained_by} {self.digest[:20]}"

    def entry(self) -> ModelEntry:
        procedure = None
        if self.procedure:
            procedure = replace(Procedure.of(self.procedure.local()), name=self.procedure.name)
        return model_entry(self.code.model(), procedure, self.graph_input, self.hardening)


@dataclass(frozen=True, eq=False)
class WeightsStep(Step):
    """Copies a user's weights into the folder, where a worker can get them."""

    reads_user_files = True
    not_in_key = ("file",)  # its content counts, and not its name

    file: Input

    @cached_property
    def content(self) -> str:
        return file_digest(self.file.path) if self.file.path.exists() else self.file.digest

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [self.stored_name("checkpoints", self.file.path.suffix.lower(), ["given"])]

    @cached_property
    def has_threshold(self) -> bool:
        """Whether the file is a checkpoint with a threshold of its own."""
        try:
            whole = StepOutput(str(self.file.path), self)
            return bool(stored_training(Path(), whole).get("threshold"))
        except DamagedError:
            return False

    def also_in_key(self) -> list[str]:
        return [self.content, self.file.path.suffix.lower()]

    def run(self, folder: Path, runtime: Runtime) -> None:
        with atomic_path(folder / self.outputs[0]) as temporary:
            shutil.copyfile(self.file.path, temporary)


@dataclass(frozen=True, eq=False)
class TrainStep(Step):
    """Train a model. `points` are the resolved settings that `params` and `tune` give.

    `claims` are what the user states of given `weights`. On a poisoned graph, `on_clean` is the
    same model's fit without the attack, which serves as the twin if it has the same settings.
    The steps that are `alike`, this one among them, share one training.
    """

    # `points` stand for the first two. The others save work, and change no result.
    not_in_key = ("params", "tune", "on_clean", "alike")

    graph: StepOutput
    recipe: Recipe
    seed: int
    params: Mapping[str, Any]
    points: Sequence[Mapping[str, Any]]
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    weights: WeightsStep | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    on_clean: "Fit | None" = None
    alike: "Sequence[TrainStep]" = field(default=(), repr=False)

    @property
    def product(self) -> StepOutput:
        return StepOutput(self.outputs[0], JointStep(self.alike) if len(self.alike) > 1 else self)

    @property
    def reads_user_files(self) -> bool:  # type: ignore[override]
        return bool(self.recipe.hardening and self.recipe.hardening.reads_files)

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [self.graph.label, self.recipe.code.name]
        return [self.stored_name("checkpoints", ".safetensors", words)]

    def needs(self, folder: Path) -> list[StepOutput]:
        weights = [self.weights.product] if self.weights else []
        return [self.graph, *weights, *(self.on_clean.needs(folder) if self.on_clean else [])]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.training.train import with_clean_twin

        graph = open_graph(folder, self.graph)
        trained = self._trained(graph, folder, runtime)
        if self.on_clean:
            known = self.on_clean.load(folder)
            trained = with_clean_twin(trained, graph, known=known, **runtime._asdict())
        trained.save(folder / self.outputs[0])

    @property
    def users_code(self) -> str | None:
        return self.recipe.users_code

    def behaviour(self, folder: Path, runtime: Runtime) -> Behaviour:
        trained, graph = Fit(self, self.recipe).load(folder), open_graph(folder, self.graph)
        in_training = not (trained.info.imported or self.recipe.procedure)
        return of_checkpoint(trained, graph, runtime, in_training=in_training)

    def kind_to_repeat(self, folder: Path, seconds: float) -> str | None:
        """A procedure shows only as a whole. Without one, `behaviour` has most of the training."""
        stored = stored_training(folder, self.product)
        if stored["imported"]:
            return None
        is_exact = stored["device"] == "cpu"
        if self.recipe.procedure or (is_exact and seconds < _LONGEST_REPEAT_SECONDS):
            alike = settings_of(self, but=[*self.not_in_key, "graph", "seed"])
            return cache_key(alike, self.graph.dataset)
        return None

    def gives_the_same(self, folder: Path, runtime: Runtime) -> bool:
        def outcome(trained: "TrainedModel") -> Behaviour:
            fits = (trained.weights, *trained.target_weights)
            weights = sketch_tensors(fit[name] for fit in fits for name in sorted(fit))
            return {"weights": weights, "settings": digest(trained.info.params)}

        stored = Fit(self, self.recipe).load(folder)
        runtime = runtime._replace(threads=stored.info.threads)
        again = self._trained(open_graph(folder, self.graph), folder, runtime)
        return is_alike(outcome(stored), outcome(again))

    def _trained(self, graph: Graph, folder: Path, runtime: Runtime) -> "TrainedModel":
        from graphrobust.training.train import train

        return train(
            graph,
            self.recipe.entry(),
            seed=self.seed,
            params=self.params,
            tune=self.tune,
            weights=self._weights_file(folder),
            clean_twin=False,
            **self.claims,
            **(asdict(self.recipe.threshold) if self.recipe.threshold else {}),
            **runtime._asdict(),
        )

    def _weights_file(self, folder: Path) -> Path | None:
        if self.weights is None:
            return None
        with reading(folder, self.weights.product) as path:
            if file_digest(path) != self.weights.content:
                raise InputError("The copy differs from its original.")
        return path


@dataclass(frozen=True, eq=False)
class JointStep(Step):
    """Untuned fits of a built-in model, on graphs of which training sees the same."""

    parts: Sequence[TrainStep]

    @property
    def outputs(self) -> Sequence[str]:
        return [part.outputs[0] for part in self.parts]

    def needs(self, folder: Path) -> list[StepOutput]:
        return [part.graph for part in self.parts]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.training.shared_training import train_together

        first = self.parts[0]
        missing = [part for part in self.parts if not (folder / part.outputs[0]).exists()]
        if not missing:  # another run has written them since
            return
        graphs = [open_graph(folder, part.graph) for part in missing]
        settings = first.recipe.entry(), first.points[0], first.seed, *runtime
        for part, trained in zip(missing, train_together(graphs, *settings), strict=True):
            trained.save(folder / part.outputs[0])


@dataclass(frozen=True, eq=False)
class Fit:
    """A checkpoint to be: `step`'s own, or one trained with the settings that `tuner` chooses."""

    step: Step
    recipe: Recipe
    tuner: "Fit | None" = None

    @property
    def steps(self) -> list[Step]:
        return [self.step, *(self.tuner.steps if self.tuner else [])]

    def needs(self, folder: Path) -> list[StepOutput]:
        """The checkpoint comes last, once the tuner's exists."""
        if self.tuner is None:
            return [self.step.product]
        before = self.tuner.needs(folder)
        if not all((folder / product.path).exists() for product in before):
            return before
        assert isinstance(self.step, TrainStep)
        chosen = stored_training(folder, before[-1])["params"]
        return [*before, replace(self.step, params=chosen, points=[chosen], tune={}).product]

    def load(self, folder: Path) -> "TrainedModel":
        from graphrobust.training.checkpoint import load_checkpoint

        entry = self.recipe.entry()
        with reading(folder, self.needs(folder)[-1]) as path:
            return load_checkpoint(path, entry)


def stored_training(folder: Path, checkpoint: StepOutput) -> dict[str, Any]:
    """A checkpoint's `TrainingInfo` as plain values, read without torch."""
    try:
        with safetensors.safe_open(folder / checkpoint.path, framework="numpy") as opened:
            return json.loads(opened.metadata()["graphrobust"])["training"]
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(checkpoint.path) from error
