"""The units of work. Each reads files in a folder and writes others, whose names are digests of all that made them."""

import json
import platform
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import safetensors

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.adopt import adopt
from graphrobust.attacks.run import attack_series, require_clean
from graphrobust.data.generation import generate
from graphrobust.data.graph_file import is_graph_file, load_graph
from graphrobust.experiments.execution.code import Code
from graphrobust.graphs.graph import Graph
from graphrobust.models import MODELS
from graphrobust.models.entry import ModelEntry, UserEntry
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.files import atomic_path, readable_name
from graphrobust.support.version import __version__

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


@cache
def component_versions() -> dict[str, str]:
    """What results depend on. A build's suffix is left out, so that a laptop can drive a GPU cluster."""
    return {"graphrobust": __version__} | {
        name: version(name).partition("+")[0] for name in ("torch", "numpy")
    }


def machine() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def stored_name(kind: str, suffix: str, words: Iterable[object], *content: Any) -> str:
    return f"{kind}/{readable_name(words, digest([component_versions(), *content]))}{suffix}"


class Runtime(NamedTuple):
    device: str = "auto"
    threads: int | None = None


class Product(NamedTuple):
    """A file, by its path in the results folder, and the step that writes it."""

    path: str
    step: "Step"


class Step:
    reads_user_files: ClassVar[bool] = False  # then it runs where `run` was started

    @property
    def quick(self) -> bool:
        """Whether it is small enough to share a worker's task with others."""
        return False

    @property
    def outputs(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def product(self) -> Product:
        return Product(self.outputs[0], self)

    def needs(self, folder: Path) -> list[Product]:
        """It may name more once these exist."""
        return []

    def run(self, folder: Path, runtime: Runtime) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Input:
    """A file of the user's, or the name of a published one."""

    path: Path
    digest: str


@dataclass(frozen=True, eq=False)
class GraphStep(Step):
    """`options` are those of `generate`, and `content` identifies them and their files."""

    reads_user_files = True

    dataset: str
    options: Mapping[str, Any]
    content: str
    seed: int
    optional: bool = False

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [
            stored_name("graphs", ".npz", [self.dataset, f"s{self.seed}"], self.content, self.seed)
        ]

    def run(self, folder: Path, runtime: Runtime) -> None:
        source = self.options.get("source")
        try:
            if len(self.options) == 1 and isinstance(source, Path) and is_graph_file(source):
                require_clean(graph := load_graph(source))
            else:
                graph = generate(seed=self.seed, **self.options)
        except InputError as error:
            if self.optional:
                raise NotApplicableError(
                    f"{self.dataset} is optional, and was not loaded. {error}"
                ) from error
            raise
        graph.save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class CopyStep(Step):
    reads_user_files = True

    kind: str
    file: Input

    @cached_property
    def outputs(self) -> Sequence[str]:
        return [stored_name(self.kind, self.file.path.suffix.lower(), ["given"], self.file.digest)]

    def run(self, folder: Path, runtime: Runtime) -> None:
        with atomic_path(folder / self.outputs[0]) as temporary:
            shutil.copyfile(self.file.path, temporary)


@dataclass(frozen=True, eq=False)
class AdoptStep(Step):
    """`options` are those of `adopt`."""

    reads_user_files = True

    graph: Product
    file: Input
    options: Mapping[str, Any]

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [_origin(self.graph), self.options["method"], self.options["ratio"]]
        return [
            stored_name("graphs", ".npz", words, self.graph.path, self.file.digest, self.options)
        ]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph]

    def run(self, folder: Path, runtime: Runtime) -> None:
        adopt(open_graph(folder / self.graph.path), self.file.path, **self.options).save(
            folder / self.outputs[0]
        )


@dataclass(frozen=True, eq=False)
class TrainStep(Step):
    """`points` are the resolved settings that `params` and `tune` give."""

    graph: Product
    code: Code
    seed: int
    params: Mapping[str, Any]
    points: Sequence[Mapping[str, Any]]
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    weights: Product | None = None

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = (
            self.graph.path,
            self.code.digest,
            self.seed,
            self.points,
            self.weights and self.weights.path,
        )
        return [
            stored_name(
                "checkpoints", ".safetensors", [_origin(self.graph), self.code.name], *content
            )
        ]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph, *([self.weights] if self.weights else [])]

    def run(self, folder: Path, runtime: Runtime) -> None:
        from graphrobust.training.fitting import train

        trained = train(
            open_graph(folder / self.graph.path), entry_of(self.code),
            seed=self.seed, params=self.params, tune=self.tune, clean_twin=False,
            weights=folder / self.weights.path if self.weights else None, **runtime._asdict(),
        )  # fmt: skip
        trained.save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class Fit:
    """A checkpoint to be: `step`'s own, or with a `tuner` one trained with the settings that it chooses."""

    step: Step
    code: Code
    tuner: "Fit | None" = None

    @property
    def key(self) -> list[Any]:
        return [self.step.outputs[0], self.code.digest, self.tuner and self.tuner.key]

    def needs(self, folder: Path) -> list[Product]:
        """The checkpoint comes last, once the tuner's exists."""
        if self.tuner is None:
            return [self.step.product]
        before = self.tuner.needs(folder)
        if not all((folder / product.path).exists() for product in before):
            return before
        assert isinstance(self.step, TrainStep)
        chosen = stored_training(folder / before[-1].path)["params"]
        return [
            *before,
            TrainStep(self.step.graph, self.code, self.step.seed, chosen, [chosen]).product,
        ]

    def load(self, folder: Path) -> "TrainedModel":
        from graphrobust.training.checkpoint import load_checkpoint

        return load_checkpoint(folder / self.needs(folder)[-1].path, entry_of(self.code))


@dataclass(frozen=True, eq=False)
class AttackStep(Step):
    """A graph for each ratio. `options` are those of `attack`."""

    graph: Product
    code: Code
    ratios: Sequence[float]
    options: Mapping[str, Any]
    victim: Fit | None = None

    @cached_property
    def outputs(self) -> Sequence[str]:
        content = (self.graph.path, self.code.digest, self.options, self.victim and self.victim.key)
        words = [_origin(self.graph), self.code.name]
        return [
            stored_name("graphs", ".npz", [*words, ratio], ratio, *content) for ratio in self.ratios
        ]

    def needs(self, folder: Path) -> list[Product]:
        return [self.graph, *(self.victim.needs(folder) if self.victim else [])]

    def run(self, folder: Path, runtime: Runtime) -> None:
        code, resume = self.code, folder / f".resume-{Path(self.outputs[0]).stem}"
        entry = (
            replace(ATTACKS[code.local_target()], name=code.name)
            if code.files
            else ATTACKS[code.name]
        )
        missing = {
            ratio: path
            for ratio, path in zip(self.ratios, self.outputs, strict=True)
            if not (folder / path).exists()
        }
        graphs = attack_series(
            open_graph(folder / self.graph.path), entry, list(missing),
            victim=self.victim.load(folder) if self.victim else None,
            resume=resume, **self.options, **runtime._asdict(),
        )  # fmt: skip
        for path, graph in zip(missing.values(), graphs if missing else (), strict=True):
            graph.save(folder / path)
        shutil.rmtree(resume, ignore_errors=True)


def entry_of(code: Code) -> ModelEntry:
    return (
        UserEntry(code.name, code.local_target(), "A user's own")
        if code.files
        else MODELS[code.name]
    )


def stored_training(checkpoint: Path) -> dict[str, Any]:
    """A checkpoint's `TrainingInfo` as plain values, read without torch."""
    try:
        with safetensors.safe_open(checkpoint, framework="numpy") as opened:
            return json.loads(opened.metadata()["graphrobust"])["training"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{checkpoint} is damaged. Delete it, and run again.") from error


def open_graph(path: Path) -> Graph:
    return _recent_graph(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _recent_graph(path: Path, changed: int) -> Graph:
    return load_graph(path)


def _origin(graph: Product) -> str:
    return Path(graph.path).stem.rpartition("-")[0]
