"""A second thread for a compiled loop whose steps are too short to wake a thread for each.

The loop offers the helper half of a step, does the other half, and takes the offer back if the
helper has not got to it, so the loop also runs alone. Both wait by spinning, as torch's threads do.
A relay is an array that holds the state of the offer and the number of its step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from graphrobust.compute.jit import jit_inline
from graphrobust.compute.runtime import in_another_thread

_IDLE, _OFFERED, _TAKEN, _DONE, _ENDED = range(5)


@contextmanager
def relay_to(helper: Callable[[np.ndarray], None], threads: int) -> Iterator[np.ndarray]:
    """A relay, which `helper` serves meanwhile if there is a thread to spare."""
    relay = np.array([_IDLE, 0], np.int64)
    helping = None
    try:  # from the start, or Ctrl-C could leave the helper waiting for good
        if threads > 1:
            helping = in_another_thread(helper, relay)
        yield relay
    finally:
        relay[0] = _ENDED
        if helping and not helping.cancel():
            helping.result()


@intrinsic
def _changes(typing: Any, relay: Any, old: Any, new: Any) -> Any:
    """Whether the state was `old`. If so it becomes `new`, with all earlier writes in view."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        state = context.make_array(relay)(context, builder, values[0]).data
        return builder.extract_value(builder.cmpxchg(state, *values[1:], "seq_cst"), 1)

    return types.boolean(relay, types.int64, types.int64), build


@jit_inline
def offer(relay: np.ndarray, step: int) -> None:
    relay[1] = step
    _changes(relay, _IDLE, _OFFERED)


@jit_inline
def was_helped(relay: np.ndarray) -> bool:
    """Ends the offer. If the helper has taken it, that is when the helper is done."""
    if _changes(relay, _OFFERED, _IDLE):
        return False
    while not _changes(relay, _DONE, _IDLE):
        pass
    return True


@jit_inline
def next_offer(relay: np.ndarray) -> int:
    """For the helper, which so reports its last one done: a step's number, or −1 at the end."""
    _changes(relay, _TAKEN, _DONE)
    while not _changes(relay, _OFFERED, _TAKEN):
        if _changes(relay, _ENDED, _ENDED):
            return -1
    return relay[1]
