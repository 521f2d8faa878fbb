"""How long work reports on itself. The CLI installs a display; the default is silence."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int) -> Iterator[Advance]:
    yield lambda steps: None


display: ContextVar[Display] = ContextVar("display", default=_silent)


def track(description: str, total: int) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with the number of steps just finished."""
    return display.get()(description, total)


@contextmanager
def without_notices(*functions: Callable[..., object]) -> Iterator[None]:
    """Silence their modules, for inner work whose budgets and cells are not the user's."""
    loggers = [logging.getLogger(function.__module__) for function in functions]
    before = [logger.disabled for logger in loggers]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger, was_disabled in zip(loggers, before, strict=True):
            logger.disabled = was_disabled
