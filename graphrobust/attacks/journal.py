"""An attack's progress on disk, from which it goes on after a kill."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphrobust.data.npz import open_npz
from graphrobust.support.errors import InputError
from graphrobust.support.files import atomic_path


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
