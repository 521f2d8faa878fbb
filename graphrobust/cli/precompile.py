"""Compiles a command's loops in a second process, while the first does the work before them.

The process runs a toy of the command's job, which leaves the loops in Numba's cache. It is only
started while that cache lacks them, and no result depends on it.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parent.parent


class Rehearsal(NamedTuple):
    """`work` compiles a command's loops. Among them is `loop`, in the package's file `source`.

    The command itself needs that one, so that one run leaves it cached however soon it ends.
    """

    work: Callable[[], None]
    source: str
    loop: str

    def is_cached(self) -> bool:
        """By Numba's files, since importing Numba would slow a command that needs no loop."""
        source = _PACKAGE / self.source
        name = f"{source.stem}.{self.loop}-*.nbi"
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            indices = list(Path(chosen).glob(f"*/{name}"))
        else:
            own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
            indices = [*source.parent.glob(f"__pycache__/{name}"), *own.glob(f"numba/*/{name}")]
        return any(index.stat().st_mtime >= source.stat().st_mtime for index in indices)


def _training() -> None:
    import numpy as np

    from graphrobust.compute import sparse_kernels

    import_module("graphrobust.compute.dense_kernels")  # which compiles them
    one, indptr = np.ones((1, 1), np.float32), np.arange(2, dtype=np.int32)
    sparse_kernels.series((indptr, indptr[:1], one[0]), 1, one[0], one, one)


def _search() -> None:
    from graphrobust import api
    from graphrobust.data.graph import generate
    from graphrobust.training.train import train

    graph = generate(nodes=100, features=4)
    victim = train(graph, "gcn", params={"epochs": 1}, device="cpu", threads=1)
    api.attack(graph, "search", victim=victim, ratio=0.05, params={"passes": 10}, device="cpu")


REHEARSALS = {
    "train": Rehearsal(_training, "compute/dense_kernels.py", "add_product"),
    "audit": Rehearsal(_search, "attacks/search/local_moves.py", "try_moves"),
}


@contextmanager
def precompiling(command: str, threads: int | None) -> Iterator[None]:
    """For as long as the command runs, if it may use a second core."""
    rehearsal = REHEARSALS.get(command)
    cores = threads or (1 if os.environ.get("OMP_NUM_THREADS") == "1" else os.cpu_count() or 1)
    if not rehearsal or cores < 2 or rehearsal.is_cached():
        yield
        return
    # Idle threads of torch would spin on the core that compiles.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
    ) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    gc.disable()
    REHEARSALS[sys.argv[1]].work()
