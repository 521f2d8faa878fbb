"""The unit of work. It reads files in a folder, and writes others named by all that made them."""

import platform
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cache, cached_property, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import safetensors

from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph, load_graph
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.errors import InputError, WorkError
from graphrobust.support.files import readable_name
from graphrobust.support.version import __version__

_LIBRARIES = ("torch", "torch-geometric", "numpy", "scipy", "scikit-learn")

Behaviour = Mapping[str, list[float] | str]


@cache
def component_versions() -> dict[str, str]:
    """What results depend on. Without a build's suffix, so a laptop can drive a GPU cluster."""
    libraries = {name: version(name).partition("+")[0] for name in _LIBRARIES}
    return {"graphrobust": __version__} | libraries


@cache
def backend_versions() -> dict[str, str]:
    """Apart from the others, so that installing the extra recomputes nothing that is native."""
    with suppress(PackageNotFoundError):
        return {"deeprobust": version("deeprobust")}
    return {}


def all_versions() -> dict[str, str]:
    """For `run.json`, which says where its results came from."""
    system = f"{platform.system()} {platform.machine()}"
    machine = {"python": platform.python_version(), "platform": system}
    return component_versions() | backend_versions() | machine


@dataclass(frozen=True)
class Input:
    """A file of the user's, or the name of a published one."""

    path: Path
    digest: str


class StepOutput(NamedTuple):
    """A file, by its path in the results folder, and the step that writes it."""

    path: str
    step: "Step"

    @property
    def digest(self) -> str:
        """Its path, which ends in the digest of all that made it."""
        return self.path

    @property
    def label(self) -> str:
        """Its name without the digest."""
        return Path(self.path).stem.rpartition("-")[0]

    @property
    def steps(self) -> "list[Step]":
        return [self.step]

    @property
    def dataset(self) -> str:
        """Of a graph: what it has in common with those of other seeds and attacks."""
        step = self.step
        while step.sources:
            step = step.sources[0]
        return getattr(step, "content", "")


class Step:
    """A piece of work whose results are files. Each subclass is a frozen dataclass.

    Its files are named by all of its fields, but for those in `not_in_key`, so work with the same
    settings is done once, and work with other settings is never mistaken for it.
    """

    reads_user_files: ClassVar[bool] = False  # then it runs where `run` was started
    not_in_key: ClassVar[Sequence[str]] = ()

    @cached_property
    def digest(self) -> str:
        settings = settings_of(self, but=self.not_in_key)
        return cache_key(component_versions(), type(self).__name__, settings, self.also_in_key())

    def also_in_key(self) -> Any:
        """What its results depend on beside its fields."""
        return None

    def stored_name(self, kind: str, suffix: str, words: Iterable[object], part: Any = None) -> str:
        """An output's path. `part` tells one of several from the others."""
        return f"{kind}/{readable_name(words, cache_key(self, part))}{suffix}"

    @property
    def quick(self) -> bool:
        """Whether it is small enough to share a worker's task with others."""
        return False

    @property
    def outputs(self) -> Sequence[str]:
        """The paths of its files in the results folder."""
        raise NotImplementedError

    @property
    def product(self) -> StepOutput:
        return StepOutput(self.outputs[0], self)

    def needs(self, folder: Path) -> list[StepOutput]:
        """It may name more once these exist."""
        return []

    def can_do_without(self, need: StepOutput) -> bool:
        """Whether it still runs if the step that makes this is skipped."""
        return False

    def run(self, folder: Path, runtime: Runtime) -> None:
        raise NotImplementedError

    @property
    def users_code(self) -> str | None:
        """The name and digest of the user's code that it runs, if there is any."""
        return None

    @property
    def sources(self) -> "Sequence[Step]":
        """The steps behind the products and fits among its fields, the graph's first."""
        values = (getattr(self, each.name) for each in fields(cast(Any, self)))
        parts = (
            part for each in values for part in (each if type(each) in (list, tuple) else [each])
        )
        return [step for part in parts for step in getattr(part, "steps", ())]

    @cached_property
    def rests_on(self) -> frozenset[str]:
        """All the users' code that its outputs depend on. `reuse` says if they still hold."""
        own = frozenset([self.users_code] if self.users_code else [])
        return own.union(*(step.rests_on for step in self.sources))

    def behaviour(self, folder: Path, runtime: Runtime) -> Behaviour:
        """What the user's code does now, in a few quick calls on the step's files."""
        return {}

    def kind_to_repeat(self, folder: Path, seconds: float) -> str | None:
        """If quick calls cannot show all of it: the steps of one kind stand for each other."""
        return None

    def gives_the_same(self, folder: Path, runtime: Runtime) -> bool:
        """Whether doing the work again gives what is stored. It writes nothing."""
        raise NotImplementedError


class DamagedError(WorkError):
    """A file that an earlier step wrote cannot be read. The schedule makes it again."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is damaged, and making it again did not help. Check the disk.")
        self.path = path


@contextmanager
def reading(folder: Path, product: StepOutput) -> Iterator[Path]:
    try:
        yield folder / product.path
    except (InputError, OSError) as error:
        raise DamagedError(product.path) from error


def looks_damaged(path: Path) -> bool:
    """Whether a graph or checkpoint is there but cut short, which takes no time to see."""
    if not path.exists():
        return False
    if path.suffix == ".npz":
        return not zipfile.is_zipfile(path)
    with suppress(safetensors.SafetensorError, OSError), safetensors.safe_open(path, "numpy"):
        return False
    return True


_MOST_KEPT = 10**8  # bytes of a graph file. A larger graph is read again, and not kept in memory


def open_graph(folder: Path, product: StepOutput) -> Graph:
    with reading(folder, product) as path:
        if path.stat().st_size > _MOST_KEPT:
            return load_graph(path)
        return _recent_graph(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _recent_graph(path: Path, changed: int) -> Graph:
    return load_graph(path)
