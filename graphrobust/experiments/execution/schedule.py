"""Running steps in the order that their needs allow. A failure stops only what depends on it."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from graphrobust.experiments.execution.steps import Step
from graphrobust.experiments.execution.workers import Failure, Workers, attempt
from graphrobust.support.errors import InputError

G = TypeVar("G", bound=Step)


class Schedule(Generic[G]):
    """Earlier goals go first, so that results arrive steadily and a graph is used while it is in memory."""

    def __init__(self, goals: Sequence[G], folder: Path, workers: Workers) -> None:
        self._folder, self._workers = folder, workers
        self._ranks = {goal.outputs[0]: rank for rank, goal in enumerate(goals)}
        self._goals = {goal.outputs[0]: goal for goal in goals}
        self._steps: dict[str, Step] = dict(self._goals)
        self._ready: list[tuple[int, str]] = []
        self._awaited: dict[str, set[str]] = {}
        self._dependents: dict[str, list[str]] = defaultdict(list)
        self._ended: dict[str, Failure | None] = {}
        self._news: list[str] = []

    def run(self) -> Iterator[tuple[G, Failure | None]]:
        """Each goal as it ends."""
        for name in self._goals:
            self._consider(name)
        while self._news or self._ready or self._workers.busy:
            if self._news:
                name = self._news.pop()
                if name in self._goals:
                    yield self._goals[name], self._ended[name]
                self._release(name)
            elif self._ready and self._workers.has_room:
                step = self._steps[heapq.heappop(self._ready)[1]]
                if step.reads_user_files:
                    self._end(step.outputs[0], attempt(step, self._folder, self._workers.runtime))
                else:
                    self._workers.start(step, self._folder)
            else:
                step, failure = self._workers.next_ended()
                self._end(step.outputs[0], failure)

    def _consider(self, name: str) -> None:
        try:
            needs = self._steps[name].needs(self._folder)
        except InputError as error:
            return self._end(name, Failure("failed", str(error)))
        missing = {
            need.step.outputs[0]: need.step
            for need in needs
            if not (self._folder / need.path).exists()
        }
        if ended := [other for other in missing if other in self._ended]:
            return self._end(
                name,
                self._ended[ended[0]]
                or Failure("failed", f"{ended[0]} was deleted during the run."),
            )
        if not missing:
            return heapq.heappush(self._ready, (self._ranks[name], name))
        self._awaited[name] = set(missing)
        for other, step in missing.items():
            self._dependents[other].append(name)
            if other not in self._steps:
                self._steps[other], self._ranks[other] = step, self._ranks[name]
                self._consider(other)

    def _end(self, name: str, failure: Failure | None) -> None:
        self._ended[name] = failure
        self._news.append(name)

    def _release(self, name: str) -> None:
        for dependent in self._dependents.pop(name, ()):
            self._awaited[dependent].discard(name)
            if not self._awaited[dependent]:
                self._consider(dependent)
