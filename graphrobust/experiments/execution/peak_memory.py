"""The memory of one training, in a process of its own: here, what was freed would hide it."""

import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from graphrobust.data.graph_file import load_graph
from graphrobust.experiments.execution.model_steps import Recipe
from graphrobust.support.errors import WorkError

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainingInfo


def peak_memory(graph: Path, recipe: Recipe, info: "TrainingInfo") -> int:
    """In resident bytes, of the training that `info` describes."""
    import cloudpickle

    peak = 0
    with tempfile.TemporaryFile() as job:
        pickle.dump(sys.path, job)
        cloudpickle.dump((graph, recipe, info), job)
        job.seek(0)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with psutil.Popen([sys.executable, "-m", __name__], stdin=job, **quiet) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.005)
    if process.returncode:
        raise WorkError(f"The training that measures memory ended with {process.returncode}.")
    return peak


def _train() -> None:
    from graphrobust.training.train import train

    sys.path[:] = pickle.load(sys.stdin.buffer)
    graph, recipe, info = pickle.load(sys.stdin.buffer)
    options = {"seed": info.seed, "device": info.device, "threads": info.threads}
    train(load_graph(graph), recipe.entry(), params=info.params, clean_twin=False, **options)


if __name__ == "__main__":
    _train()
