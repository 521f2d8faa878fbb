"""Numba's compiler, with its results kept on disk wherever that is possible."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

log = logging.getLogger(__name__)


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache, or without one where Numba finds no folder that it can write to."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            _say_uncached()
            return njit(**options)(function)

    return decorate


@cache
def _say_uncached() -> None:
    log.warning(
        "No cache folder is writable, so each run compiles its loops again. "
        "Set NUMBA_CACHE_DIR to a folder that is."
    )
