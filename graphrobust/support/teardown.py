"""Python's last garbage collection, which takes half a second once torch or Numba is loaded."""

import atexit
import gc


def skip_last_collection() -> None:
    atexit.register(_freeze)


def keep_last_collection() -> None:
    """For users' code, which may rely on it to flush a file that it left open."""
    atexit.unregister(_freeze)


def _freeze() -> None:
    gc.freeze()
