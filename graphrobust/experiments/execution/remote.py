"""What a Dask worker does with the steps that it is sent."""

import logging
import pickle
import sys
import tempfile
import threading
from contextlib import redirect_stdout
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple

from distributed import get_worker

from graphrobust.experiments.execution.fingerprints import files_of
from graphrobust.experiments.execution.steps import Runtime, Step, component_versions
from graphrobust.experiments.execution.workers import Failure, attempt
from graphrobust.support.files import write_atomically

# torch's seed and thread count belong to the process, so many threads still run one step.
_ONE_STEP = threading.Lock()


class Job(NamedTuple):
    """Where the worker does not share the disk, `folder` is None and `files` are the needs."""

    step: Step
    runtime: Runtime
    folder: Path | None
    files: dict[str, bytes]


class Result(NamedTuple):
    failure: Failure | None
    files: dict[str, bytes]
    notices: list[tuple[int, str]]


def work(versions: dict[str, str], pickled_jobs: bytes) -> list[Result]:
    """The versions come first, since another version's steps may not even unpickle."""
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


def _on_shared_disk(job: Job, folder: Path) -> Result:
    if job.runtime.device != "cpu":
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_device(int(get_worker().name) % torch.cuda.device_count())
    return _attempted(job, folder)


def _in_scratch_folder(job: Job) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for path, content in job.files.items():
            write_atomically(folder / path, content)
        result = _attempted(job, folder)
        written = [path for path in files_of(job.step) if (folder / path).exists()]
        return result._replace(files={path: (folder / path).read_bytes() for path in written})


def _attempted(job: Job, folder: Path) -> Result:
    notices = BufferingHandler(sys.maxsize)
    logger = logging.getLogger("graphrobust")
    logger.setLevel(logging.DEBUG)
    logger.handlers = [notices]
    logger.propagate = False
    threads = job.runtime.threads or get_worker().state.nthreads
    failure = attempt(job.step, folder, job.runtime._replace(threads=threads))
    return Result(failure, {}, [(notice.levelno, notice.getMessage()) for notice in notices.buffer])
