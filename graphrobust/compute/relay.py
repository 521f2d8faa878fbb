"""Threads that share a compiled loop whose stages are too short to sleep between.

A stage's parts are independent, and start once the stage before is done. A thread that has waited
long leaves, since the one that it waits for will go on. So a busy core never stalls the loop twice.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from graphrobust.compute.jit import jit
from graphrobust.compute.lanes import address

_TAKEN, _DONE = 0, 1
_PATIENCE = 2**20  # looks at the counts, which take about a millisecond


def start() -> np.ndarray:
    """The counts that the threads of one loop share."""
    return np.zeros(2, np.int64)


@jit(nogil=True)
def take(counts: np.ndarray, stages: int, parts: int) -> int:
    """The caller's next part, counted through all the stages, or −1 if it may leave."""
    for _ in range(_PATIENCE):
        taken = _read(counts, _TAKEN)
        if taken == stages * parts:
            break
        if _read(counts, _DONE) >= taken - taken % parts and _step_from(counts, _TAKEN, taken):
            return taken
    return -1


@jit(nogil=True)
def finish(counts: np.ndarray) -> None:
    while not _step_from(counts, _DONE, _read(counts, _DONE)):
        pass


@intrinsic
def _read(typing: Any, counts: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(address(context, builder, counts, *values), "acquire", 8)

    return types.int64(counts, types.intp), build


@intrinsic
def _step_from(typing: Any, counts: Any, at: Any, seen: Any) -> Any:
    """Adds 1 to a count if it is still as it was seen, and tells whether it was."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count, old = address(context, builder, counts, *values[:2]), values[2]
        outcome = builder.cmpxchg(count, old, builder.add(old, old.type(1)), "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(counts, types.intp, types.int64), build
