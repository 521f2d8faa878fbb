"""Running steps in the order that their needs allow. A failure stops only what depends on it."""

import heapq
import logging
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.fingerprints import run_with_fingerprint
from graphrobust.runner.steps import DamagedError, Step, StepOutput
from graphrobust.support.deadline import OutOfTimeError, require_time
from graphrobust.support.errors import NotApplicableError, describe_failure
from graphrobust.support.exits import exits_as_failures, was_interrupted
from graphrobust.support.memory import release_memory

log = logging.getLogger(__name__)
G = TypeVar("G", bound=Step)

LATE = "late"  # the deadline has left the step for a later run


class Failure(NamedTuple):
    """Why a step left no result.

    `status` is 'failed', 'skipped' or `LATE`. `damaged` is a file that the step could not read.
    """

    status: str
    reason: str
    damaged: str | None = None


def attempt(step: Step, folder: Path, runtime: Runtime) -> Failure | None:
    """Run a step, and give what went wrong as a value."""
    try:
        with exits_as_failures():
            require_time()
            release_memory()
            run_with_fingerprint(step, folder, runtime)
    except OutOfTimeError as error:
        return Failure(LATE, str(error))
    except DamagedError as error:
        return Failure("failed", str(error), error.path)
    except NotApplicableError as error:
        return Failure("skipped", str(error))
    except Exception as error:
        if was_interrupted(error):
            raise
        log.debug("%s", traceback.format_exc())
        return Failure("failed", describe_failure(error))
    return None


class Workers:
    """Runs one step at a time in this process. `cluster` has the same interface on Dask."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._held: tuple[Step, Path] | None = None

    @property
    def busy(self) -> bool:
        return self._held is not None

    @property
    def has_room(self) -> bool:
        return self._held is None

    def start(self, step: Step, folder: Path) -> None:
        self._held = step, folder

    def next_ended(self) -> tuple[Step, Failure | None]:
        assert self._held
        step, folder = self._held
        self._held = None
        return step, attempt(step, folder, self.runtime)

    def close(self) -> None:
        pass


class Schedule(Generic[G]):
    """Runs the goals, and first whatever they need.

    Earlier goals go first, so that results arrive steadily and a graph is used while loaded.

    A step is known by the path of its first output.
    """

    def __init__(self, goals: Sequence[G], folder: Path, workers: Workers) -> None:
        self._folder = folder
        self._workers = workers
        self._ranks = {goal.outputs[0]: rank for rank, goal in enumerate(goals)}
        self._goals = {goal.outputs[0]: goal for goal in goals}
        self._open: dict[str, Step] = dict(self._goals)
        self._ready: list[tuple[int, str]] = []
        self._awaited: dict[str, set[str]] = {}
        self._dependents: dict[str, list[str]] = defaultdict(list)
        self._failures: dict[str, Failure] = {}
        self._ended: list[str] = []
        self._damage_seen_by: dict[str, set[str]] = {}

    def run(self) -> Iterator[tuple[G, Failure | None]]:
        """Each goal as it ends."""
        for name in self._goals:
            self._consider(name)
        while self._ended or self._ready or self._workers.busy:
            if self._ended:
                name = self._ended.pop()
                if name in self._goals:
                    yield self._goals[name], self._failures.get(name)
                self._release(name)
            elif self._ready and self._workers.has_room:
                _, name = heapq.heappop(self._ready)
                step = self._open[name]
                if step.reads_user_files:
                    self._end(name, attempt(step, self._folder, self._workers.runtime))
                else:
                    self._workers.start(step, self._folder)
            else:
                step, failure = self._workers.next_ended()
                self._end(step.outputs[0], failure)

    def _consider(self, name: str) -> None:
        try:
            needs = self._open[name].needs(self._folder)
        except DamagedError as error:
            return self._end(name, Failure("failed", str(error), error.path))
        absent = [need for need in needs if not (self._folder / need.path).exists()]
        missing = {
            need.step.outputs[0]: need.step for need in absent if not self._is_spared(name, need)
        }
        if failed := [other for other in missing if other in self._failures]:
            return self._end(name, self._failures[failed[0]]._replace(damaged=None))
        if not missing:
            return heapq.heappush(self._ready, (self._ranks[name], name))
        self._awaited[name] = set(missing)
        for other, step in missing.items():
            self._dependents[other].append(name)
            if other not in self._open:
                self._open[other] = step
                self._ranks[other] = self._ranks[name]
                self._consider(other)

    def _is_spared(self, name: str, need: StepOutput) -> bool:
        failure = self._failures.get(need.step.outputs[0])
        is_skipped = failure is not None and failure.status == "skipped"
        return is_skipped and self._open[name].can_do_without(need)

    def _end(self, name: str, failure: Failure | None) -> None:
        if failure and failure.damaged and self._discard(failure.damaged, name):
            return self._consider(name)
        if failure:
            self._failures[name] = failure
        self._ended.append(name)

    def _discard(self, path: str, reader: str) -> bool:
        """Whether `reader` may try again. Others may find the same damage before it is mended."""
        if path not in self._damage_seen_by:
            log.warning("%s is damaged, so it is made again.", self._folder / path)
            (self._folder / path).unlink(missing_ok=True)
        readers = self._damage_seen_by.setdefault(path, set())
        is_new = reader not in readers
        readers.add(reader)
        return is_new

    def _release(self, name: str) -> None:
        del self._open[name]
        for dependent in self._dependents.pop(name, ()):
            self._awaited[dependent].discard(name)
            if not self._awaited[dependent]:
                self._consider(dependent)
