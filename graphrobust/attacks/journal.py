"""An attack's progress on disk, from which it goes on after a kill."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.attacks.task import AttackTask
from graphrobust.data.npz_archive import open_npz
from graphrobust.support.errors import InputError
from graphrobust.support.files import atomic_path
from graphrobust.support.progress import track

log = logging.getLogger(__name__)


# MERGED: An attack's progress on disk, from which it goes on after a kill.
class Journal:
    """Without a `path` it keeps nothing. `earlier_seconds` were spent before this run."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._started = time.perf_counter()
        self.earlier_seconds = 0.0

    def read(self, *names: str) -> list[np.ndarray] | None:
        """None if nothing sound was saved."""
        if self._path:
            with suppress(InputError, KeyError), open_npz(self._path) as saved:
                arrays = [saved[name] for name in names]
                self.earlier_seconds = float(saved["elapsed"])
                return arrays
        return None

    def write(self, **arrays: np.ndarray) -> None:
        if self._path:
            elapsed = self.earlier_seconds + time.perf_counter() - self._started
            with atomic_path(self._path) as temporary, temporary.open("wb") as file:
                np.savez(file, allow_pickle=False, elapsed=elapsed, **arrays)


# MERGED: Running an attack that only appends flips. One run serves every budget, and can be resumed.
SAVE_EVERY_SECONDS = 2.0

Steps = Callable[[AttackTask, np.ndarray], Any]


class GreedyRun:
    """The flips so far, and the seconds that each took to reach. `journal` keeps them on disk."""

    def __init__(self, method: str, journal: Path | None) -> None:
        self._method = method
        self._journal = journal
        self._flips = np.empty((0, 2), np.int64)
        self._seconds = np.empty(0)
        if journal:  # without a sound one, start afresh
            with suppress(InputError), open_npz(journal) as saved:
                self._flips, self._seconds = saved["flips"], saved["seconds"]
                log.info("Resuming %s after %d flips.", method, len(self._flips))

    def extend(self, task: AttackTask, steps: Steps) -> None:
        missing = task.budget - len(self._flips)
        if missing <= 0:
            return
        saved_at = time.perf_counter()
        started = saved_at - self.first(len(self._flips))[1]
        with (
            track(f"{self._method}, flips", missing) as advance,
            closing(steps(task, self._flips)) as batches,
        ):
            try:
                for flips in batches:
                    now = time.perf_counter()
                    seconds = np.append(self._seconds, [now - started] * len(flips))
                    self._flips, self._seconds = np.concatenate([self._flips, flips]), seconds
                    advance(len(flips))
                    if len(self._flips) >= task.budget:
                        break
                    if now - saved_at > SAVE_EVERY_SECONDS:
                        self._save()
                        saved_at = now
            finally:
                self._save()

    def first(self, budget: int) -> tuple[np.ndarray, float]:
        return self._flips[:budget], float(self._seconds[:budget].max(initial=0))

    def _save(self) -> None:
        if self._journal and len(self._flips):
            with atomic_path(self._journal) as temporary, temporary.open("wb") as file:
                np.savez(file, flips=self._flips, seconds=self._seconds)
