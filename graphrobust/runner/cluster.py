"""Steps on Dask: a local cluster that shares the folder, or an existing one that is sent files."""

import logging
import pickle
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from logging.handlers import BufferingHandler
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import dask
import psutil
from dask.system import CPU_COUNT
from distributed import (
    Client,
    KilledWorker,
    Nanny,
    Scheduler,
    Security,
    SpecCluster,
    Worker,
    as_completed,
    get_worker,
)

from graphrobust.compute.runtime import Runtime
from graphrobust.runner.fingerprints import files_of
from graphrobust.runner.schedule import Failure, Workers, attempt
from graphrobust.runner.steps import DamagedError, Step, component_versions, reading
from graphrobust.support.deadline import current_deadline, until
from graphrobust.support.errors import InputError, describe_failure
from graphrobust.support.files import write_atomically

log = logging.getLogger(__name__)

# torch's seed and thread count belong to the process, so many threads still run one step.
_ONE_STEP = threading.Lock()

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
_CONNECT_SECONDS = 15
_TASKS_PER_WORKER = 4
_BATCH = 20
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_KILLED = "This step killed its worker: it crashed, ran out of memory or ended the process."

Task = list[tuple[Step, Path]]


class Job(NamedTuple):
    """One step, as a worker gets it.

    Where the worker does not share the disk, `folder` is None and `files` are the needs.
    """

    step: Step
    runtime: Runtime
    folder: Path | None
    files: dict[str, bytes]
    deadline: float | None = None


class JobResult(NamedTuple):
    """What a worker sends back: its failure if any, the files that it wrote, and its notices."""

    failure: Failure | None
    files: dict[str, bytes]
    notices: list[tuple[int, str]]


class DaskWorkers(Workers):
    """Runs steps on a Dask cluster.

    When a worker dies, each step that it held runs again alone, so only the culprit fails.
    """

    def __init__(self, runtime: Runtime, jobs: int, scheduler: str | None) -> None:
        if scheduler is None:
            runtime = runtime._replace(threads=max(1, (runtime.threads or CPU_COUNT) // jobs))
        super().__init__(runtime)
        self._shares_disk = scheduler is None
        with ExitStack() as stack:
            stack.enter_context(dask.config.set(_QUIET))
            cluster = scheduler or stack.enter_context(local_cluster(jobs))
            self._client = stack.enter_context(_connected(cluster))
            self._stack = stack.pop_all()
        self._futures = as_completed(loop=self._client.loop)
        self._worker_count = 0
        self._recount_at = 0.0
        self._running: dict[str, Task] = {}
        self._batch: Task = []
        self._suspects: Task = []
        self._on_trial = False
        self._ended: list[tuple[Step, Failure | None]] = []

    @property
    def busy(self) -> bool:
        return bool(self._running or self._batch or self._suspects or self._ended)

    @property
    def has_room(self) -> bool:
        """A few tasks wait behind each that runs, so no worker idles. More would waste memory."""
        if self._suspects or self._on_trial:
            return False
        if time.monotonic() > self._recount_at:  # asking costs as much as a small step
            self._worker_count = len(self._client.nthreads())
            self._recount_at = time.monotonic() + 2
        return len(self._running) < _TASKS_PER_WORKER * max(1, self._worker_count)

    def start(self, step: Step, folder: Path) -> None:
        """Quick steps wait for others, since a task of Dask's costs as much as one of them."""
        if not (step.quick and self._shares_disk):
            return self._submit([(step, folder)])
        self._batch.append((step, folder))
        if len(self._batch) == _BATCH:
            self._submit_batch()

    def next_ended(self) -> tuple[Step, Failure | None]:
        while not self._ended:
            self._submit_batch()
            if not self._running:
                self._submit([self._suspects.pop(0)])
                self._on_trial = bool(self._running)
            if self._running:
                self._collect(next(self._futures))
        return self._ended.pop(0)

    def close(self) -> None:
        self._stack.close()

    def _submit_batch(self) -> None:
        if self._batch:
            self._submit(self._batch)
            self._batch = []

    def _submit(self, task: Task) -> None:
        try:
            jobs = [self._job(step, folder) for step, folder in task]
        except DamagedError as error:
            self._ended += [(step, Failure("failed", str(error), error.path)) for step, _ in task]
            return
        key = f"{type(task[0][0]).__name__}-{uuid.uuid4().hex}"
        # As bytes, since Dask would search the jobs for tasks.
        try:
            pickled = cloudpickle.dumps(jobs)
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            raise InputError(
                f"Your model or attack cannot be sent to a worker ({error}). Put it in a file and "
                "name it as file.py:Name, or leave out --jobs and --scheduler."
            ) from error
        self._futures.add(self._client.submit(work, component_versions(), pickled, key=key))
        self._running[key] = task

    def _job(self, step: Step, folder: Path) -> Job:
        if self._shares_disk:
            return Job(step, self.runtime, folder.absolute(), {}, current_deadline())
        files = {}
        for need in step.needs(folder):
            if step.can_do_without(need) and not (folder / need.path).exists():
                continue
            with reading(folder, need) as path:
                files[need.path] = path.read_bytes()
        return Job(step, self.runtime, None, files, current_deadline())

    def _collect(self, future: Any) -> None:
        task = self._running.pop(future.key)
        was_on_trial, self._on_trial = self._on_trial, False
        try:
            results = future.result()
        except KilledWorker:
            if not was_on_trial:
                self._suspects += task
                return
            results = [JobResult(Failure("failed", _KILLED), {}, [])]
        except Exception as error:  # another version is installed, or the scheduler is gone
            results = [JobResult(Failure("failed", describe_failure(error)), {}, [])] * len(task)
        for (step, folder), result in zip(task, results, strict=True):
            for level, notice in result.notices:
                log.log(level, "%s", notice)
            for path in filter(result.files.__contains__, files_of(step)):
                write_atomically(folder / path, result.files[path])
            self._ended.append((step, result.failure))


def _connected(cluster: Any) -> Any:
    try:
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {cluster}: {error}. Check the address."
        ) from error
    if not client.nthreads():
        log.info("The scheduler has no workers yet. Waiting for one.")
    return client


def work(versions: dict[str, str], pickled_jobs: bytes) -> list[JobResult]:
    """Run these jobs, on a worker.

    The versions come first, since another version's steps may not even unpickle.
    """
    if versions != component_versions():
        raise RuntimeError(
            f"A worker has {component_versions()}, and this machine {versions}. "
            "Install the same on both."
        )
    with _ONE_STEP, redirect_stdout(sys.stderr):
        return [
            _on_shared_disk(job, job.folder) if job.folder else _in_scratch_folder(job)
            for job in pickle.loads(pickled_jobs)
        ]


def _on_shared_disk(job: Job, folder: Path) -> JobResult:
    if job.runtime.device != "cpu":
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_device(int(get_worker().name) % torch.cuda.device_count())
    return _attempted(job, folder)


def _in_scratch_folder(job: Job) -> JobResult:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for path, content in job.files.items():
            write_atomically(folder / path, content)
        result = _attempted(job, folder)
        written = [path for path in files_of(job.step) if (folder / path).exists()]
        return result._replace(files={path: (folder / path).read_bytes() for path in written})


def _attempted(job: Job, folder: Path) -> JobResult:
    notices = BufferingHandler(sys.maxsize)
    logger = logging.getLogger("graphrobust")
    logger.setLevel(logging.DEBUG)
    logger.handlers = [notices]
    logger.propagate = False
    threads = job.runtime.threads or get_worker().state.nthreads
    with until(job.deadline):
        failure = attempt(job.step, folder, job.runtime._replace(threads=threads))
    return JobResult(
        failure, {}, [(notice.levelno, notice.getMessage()) for notice in notices.buffer]
    )


class _WithoutHttp:
    """Opens no HTTP port.

    Dask has no setting for this, and its HTTP routes ask nobody who they are.
    """

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, Scheduler):
    """Dask's scheduler, without its HTTP server."""

    pass


class _Worker(_WithoutHttp, Worker):
    """Dask's worker, without its HTTP server."""

    pass


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """A private cluster on this machine, which starts from any script and ends quietly.

    Whoever can connect can run code, so each port asks for a key that was made for this run.
    """
    security = Security.temporary()
    private = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    scheduler = {"cls": _Scheduler, "options": {**private, "port": 0}}
    of_worker = {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    nanny = {"cls": Nanny, "options": {**private, **of_worker, "worker_class": _Worker}}
    with ExitStack() as stack:
        stack.enter_context(_dask_silenced())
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
def _dask_silenced() -> Iterator[None]:
    """Dask's `silence_logs` ends before its last connections, which log a traceback if they break.

    It also leaves out the handlers that a user's program has set up.
    """
    of_dask = logging.getLogger("distributed")
    before = of_dask.level
    of_dask.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        of_dask.setLevel(before)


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
