"""The steps that write graphs."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from graphrobust.attacks.adopt import adopt, published_targets
from graphrobust.attacks.run import attack_series, require_clean
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph, generate, load_graph
from graphrobust.data.graph_file import is_graph_file
from graphrobust.graphs.threat_model import LISTED_BUDGETS, budget_label
from graphrobust.runner.model_steps import Fit
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import Input, Step, StepOutput, backend_versions, open_graph
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, NotApplicableError


@dataclass(frozen=True, eq=False)
class GraphStep(Step):
    """Generate a clean graph. `content` identifies the `options` of `generate` and their files."""

    reads_user_files = True
    not_in_key = ("options", "optional")  # an optional dataset's files may be absent

    dataset: str
    options: Mapping[str, Any]
    content: str
    seed: int
    optional: bool = False

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [self.dataset, f"s{self.seed}"]
        return [self.stored_name("graphs", ".npz", words)]

    def run(self, folder: Path, runtime: Runtime) -> None:
        source = self.options.get("source")
        try:
            if len(self.options) == 1 and isinstance(source, Path) and is_graph_file(source):
                require_clean(graph := load_graph(source))
            else:
                graph = generate(seed=self.seed, **self.options)
        except InputError as error:
            if self.optional:
                reason = f"{self.dataset} is optional, and was not loaded. {error}"
                raise NotApplicableError(reason) from error
            raise
        graph.save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class AdoptStep(Step):
    """Adopt an attack that was made elsewhere. `options` are those of `adopt`."""

    reads_user_files = True

    graph: StepOutput
    file: Input
    options: Mapping[str, Any]

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [self.graph.label, self.options["method"], self.options["ratio"]]
        return [self.stored_name("graphs", ".npz", words)]

    def also_in_key(self) -> Path | None:
        return published_targets(self.file.path)

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph]

    def run(self, folder: Path, runtime: Runtime) -> None:
        attacked = adopt(open_graph(folder, self.graph), self.file.path, **self.options)
        attacked.save(folder / self.outputs[0])


@dataclass(frozen=True, eq=False)
class AttackStep(Step):
    """Attack a graph at each ratio. `options` are `attack`'s, and `starts` attacked graphs."""

    not_in_key = ("ratios",)  # each output has its own, so one more ratio recomputes no other

    graph: StepOutput
    code: Code
    ratios: Sequence[float | None]
    options: Mapping[str, Any]
    victim: Fit | None = None
    starts: Sequence[StepOutput] = ()

    @property
    def reads_user_files(self) -> bool:  # type: ignore[override]
        words = self.options.get("threat_model", {})
        return any(isinstance(value, Path) for value in words.values())

    @cached_property
    def outputs(self) -> Sequence[str]:
        words = [self.graph.label, self.code.name]
        budgets = list(map(self.options.get("threat_model", {}).get, LISTED_BUDGETS))
        labels = {r: budget_label(r, *budgets) if r is None else r for r in self.ratios}
        return [self.stored_name("graphs", ".npz", [*words, labels[r]], r) for r in self.ratios]

    def also_in_key(self) -> dict[str, str] | None:
        return backend_versions() if self.options.get("backend") == "deeprobust" else None

    def needs(self, folder: Path) -> list[StepOutput]:
        return [self.graph, *(self.victim.needs(folder) if self.victim else []), *self.starts]

    def can_do_without(self, need: StepOutput) -> bool:
        return need in self.starts and is_transferred(need)

    def run(self, folder: Path, runtime: Runtime) -> None:
        paths = dict(zip(self.ratios, (folder / path for path in self.outputs), strict=True))
        missing = [ratio for ratio, path in paths.items() if not path.exists()]
        if not missing:
            return
        resume = progress_folder(folder, self.outputs[0])
        graphs = self._attacked(folder, runtime, missing, resume)
        for ratio, graph in zip(missing, graphs, strict=True):
            graph.save(paths[ratio])
        shutil.rmtree(resume, ignore_errors=True)

    @property
    def users_code(self) -> str | None:
        return None if self.code.is_built_in else f"{self.code.name} {self.code.digest[:20]}"

    def kind_to_repeat(self, folder: Path, seconds: float) -> str | None:
        alike = settings_of(self, but=["graph", "starts", "victim", "options.seed"])
        return cache_key(alike, self.victim and self.victim.recipe, self.graph.dataset)

    def gives_the_same(self, folder: Path, runtime: Runtime) -> bool:
        stored = [open_graph(folder, StepOutput(path, self)).digest for path in self.outputs]
        return stored == [each.digest for each in self._attacked(folder, runtime, self.ratios)]

    def _attacked(
        self,
        folder: Path,
        runtime: Runtime,
        ratios: Sequence[float | None],
        resume: Path | None = None,
    ) -> Iterator[Graph]:
        return attack_series(
            open_graph(folder, self.graph),
            self.code.attack(),
            ratios,
            victim=self.victim.load(folder) if self.victim else None,
            start=[open_graph(folder, each) for each in made_of(folder, self.starts)] or None,
            resume=resume,
            **self.options,
            **runtime._asdict(),
        )


def progress_folder(folder: Path, output: str) -> Path:
    """Where an attack keeps the journal from which it resumes."""
    return folder / f".resume-{Path(output).stem}"


def is_transferred(attacked: StepOutput) -> bool:
    """Such an attack of an audit may not apply to the graph, which a plan cannot know."""
    step = attacked.step
    return isinstance(step, AttackStep) and step.victim is None and not step.rests_on


def made_of(folder: Path, attacked: Sequence[StepOutput]) -> list[StepOutput]:
    """Without the transferred attacks that were skipped."""
    return [each for each in attacked if not is_transferred(each) or (folder / each.path).exists()]
