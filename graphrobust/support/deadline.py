"""The moment by which the work in hand must end.

It is a time of the wall clock, so that it means the same on another machine's worker. An attack
that has a best result so far returns that. Work that has none, such as a training, is given up.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphrobust.support.errors import WorkError

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class OutOfTimeError(WorkError):
    """Work was given up at the deadline, and has left no result."""


@contextmanager
def until(deadline: float | None) -> Iterator[None]:
    """A context in which work ends by this `time.time()`. None sets no limit."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def current_deadline() -> float | None:
    return _deadline.get()


def has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.time() >= deadline


def require_time() -> None:
    """For a long loop whose unfinished result is of no use."""
    if has_passed(current_deadline()):
        raise OutOfTimeError("The time limit was reached.")
