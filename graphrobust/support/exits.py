"""How the process ends: its exit status, which a user's code must not choose, and its teardown."""

import atexit
import ctypes
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NoReturn

from graphrobust.support.errors import WorkError


class Status(IntEnum):
    """A command's exit status."""

    DONE = 0
    GATE_MISSED = 1
    BAD_INPUT = 2
    FAILED = 3
    CLOSED_PIPE = 141


@contextmanager
def exits_as_failures() -> Iterator[None]:
    """In the block, `sys.exit`, `os._exit` and their like end in a `WorkError`.

    A status that a user's code chose would be read as a verdict.
    """
    hard_exit, process, thread = os._exit, os.getpid(), threading.get_ident()

    def intercepted(status: int) -> NoReturn:
        if os.getpid() != process:  # a forked helper, such as a data loader's
            hard_exit(status)
        if threading.get_ident() != thread:
            hard_exit(Status.FAILED)
        raise SystemExit(status)

    os._exit = intercepted
    try:
        with _c_exit_as_failure():
            yield
    except (Exception, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        raise WorkError(
            f"Your code tried to end the process ({error!r}), so the work was not finished."
        ) from error
    finally:
        os._exit = hard_exit


@contextmanager
def _c_exit_as_failure() -> Iterator[None]:
    """Compiled code that calls C's `exit` cannot be stopped, but its status can be replaced."""
    if os.name != "posix":
        yield
        return
    libc, process, is_over = ctypes.CDLL(None), os.getpid(), False

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def on_exit(_: object) -> None:
        if not is_over and os.getpid() == process:
            os.write(2, b"error: Your code ended the process, so the work was not finished.\n")
            libc._exit(Status.FAILED)

    libc["__cxa_atexit"](on_exit, None, on_exit)
    try:
        yield
    finally:
        is_over = True
        libc["__cxa_finalize"](on_exit)  # runs the handlers of this owner, and forgets them


def was_interrupted(error: BaseException) -> bool:
    """An interrupted import can surface as any error."""
    return isinstance(error.__context__, KeyboardInterrupt)


def skip_last_collection() -> None:
    """Python's last garbage collection takes half a second once torch or Numba is loaded."""
    atexit.register(_freeze)


def keep_last_collection() -> None:
    """For users' code, which may rely on it to flush a file that it left open."""
    atexit.unregister(_freeze)


def _freeze() -> None:
    gc.freeze()
