"""A clock for what work costs, which stands still while code is imported or compiled.

A process does those once, so they would be charged to whichever model or attack came first.
"""

import builtins
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Stopwatch:
    """Pauses nest, and may come from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pauses = 0
        self._paused_at = 0.0
        self._lost = 0.0

    def now(self) -> float:
        """In seconds. Only the difference between two readings means anything."""
        with self._lock:
            return -self._lost + (self._paused_at if self._pauses else time.perf_counter())

    def pause(self) -> None:
        with self._lock:
            self._pauses += 1
            if self._pauses == 1:
                self._paused_at = time.perf_counter()

    def resume(self) -> None:
        with self._lock:
            if self._pauses == 1:
                self._lost += time.perf_counter() - self._paused_at
            self._pauses -= 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()


clock = _Stopwatch()


@contextmanager
def imports_untimed() -> Iterator[None]:
    """A context in which each import statement pauses the clock, in users' code too.

    So does a full collection of garbage, whose time goes into what torch and PyG have imported.
    """
    usual = builtins.__import__
    if getattr(usual, "pauses_clock", False):
        yield
        return

    def untimed(*arguments: Any, **keywords: Any) -> Any:
        clock.pause()
        try:
            return usual(*arguments, **keywords)
        finally:
            clock.resume()

    untimed.pauses_clock = True  # type: ignore[attr-defined]
    builtins.__import__ = untimed
    gc.callbacks.append(_on_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(_on_collection)
        if builtins.__import__ is untimed:  # a library may have put its own on top since
            builtins.__import__ = usual


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if info["generation"] == 2:
        (clock.pause if phase == "start" else clock.resume)()
