"""Steps on Dask distributed: a local cluster that shares the folder, or an existing one that is sent the files."""

import logging
import pickle
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, redirect_stdout
from itertools import cycle
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, as_completed, get_worker

from graphrobust.experiments.execution.steps import Runtime, Step, component_versions
from graphrobust.experiments.execution.workers import Failure, Workers, attempt
from graphrobust.support.errors import InputError, describe_failure
from graphrobust.support.files import write_atomically

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_STEPS_PER_WORKER = 4
_BATCH = 10
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_LOCAL = {
    # Dask's own value makes malloc hand memory back after each tensor, which slows training severalfold.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
}

# torch's seed and thread count belong to the process, so a worker with many threads still runs one step.
_ONE_STEP = threading.Lock()


class _Job(NamedTuple):
    """`folder` is None where the worker does not share the disk, and then `files` are the step's needs."""

    step: Step
    runtime: Runtime
    folder: Path | None
    files: dict[str, bytes]


class _Result(NamedTuple):
    failure: Failure | None
    files: dict[str, bytes]
    notices: list[tuple[int, str]]


class DaskWorkers(Workers):
    def __init__(self, runtime: Runtime, jobs: int, scheduler: str | None) -> None:
        self._stack, self._shares_disk = ExitStack(), scheduler is None
        self._stack.enter_context(dask.config.set(_QUIET | (_LOCAL if scheduler is None else {})))
        if scheduler is None:
            runtime = runtime._replace(threads=max(1, (runtime.threads or CPU_COUNT) // jobs))
        super().__init__(runtime)
        self._workers, self._recount_at = 0, 0.0
        self._client = self._stack.enter_context(
            self._connect(scheduler) if scheduler else self._start(jobs)
        )
        self._futures, self._running = (
            as_completed(loop=self._client.loop),
            dict[str, list[tuple[Step, Path]]](),
        )
        self._batch: list[tuple[Step, Path]] = []
        self._ended: list[tuple[Step, Failure | None]] = []

    def _start(self, jobs: int) -> Any:
        cluster = LocalCluster(
            n_workers=jobs, threads_per_worker=1, host="127.0.0.1", memory_limit=0, silence_logs=logging.CRITICAL,
            dashboard_address=None, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )  # fmt: skip
        return Client(self._stack.enter_context(cluster), set_as_default=False)

    def _connect(self, address: str) -> Any:
        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            self.close()
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Check the address."
            ) from error
        if not client.nthreads():
            log.info("The scheduler has no workers yet. Waiting for one.")
        return client

    @property
    def busy(self) -> bool:
        return bool(self._running or self._batch or self._ended)

    @property
    def has_room(self) -> bool:
        """A few steps wait behind each that runs, so no worker idles. More would only hold their files in memory."""
        if (
            time.monotonic() > self._recount_at
        ):  # asking costs a round trip, as much as a small step
            self._workers, self._recount_at = len(self._client.nthreads()), time.monotonic() + 2
        return len(self._running) < _STEPS_PER_WORKER * max(1, self._workers)

    def start(self, step: Step, folder: Path) -> None:
        """Quick steps wait for others of their kind, since a task of Dask's costs as much as one of them."""
        if not (step.quick and self._shares_disk):
            return self._submit([(step, folder)])
        self._batch.append((step, folder))
        if len(self._batch) == _BATCH:
            self._submit_batch()

    def _submit_batch(self) -> None:
        if self._batch:
            self._submit(self._batch)
            self._batch = []

    def _submit(self, steps: list[tuple[Step, Path]]) -> None:
        jobs, key = (
            [self._job(*each) for each in steps],
            f"{type(steps[0][0]).__name__}-{uuid.uuid4().hex}",
        )
        # As bytes, since Dask would search the jobs for tasks.
        self._futures.add(
            self._client.submit(_work, component_versions(), pickle.dumps(jobs), key=key)
        )
        self._running[key] = steps

    def _job(self, step: Step, folder: Path) -> _Job:
        if self._shares_disk:
            return _Job(step, self.runtime, folder.absolute(), {})
        files = {need.path: (folder / need.path).read_bytes() for need in step.needs(folder)}
        return _Job(step, self.runtime, None, files)

    def next_ended(self) -> tuple[Step, Failure | None]:
        if not self._ended:
            self._submit_batch()
            self._collect(next(self._futures))
        return self._ended.pop(0)

    def _collect(self, future: Any) -> None:
        steps = self._running.pop(future.key)
        try:
            results = future.result()
        except (
            Exception
        ) as error:  # the task killed one worker after another, or the scheduler is gone
            results = [_Result(Failure("failed", describe_failure(error)), {}, [])]
        for (step, folder), result in zip(steps, cycle(results)):
            for level, notice in result.notices:
                log.log(level, "%s", notice)
            for path in step.outputs:
                if path in result.files:
                    write_atomically(folder / path, result.files[path])
            self._ended.append((step, result.failure))

    def close(self) -> None:
        self._stack.close()


def _work(versions: dict[str, str], pickled: bytes) -> list[_Result]:
    if versions != component_versions():
        reason = f"A worker has {component_versions()}, and this machine {versions}. Install the same on both."
        # Another version's steps may not even unpickle, so one answer stands for them all.
        return [_Result(Failure("failed", reason), {}, [])]
    return [_run(job) for job in pickle.loads(pickled)]


def _run(job: _Job) -> _Result:
    worker, logger, notices = (
        get_worker(),
        logging.getLogger("graphrobust"),
        BufferingHandler(sys.maxsize),
    )
    with _ONE_STEP, tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        folder, runtime = job.folder or Path(scratch), job.runtime
        for path, content in job.files.items():
            write_atomically(folder / path, content)
        if job.folder and runtime.device != "cpu":
            _take_gpu(int(worker.name))
        logger.setLevel(logging.DEBUG)
        logger.handlers, logger.propagate = [notices], False
        failure = attempt(
            job.step, folder, runtime._replace(threads=runtime.threads or worker.state.nthreads)
        )
        written = (
            [] if job.folder else [path for path in job.step.outputs if (folder / path).exists()]
        )
        files = {path: (folder / path).read_bytes() for path in written}
    return _Result(
        failure, files, [(notice.levelno, notice.getMessage()) for notice in notices.buffer]
    )


def _take_gpu(worker_number: int) -> None:
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(worker_number % torch.cuda.device_count())
