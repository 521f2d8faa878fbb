"""A Dask cluster on this machine, which starts from any script and ends without a noise."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import dask
import psutil
from distributed import LocalCluster

_SETTINGS = {
    # With Dask's value malloc hands memory back after each tensor, which slows training a lot.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
    # Its monitors would wake fifty times a second in each process, and take the steps' cores.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.scheduler.allowed-failures": 0,  # `DaskWorkers` finds the step that is to blame
}


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        stack.enter_context(_main_script_hidden())
        with _interrupts_kept_from_children():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            )
            stack.enter_context(cluster)
            stack.callback(_kill_workers, cluster)
        yield cluster


def _kill_workers(cluster: Any) -> None:
    """Dask would wait for the steps that they are running, and then complain."""
    for nanny in cluster.workers.values():
        nanny.status = type(nanny.status).closing_gracefully  # or it would start another
        with suppress(psutil.Error):
            if nanny.pid:
                psutil.Process(nanny.pid).kill()


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """A new process would run the user's script again, unless that has a `__main__` guard."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {name: main[name] for name in ("__file__", "__spec__") if name in main}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)


@contextmanager
def _interrupts_kept_from_children() -> Iterator[None]:
    """Ctrl-C goes to every process of the terminal. Threads and processes inherit this mask."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
