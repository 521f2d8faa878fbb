"""An attack's progress on disk, from which it goes on after a kill."""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from graphrobust.attacks.task import AttackTask, Found
from graphrobust.data.npz_archive import open_npz
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.support.deadline import require_time
from graphrobust.support.errors import InputError
from graphrobust.support.files import atomic_path
from graphrobust.support.progress import track
from graphrobust.support.stopwatch import clock
from graphrobust.support.version import __version__

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 2.0

# From the flips so far to batches of further ones.
Steps = Callable[[np.ndarray], Generator[np.ndarray, None, None]]


class Journal:
    """Arrays that outlast the process, if the task has a place for them.

    Only the same method with the same settings reads them again, and only for the same task, but
    for the fields that its progress does not depend on: those in `whatever`.
    """

    def __init__(self, task: AttackTask, whatever: Sequence[str] = ()) -> None:
        self._path = None
        if task.resume:
            settings = settings_of(task, but=["memo", "resume", "deadline", *whatever])
            key = cache_key(__version__, task.resume.name, settings)
            self._path = task.resume.with_name(f"{key}.npz")
        self._started = clock.now()

    @property
    def seconds(self) -> float:
        """Those of this run, and of the earlier ones that it has read."""
        return clock.now() - self._started

    def read(self, *names: str) -> list[np.ndarray] | None:
        """None if nothing sound was saved."""
        if self._path:
            with suppress(InputError, KeyError), open_npz(self._path) as saved:
                arrays = [saved[name] for name in names]
                self._started -= float(saved["elapsed"])
                return arrays
        return None

    def write(self, **arrays: np.ndarray) -> None:
        if self._path:
            with atomic_path(self._path) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, elapsed=self.seconds, **arrays)


def greedily(task: AttackTask, method: str, steps: Steps) -> Found:
    """The result of an attack that only appends flips. One run serves every budget.

    It stops short only when the rules allow no further flip.
    """
    if task.threat_model.flips_per_target is None:
        run = task.shared(GreedyRun, lambda: GreedyRun(method, Journal(task, ["budget"])))
    else:  # one target's few flips need no journal
        run = GreedyRun(method, Journal(replace(task, resume=None)))
    run.extend(task.budget, steps)
    seconds = float(run.seconds[: task.budget].max(initial=0))
    return Found(run.flips[: task.budget], exhausted=True, seconds=seconds)


class GreedyRun:
    """The `flips` so far, and the `seconds` that each took to reach."""

    def __init__(self, method: str, journal: Journal) -> None:
        self._method = method
        self._journal = journal
        self._has_ended = False
        self.flips: np.ndarray = np.empty((0, 2), np.int64)
        self.seconds: np.ndarray = np.empty(0)
        if saved := journal.read("flips", "seconds"):
            self.flips, self.seconds = saved
            log.info("Resuming %s after %d flips.", method, len(self.flips))

    def extend(self, budget: int, steps: Steps) -> None:
        missing = budget - len(self.flips)
        if missing <= 0 or self._has_ended:
            return
        saved_at = clock.now()
        started = saved_at - self.seconds.max(initial=0)
        with (
            track(f"{self._method}, flips", missing) as advance,
            closing(steps(self.flips)) as batches,
        ):
            try:
                for flips in batches:
                    now = clock.now()
                    seconds = np.append(self.seconds, [now - started] * len(flips))
                    self.flips, self.seconds = np.concatenate([self.flips, flips]), seconds
                    advance(len(flips))
                    if len(self.flips) >= budget:
                        return
                    if now - saved_at > SAVE_EVERY_SECONDS:
                        self._save()
                        saved_at = now
                    require_time()
                self._has_ended = True
            finally:
                self._save()

    def _save(self) -> None:
        if len(self.flips):
            self._journal.write(flips=self.flips, seconds=self.seconds)
