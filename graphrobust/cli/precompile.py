"""Compiles a command's loops in a second process, while the first does the work before them.

The process runs a toy of the command's job, which leaves the loops in Numba's cache. It is only
started while that cache lacks them, and no result depends on it.
"""

import gc
import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parent.parent


class Rehearsal(NamedTuple):
    """`work` compiles a command's loops. Among them is `loop`, in the package's file `source`.

    The command itself needs that one, so that one run leaves it cached however soon it ends. It
    also needs the `shared` modules, which are imported once, before the process is forked.
    """

    work: Callable[[], None]
    source: str
    loop: str
    shared: tuple[str, ...] = ()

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

    graph = generate(nodes=100, features=4, split="60/20/20")  # which needs no scikit-learn
    one_core: dict[str, Any] = {"device": "cpu", "threads": 1}
    victim = train(graph, "gcn", params={"epochs": 1}, **one_core)
    api.attack(graph, "search", victim=victim, ratio=0.05, params={"passes": 10}, **one_core)


REHEARSALS = {
    "train": Rehearsal(_training, "compute/dense_kernels.py", "add_product"),
    "audit": Rehearsal(
        _search,
        "attacks/search/local_moves.py",
        "try_moves",
        shared=("graphrobust.api", "graphrobust.attacks.search.local_annealing"),
    ),
}


@contextmanager
def precompiling(command: str, threads: int | None) -> Iterator[None]:
    """For as long as the command runs, if it may use a second core."""
    rehearsal = REHEARSALS.get(command)
    cores = threads or (1 if os.environ.get("OMP_NUM_THREADS") == "1" else os.cpu_count() or 1)
    if not rehearsal or cores < 2 or not hasattr(os, "fork") or rehearsal.is_cached():
        yield
        return
    # Idle threads of torch would spin on the core that compiles.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    for module in rehearsal.shared:
        import_module(module)
    process = multiprocessing.get_context("fork").Process(target=_silently, args=[rehearsal.work])
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _silently(work: Callable[[], None]) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    gc.disable()
    work()
