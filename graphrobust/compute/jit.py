"""Numba's compiler, with its results kept on disk for as long as their sources are unchanged.

A compiled loop holds a copy of every loop and constant that it uses, but Numba watches only the
loop's own file. So the cache is stamped here with all that the file takes from other files too.
"""

import hashlib
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numba import njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.extending import _Intrinsic
from numba.extending import is_jitted

from graphrobust.support.stopwatch import clock

log = logging.getLogger(__name__)

_LONGEST_WAIT = 60  # seconds
_DIGEST = "__sources_digest__"  # kept in a module, so that it describes the code that was imported


class _Untimed(event.Listener):
    """Numba holds its lock while it compiles a loop or reads one from the cache."""

    def on_start(self, _: event.Event) -> None:
        clock.pause()

    def on_end(self, _: event.Event) -> None:
        clock.resume()


event.register("numba:compiler_lock", _Untimed())


def jit(signature: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache, or without one where Numba finds no folder that it can write to."""
    options["no_cfunc_wrapper"] = True
    settings = {key: sorted(v) if isinstance(v, set) else v for key, v in options.items()}

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            loop = njit(cache=True, **options)(function)
        except RuntimeError:
            _say_uncached()
            return njit(signature, **options)(function)
        if is_jitted(loop):  # unless NUMBA_DISABLE_JIT is set
            # Numba checks the version before it unpickles, which fails if a module has since moved.
            index = loop._cache._cache_file
            index._version = index._version, _sources_digest(function.__globals__), settings
            loop.lock_file = f"{index._index_path}.lock"
            loop.compile = partial(_compile_once, loop.compile, loop.lock_file)
            if signature:
                loop.compile(signature)
                loop.disable_compile()
        return loop

    return decorate


def _compile_once(compile_or_load: Callable[[Any], Any], lock: str, signature: Any) -> Any:
    """A process that finds another compiling the loop waits, and then loads the result."""
    with global_compiler_lock, ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # it then compiles the loop as well
            held.enter_context(FileLock(lock, timeout=_LONGEST_WAIT, is_singleton=True))
        return compile_or_load(signature)


def is_being_compiled(loop: Any) -> bool:
    """Whether a first call of the loop would now wait for another process."""
    if not hasattr(loop, "lock_file") or loop.signatures:
        return False
    try:
        with FileLock(loop.lock_file, timeout=0):
            return False
    except (OSError, NotImplementedError) as error:
        return isinstance(error, Timeout)


def jit_part(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that only compiled code calls, and which so needs no wrapper for Python."""
    return jit(no_cpython_wrapper=True, **options)


jit_loop = jit(nogil=True, error_model="numpy")
# For functions that allocate nothing. Counting references to their arguments' many arrays would
# take longer than their work.
_INNER: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
jit_inner = jit(nogil=True, **_INNER)
jit_inner_part = jit_part(**_INNER)
jit_inline = jit_part(forceinline=True, **_INNER)


def _sources_digest(names: dict[str, Any]) -> str:
    """Of a module's file, and of each loop and constant that it has imported."""
    if _DIGEST not in names:
        digest = hashlib.sha256(Path(names["__file__"]).read_bytes())
        for name, value in names.items():
            if not name.startswith("__"):
                digest.update(_as_compiled(value, names["__name__"]))
        names[_DIGEST] = digest.hexdigest()
    return names[_DIGEST]


def _as_compiled(value: Any, importer: str) -> bytes:
    """What a loop that uses this global depends on. It is empty for what no loop can use."""
    if isinstance(value, int | float | str | np.generic):
        return repr(value).encode()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, tuple):
        return b",".join(_as_compiled(each, importer) for each in value)
    if _is_loop(value) or (isinstance(value, type) and issubclass(value, tuple | Enum)):
        value = sys.modules.get(value.__module__)
    if not isinstance(value, ModuleType) or value.__name__ == importer:
        return b""
    if value.__name__.partition(".")[0] != importer.partition(".")[0]:  # a library
        return b""
    if any(map(_is_loop, vars(value).values())):
        return _sources_digest(vars(value)).encode()
    return Path(value.__file__ or "").read_bytes()


def _is_loop(value: Any) -> bool:
    return is_jitted(value) or isinstance(value, _Intrinsic)


@cache
def _say_uncached() -> None:
    log.warning(
        "No cache folder is writable, so each run compiles its loops again. "
        "Set NUMBA_CACHE_DIR to a folder that is."
    )
