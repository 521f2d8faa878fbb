"""A private Dask cluster on this machine, which starts from any script and ends quietly."""

import logging
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import dask
import psutil
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker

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


class _WithoutHttp:
    """Dask has no setting for this, and its HTTP routes ask nobody who they are."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, Scheduler):
    pass


class _Worker(_WithoutHttp, Worker):
    pass


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """Whoever can connect can run code, so each port asks for a key that was made for this run."""
    security = Security.temporary()
    private = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    scheduler = {"cls": _Scheduler, "options": {**private, "port": 0}}
    of_worker = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    nanny = {"cls": Nanny, "options": {**private, **of_worker, "worker_class": _Worker}}
    with ExitStack() as stack:
        # Workers import from their scratch folder, which Dask would put where all users can write.
        scratch = tempfile.TemporaryDirectory(prefix="graphrobust-", ignore_cleanup_errors=True)
        settings = {**_SETTINGS, "temporary-directory": stack.enter_context(scratch)}
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(_main_script_hidden())
        with _interrupts_kept_from_children():
            cluster = SpecCluster(
                dict.fromkeys(range(workers), nanny),
                scheduler,
                security=security,
                silence_logs=logging.CRITICAL,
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
