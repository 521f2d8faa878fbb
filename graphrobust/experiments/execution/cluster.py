"""Steps on Dask: a local cluster that shares the folder, or an existing one that is sent files."""

import logging
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cloudpickle
import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, as_completed

from graphrobust.experiments.execution.fingerprints import files_of
from graphrobust.experiments.execution.local_cluster import local_cluster
from graphrobust.experiments.execution.remote import Job, Result, work
from graphrobust.experiments.execution.steps import (
    DamagedError,
    Runtime,
    Step,
    component_versions,
    reading,
)
from graphrobust.experiments.execution.workers import Failure, Workers
from graphrobust.support.errors import InputError, describe_failure
from graphrobust.support.files import write_atomically

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_TASKS_PER_WORKER = 4
_BATCH = 20
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_KILLED = "This step killed its worker: it crashed, ran out of memory or ended the process."

Task = list[tuple[Step, Path]]


class DaskWorkers(Workers):
    """When a worker dies, each step that it held runs again alone, so only the culprit fails."""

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
        pickled = cloudpickle.dumps(jobs)
        self._futures.add(self._client.submit(work, component_versions(), pickled, key=key))
        self._running[key] = task

    def _job(self, step: Step, folder: Path) -> Job:
        if self._shares_disk:
            return Job(step, self.runtime, folder.absolute(), {})
        files = {}
        for need in step.needs(folder):
            with reading(folder, need) as path:
                files[need.path] = path.read_bytes()
        return Job(step, self.runtime, None, files)

    def _collect(self, future: Any) -> None:
        task = self._running.pop(future.key)
        was_on_trial, self._on_trial = self._on_trial, False
        try:
            results = future.result()
        except KilledWorker:
            if not was_on_trial:
                self._suspects += task
                return
            results = [Result(Failure("failed", _KILLED), {}, [])]
        except Exception as error:  # another version is installed, or the scheduler is gone
            results = [Result(Failure("failed", describe_failure(error)), {}, [])] * len(task)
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
